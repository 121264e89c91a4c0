"""Estimators that predict a label or a list of labels for each sequence."""
