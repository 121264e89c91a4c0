"""Event detection with a classifier of sliding windows."""
