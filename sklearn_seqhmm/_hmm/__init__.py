"""The `HMM` estimator and its presets."""
