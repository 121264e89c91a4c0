"""Estimators that predict a label for each frame."""
