"""Fisher scores, and the ridge classifier that uses them."""
