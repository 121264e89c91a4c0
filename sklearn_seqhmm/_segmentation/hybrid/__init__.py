"""Hybrid HMMs, whose emission scores come from a classifier."""
