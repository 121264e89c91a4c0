"""Transformers from signals or sequences to sequences."""
