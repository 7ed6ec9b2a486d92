"""The shrinkage sampler as a Gibbs step: Metropolis within Gibbs (Tierney 1994) on one predictor.

It moves every coefficient of that predictor, which carries a belief along with its shrunk
neighbours; or, if a site spans this predictor and another, only those outside the core.
A derived sigma learns of its priors through Σ β² × precision × sigma².
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.inference.mcmc.shrinkage.chains import ShrinkageChains
from priorwise.inference.mcmc.shrinkage.target import precisions
from priorwise.inference.mcmc.updates import Conditional, GibbsState, a_few
from priorwise.inference.posterior import Parameters
from priorwise.inference.reductions.columns import curved_places, keep_columns, keep_groups
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats, Integers

_ITERATIONS = 2  # in one step


class ConditionalShrinkage(Conditional):
    """It owns the scales that it moves, unless one of the `core`'s blocks has them too."""

    method = ShrinkageChains.method

    def __init__(self, state: GibbsState, core: Model, inner: Integers, k: int) -> None:
        super().__init__(state)
        own, self.k = state.model.predictor_of == k, k
        own[curved_places(state.model)] = False
        if any(site.weights[own].any() and site.weights[~own].any() for site in state.model.sites):
            own[inner] = False
        self.columns = np.flatnonzero(own)
        model = replace(keep_columns(keep_groups(state.model, []), self.columns), curves=())
        assert model.rows is not None
        rows = replace((model.rows, *model.rows.further)[k], further=())
        scales = tuple(replace(scale, weights=None) for scale in model.hyperparameters)
        model = replace(model, intercept=model.predictors[k].intercept, further=())
        model = replace(model, rows=rows, hyperparameters=scales)
        starts = [*map(Parameters, state.coefficients[:, self.columns], state.log_scales)]
        local = [block for block in model.blocks if block.is_local]
        self.chains = ShrinkageChains(model, local, starts, state.generators, state.eta, k)
        moved = self.chains.target.scale_moves[:, self.chains.problem.place].any(axis=0)
        self.scales = set(np.flatnonzero(moved).tolist()) - {block.scale for block in core.blocks}
        self.out = np.empty((len(starts), 1, self.chains.shape[1]))
        self._store(self._thetas(state.draw))

    @property
    def cost(self) -> float:
        return _ITERATIONS * self.chains.cost

    def step(self) -> None:
        chains, state, before = self.chains, self.state, self._thetas(self.state.draw)
        chains.thetas[:] = before
        parts = before[:, : chains.problem.width] @ chains.problem.target.columns
        for chain, part, eta in zip(chains.chains, parts, state.eta, strict=True):
            chain.offset[: len(part)] = eta[self.k] - part
            chain.others[0] = chains.problem.target.likelihood.pack(eta)
        chains.advance(self.out, _ITERATIONS)
        self._store(before)

    def adapt(self, history: list[Floats]) -> bool:
        eta = self.state.predictors(a_few(history[-1], self.state.eta.shape[2]))
        return self.chains.adapt([*history[:-1], self._thetas(history[-1])], eta)

    def _thetas(self, draws: Floats) -> Floats:
        return self.chains.problem.from_model(
            draws[..., self.columns], draws[..., self.state.spans[1]]
        )

    def _store(self, before: Floats) -> None:
        state, problem, thetas = self.state, self.chains.problem, self.chains.thetas
        state.eta[:, self.k] += (thetas - before)[:, : problem.width] @ problem.target.columns
        state.coefficients[:, self.columns], state.log_scales[:] = problem.to_model(thetas)[:2]
        if state.model.hyperparameters[0].weights is not None:
            priors, sigma = self.chains.target.priors, problem.target.sigma
            local_scales = np.array([chain.local_scales for chain in self.chains.chains])
            squares = thetas[:, : problem.width] ** 2 * precisions(priors, thetas, local_scales)
            scaled = priors["sigma"] == sigma
            state.outside[:, 0] = scaled.sum()
            state.outside[:, 1] = squares @ scaled * np.exp(2 * thetas[:, sigma])
