"""Expectation-maximization: the loop, the M-step and its acceleration."""
