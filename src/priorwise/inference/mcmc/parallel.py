"""Gibbs samplers side by side, each with some of the chains and a thread of its own.

Python works between a Gibbs sampler's kernels, so threads gain little within one step. These share
nothing, and meet only between blocks of draws. Each adapts to the draws of all.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from priorwise.inference import plan
from priorwise.inference.driver import Update
from priorwise.inference.mcmc.gibbs import Gibbs
from priorwise.inference.posterior import Parameters
from priorwise.model.model import Block, Model
from priorwise.numerics.arrays import Floats
from priorwise.numerics.slices import shares
from priorwise.numerics.threads import on_cores


class ParallelGibbs(Update):
    """So many samplers, whose chains all start at one point."""

    def __init__(
        self, model: Model, shrunk: list[Block], start: Parameters,
        generators: list[np.random.Generator], count: int,
    ) -> None:  # fmt: skip
        def sampler(own: slice) -> Gibbs:
            return Gibbs(model, shrunk, [start] * len(generators[own]), generators[own])

        self.chains = list(shares(len(generators), count))
        self.samplers = list(on_cores(sampler, self.chains))
        self.first = self.samplers[0]
        self.method, self.shape = self.first.method, (len(generators), self.first.shape[1])

    @property
    def cost(self) -> float:
        return max(sampler.cost for sampler in self.samplers)

    def advance(self, out: Floats, thin: int) -> None:
        pairs = zip(self.samplers, self.chains, strict=True)
        list(on_cores(lambda pair: pair[0].advance(out[pair[1]], thin), pairs))

    def adapt(self, history: list[Floats]) -> bool:
        settled = list(on_cores(lambda sampler: sampler.adapt(history), self.samplers))
        return all(settled)

    def monitored(self, out: Floats) -> tuple[Sequence[str], Floats]:
        return self.first.monitored(out)

    def discard(self) -> None:
        for sampler in self.samplers:
            sampler.discard()

    def shortfalls(self, effective: float) -> list[tuple[str, float]]:
        each = effective / len(self.samplers)
        return [found for sampler in self.samplers for found in sampler.shortfalls(each)]

    def parameters(self, out: Floats) -> Parameters:
        return self.first.parameters(out)


def parallel_gibbs(
    model: Model, shrunk: list[Block], start: Parameters, generators: list[np.random.Generator],
    draws: int,
) -> ParallelGibbs | None:  # fmt: skip
    """None if there is too little work, or if one sampler must deal the chains out to modes."""
    if (count := plan.gibbs_samplers(model, shrunk, len(generators), draws)) == 1:
        return None
    found = ParallelGibbs(model, shrunk, start, generators, count)
    return None if any(sampler.multimodal for sampler in found.samplers) else found
