"""Decode, validate, resample and mix audio signals."""
