"""The parameters and the sufficient statistics of a hidden Markov model."""
