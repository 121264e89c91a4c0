"""Validate and convert user input: sequences, tables, labels and audio."""
