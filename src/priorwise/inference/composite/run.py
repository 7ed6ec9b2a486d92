"""Sample a core together with outer parts: see `parts`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from priorwise.inference.composite.chains import CompositeChains
from priorwise.inference.composite.parts import Part
from priorwise.inference.groups.columns import as_columns
from priorwise.inference.groups.part import GroupPart
from priorwise.inference.posterior import Posterior
from priorwise.inference.sampling.run import converge, generators_for
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats


def sample_parts(
    core: Model, parts: Sequence[Part], draws: int, chains: int, seed: np.random.SeedSequence
) -> tuple[Posterior, list[Floats]]:
    """The core's posterior, and the draws of each part's values."""
    rewritten = as_columns(core)
    model = rewritten.model
    if not model.groups:
        posterior, values = _sample(model, parts, draws, chains, seed)
        return rewritten.restore(posterior), values
    groups = GroupPart(model, chains)
    posterior, values = _sample(groups.core, [*parts, groups], draws, chains, seed)
    return rewritten.restore(replace(posterior, effects=groups.split(values.pop()))), values


def _sample(
    model: Model, parts: Sequence[Part], draws: int, chains: int, seed: np.random.SeedSequence
) -> tuple[Posterior, list[Floats]]:
    sampler = CompositeChains(model, parts, generators_for(seed, chains))
    edges = np.cumsum([len(sampler.names), *(part.values.shape[1] for part in parts)])
    out = np.empty((chains, draws, edges[-1]))
    convergence = converge(sampler, out, sampler.names)
    checked, *values = np.split(out, edges[:-1], axis=2)
    width = len(model.names)
    log_scales = np.tile(sampler.state.log_scales[:, None], (1, draws, 1))
    log_scales[..., sampler.learned] = checked[..., width : width + len(sampler.learned)]
    coefficients, scales = checked[..., :width].copy(), np.exp(log_scales)
    return Posterior(coefficients, scales, sampler.method, convergence=convergence), values
