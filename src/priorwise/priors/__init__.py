"""Priors: one small class each."""
