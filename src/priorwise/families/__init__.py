"""Likelihoods: one small class each."""
