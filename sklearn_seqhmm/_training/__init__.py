"""Training: EM over a pluggable E-step, and the multi-start search."""
