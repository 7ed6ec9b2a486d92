"""Bayesian regression whose priors step aside when the data contradict them, and say so."""
