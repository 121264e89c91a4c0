"""Plots, by scikit-learn's Display convention."""
