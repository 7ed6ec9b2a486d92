"""A model becomes a posterior."""
