"""The marginal likelihood of a model that has no closed form."""
