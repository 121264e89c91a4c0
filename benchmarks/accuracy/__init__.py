"""Accuracy and fit quality on real and simulated data."""
