"""The regression family: switching regressions and autoregressions."""
