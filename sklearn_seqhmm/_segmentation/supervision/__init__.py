"""Full, partial and transcript supervision of frame labels."""
