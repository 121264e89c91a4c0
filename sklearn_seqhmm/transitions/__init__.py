"""Transition models: topologies, covariate logits and the stationary start."""
