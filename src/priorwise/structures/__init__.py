"""Covariances, of effects and of errors, and non-linear terms: one class each."""
