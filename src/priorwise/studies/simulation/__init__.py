"""How a design and its priors behave over simulated studies."""
