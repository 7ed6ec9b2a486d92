"""Rows, a family and priors become a model of plain arrays."""
