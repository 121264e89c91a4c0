"""Initialization strategies and the multi-start search."""
