"""The choice of engine: the cheapest that is exact for the model."""

from __future__ import annotations

import numpy as np

from priorwise.inference.exact import closed_form
from priorwise.inference.exact.tuning import settle
from priorwise.inference.posterior import Posterior
from priorwise.inference.wide.choice import check_width, is_wide
from priorwise.model.model import Model

__all__ = ["settle", "solve"]


def solve(model: Model, draws: int, chains: int, seed: np.random.SeedSequence) -> Posterior:
    """The posterior of a model for which one exists."""
    exact = closed_form(model)
    if exact is not None:
        return exact.sample(draws, chains, seed)
    check_width(model)
    if is_wide(model):
        from priorwise.inference.wide.chains import sample_wide

        return sample_wide(model, draws, chains, seed)
    from priorwise.inference.sampling.run import sample  # slow to import, and often not needed

    return sample(model, draws, chains, seed)
