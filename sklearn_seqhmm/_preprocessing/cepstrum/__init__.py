"""Cepstral features of audio signals."""
