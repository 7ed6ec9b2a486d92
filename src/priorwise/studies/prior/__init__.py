"""Draws from a model's prior, for prior predictive checks and simulation-based calibration."""
