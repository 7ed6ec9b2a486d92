"""Fits whose draws have been replaced, so that an answer's law is known."""

from dataclasses import replace

import numpy as np

import priorwise as pw


def at_one_draw(fit, copies=5000):
    """With its first draw of the parameters, so many times in each of four chains."""
    posterior = fit.result.posterior

    def first(draws):
        return np.broadcast_to(draws[0, 0], (4, copies, draws.shape[-1]))

    same = {name: first(getattr(posterior, name)) for name in ("coefficients", "hyperparameters")}
    same["effects"] = tuple(map(first, posterior.effects))
    return pw.Fit(replace(fit.result, posterior=replace(posterior, **same)))
