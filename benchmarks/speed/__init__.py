"""Time and memory, beside the peer libraries."""
