"""The shrinkage sampler as a Gibbs step: Metropolis within Gibbs (Tierney 1994) on one predictor.

It moves every coefficient of that predictor, which carries a belief along with its shrunk
neighbours; or, if a site spans this predictor and another, only those outside the core.
Like the core, it also moves the directions that random effects share with its columns.
A derived sigma learns of its priors through Σ β² × precision × sigma².
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from priorwise.inference import thresholds
from priorwise.inference.mcmc.shrinkage.chains import ShrinkageChains
from priorwise.inference.mcmc.shrinkage.known_covariances import KnownCovariance, with_plain_blocks
from priorwise.inference.mcmc.shrinkage.target import precisions
from priorwise.inference.mcmc.updates import Conditional, GibbsState, a_few
from priorwise.inference.posterior import Parameters
from priorwise.inference.reductions.columns import keep_columns, keep_groups
from priorwise.model.curves import curved_places
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats, Integers

_ITERATIONS = 2  # in one step

Share = Callable[[Model], tuple[Model, Floats]]  # see `GroupChains.share`


class ConditionalShrinkage(Conditional):
    """It owns the scales that it moves, unless one of the `core`'s blocks has them too."""

    method = ShrinkageChains.method

    def __init__(
        self, state: GibbsState, core: Model, inner: Integers, k: int, share: Share | None = None
    ) -> None:
        super().__init__(state)
        own, self.predictor = state.model.predictor_of == k, k
        own[curved_places(state.model)] = False
        if any(site.weights[own].any() and site.weights[~own].any() for site in state.model.sites):
            own[inner] = False
        self.columns, self.shared = np.flatnonzero(own), np.zeros((0, self.shape[1]))
        model = replace(keep_columns(keep_groups(state.model, []), self.columns), curves=())
        if share and len(self.columns) <= thresholds.MOST_FACTORED:
            model, self.shared = share(model)
        plain = with_plain_blocks(self._alone(model))
        starts = [*map(Parameters, self._coefficients(state.draw), state.log_scales)]
        local = [block for block in plain.blocks if block.is_local]
        self.chains = ShrinkageChains(plain, local, starts, state.generators, state.eta, k)
        self.known = [KnownCovariance(b, self.chains.target) for b in model.blocks if b.covariance]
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
            chain.offset[: len(part)] = eta[self.predictor] - part
            chain.others[0] = chains.problem.target.likelihood.pack(eta)
        values = state.model.constrain(state.log_scales) if self.known else state.log_scales
        for number, out in enumerate(self.out):
            for block in self.known:
                block.follow(values[number])
            chains.advance_chain(chains.target, number, out, _ITERATIONS)
        self._store(before)

    def adapt(self, history: list[Floats]) -> bool:
        eta = self.state.predictors(a_few(history[-1], self.state.eta.shape[2]))
        return self.chains.adapt([*history[:-1], self._thetas(history[-1])], eta)

    def _alone(self, model: Model) -> Model:
        """With this predictor as its only one, and with the effects' spreads known."""
        assert model.rows is not None
        rows = replace((model.rows, *model.rows.further)[self.predictor], further=())
        spreads = {group.scale for group in self.state.model.groups if not group.covariance}
        values = model.constrain(self.state.log_scales[0]).tolist()
        scales = tuple(
            replace(scale, weights=None, prior=values[at] if at in spreads else scale.prior)
            for at, scale in enumerate(model.hyperparameters)
        )
        intercept = model.predictors[self.predictor].intercept
        return replace(model, intercept=intercept, further=(), rows=rows, hyperparameters=scales)

    def _coefficients(self, draws: Floats) -> Floats:
        return np.concatenate([draws[..., self.columns], draws @ self.shared.T], axis=-1)

    def _thetas(self, draws: Floats) -> Floats:
        log_scales = draws[..., self.state.spans[1]]
        return self.chains.problem.from_model(self._coefficients(draws), log_scales)

    def _store(self, before: Floats) -> None:
        state, problem, thetas = self.state, self.chains.problem, self.chains.thetas
        state.eta[:, self.predictor] += (thetas - before)[
            :, : problem.width
        ] @ problem.target.columns
        (coefficients, log_scales, _), count = problem.to_model(thetas), len(self.columns)
        state.draw += (coefficients[:, count:] - state.draw @ self.shared.T) @ self.shared
        state.coefficients[:, self.columns] = coefficients[:, :count]
        state.log_scales[:] = log_scales
        if state.model.hyperparameters[0].weights is not None:
            priors, sigma = self.chains.target.priors, problem.target.sigma
            local_scales = self.chains.local_scales
            squares = thetas[:, : problem.width] ** 2 * precisions(priors, thetas, local_scales)
            scaled = priors["sigma"] == sigma
            state.outside[:, 0] = scaled.sum()
            state.outside[:, 1] = squares @ scaled * np.exp(2 * thetas[:, sigma])
