"""The stream base class, and streams through a pipeline."""
