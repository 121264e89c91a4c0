"""Decoding graphs of labels, durations and syntax."""
