"""The Gaussian family, with state splitting and Fisher scores."""
