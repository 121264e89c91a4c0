"""Forward, forward-backward and Viterbi on precomputed log-likelihoods."""

from ._public import forward, forward_backward, viterbi

__all__ = ["forward", "forward_backward", "viterbi"]
