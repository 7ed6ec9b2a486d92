"""Model averages for binomial and Poisson responses, whose evidence has no closed form."""
