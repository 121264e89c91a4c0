"""Online EM, for `partial_fit`."""
