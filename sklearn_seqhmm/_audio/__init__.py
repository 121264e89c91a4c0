"""Estimators of audio signals."""
