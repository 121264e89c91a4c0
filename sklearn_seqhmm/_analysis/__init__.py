"""Forecasts, samples, residuals and standard errors of a fitted model."""
