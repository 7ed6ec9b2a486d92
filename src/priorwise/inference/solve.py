"""The choice of engine: the cheapest that is exact for the model."""

from __future__ import annotations

import numpy as np

from priorwise.inference.posterior import Posterior
from priorwise.inference.sampling.run import sample
from priorwise.model.model import Model


def solve(model: Model, draws: int, chains: int, seed: np.random.SeedSequence) -> Posterior:
    """The posterior of a model for which one exists."""
    return sample(model, draws, chains, seed)
