"""Sampling under shrinkage priors, at a cost that is linear in the number of columns."""
