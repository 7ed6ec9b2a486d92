"""The dense sampler as a Gibbs step: Metropolis within Gibbs (Tierney 1994) on the core.

What the other updates add to eta is its offset. As that changes, each expansion keeps its R, and
its t follows the likelihood's gradient: R'(t - R γ) / sigma ** (2 power).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.inference.mcmc.dense.collapsed_moves import DenseChain, advance, redraw_labels
from priorwise.inference.mcmc.dense.local_jumps import LocalJumpChains, collapsed_chains
from priorwise.inference.mcmc.dense.multimodal_chains import MultimodalChains
from priorwise.inference.mcmc.dense.repeated_rows import repeated_rows
from priorwise.inference.mcmc.updates import Conditional, GibbsState, curve_shifts
from priorwise.inference.modes.search import find_modes
from priorwise.inference.modes.separation import survey_dense
from priorwise.inference.modes.sites import judge_sites
from priorwise.inference.posterior import Parameters
from priorwise.inference.target.conditional_normal import (
    GRADIENT,
    THETA,
    ConditionalNormal,
)
from priorwise.inference.target.density import COUNT, Target, evaluate, log_likelihood, vary
from priorwise.inference.target.problem import pose
from priorwise.inference.target.varying import ADDRESS, DENSITY, PREPARE
from priorwise.model.model import Model
from priorwise.model.predictors import linear_predictors, offsets, with_offsets
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.numerics.compiler import kernel
from priorwise.numerics.dispatch import specialised
from priorwise.numerics.foreign import call


@kernel
def _resume(
    target: Target, law: ConditionalNormal, swept: Integers, chain: DenseChain, lifts: Floats,
    rows: Floats,
) -> None:  # fmt: skip
    """Fit the expansions to the target's offset, and draw the components and the point given θ.

    `rows` is the memory of `RepeatedRows`, or empty.
    """
    gradient = chain.states[1, GRADIENT]
    width = len(target.columns)
    for a in range(len(law.points)):
        for i in range(len(gradient)):
            gradient[i] = 0.0
        vary(target, PREPARE, law.points[a], gradient)
        log_likelihood(target, law.points[a], gradient)
        if len(rows):
            call(int(rows[ADDRESS]), (DENSITY, rows, rows, law.points[a], gradient, rows, rows))
        for i in range(width):
            total = lifts[a, i, width]
            for c in range(width):
                total += lifts[a, i, c] * gradient[c]
            law.expansions[a, i, width] = total
    redraw_labels(target, law, swept, chain, chain.roots[0])


class CoreChains(Conditional):
    """`core` has the state's `inner` columns, then one for each direction that is `shared`.

    Chains start at the core's modes, given the first one's state, unless they are to stay `apart`.
    If the core has a triangle, the state's eta is for the rows of that.
    """

    method = MultimodalChains.method

    def __init__(
        self, state: GibbsState, core: Model, inner: Integers, shared: Floats, apart: Booleans
    ) -> None:
        super().__init__(state)
        self.inner, self.shared = inner, shared
        core = core if core.triangle else self._with_offsets(core)
        self.problem = problem = pose(core, (), state.log_scales[0])
        self.learned = np.flatnonzero([scale.varies for scale in core.hyperparameters])
        self.owned = problem.target.derived[COUNT:].copy()
        problem.target.derived[COUNT:] += state.outside[0, : len(self.owned)]
        modes = find_modes(problem, state.generators[0])
        starts, self.gaps = survey_dense(modes, len(apart))
        self.chains = collapsed_chains(modes)(modes, starts, *judge_sites(modes), state.generators)
        self.lifts, before = self._lifts(), self.thetas(state.draw)
        levels = [members.level for members in state.model.rows.groups] if state.model.rows else []
        lone = len(self.lifts) == 1 and not core.triangle  # `log_share` counts the target's rows
        self.repeated = repeated_rows(problem, levels) if lone and not modes.local else None
        if self.repeated:
            self.chains.target = self.repeated.within(self.chains.target)
            self.repeated.bind(self.chains.target)
        self.resume, self.advance_chain = specialised(_resume), specialised(advance)
        found = np.array([chain.states[0, THETA] for chain in self.chains.chains])
        self.move(before, np.where(apart[:, None], before, found))

    @property
    def cost(self) -> float:
        whole = self.chains.cost + (2 + len(self.lifts)) * self.problem.cost
        return whole * (1 - self.repeated.saving / self.problem.cost if self.repeated else 1)

    def thetas(self, draws: Floats) -> Floats:
        coefficients = np.concatenate([draws[..., self.inner], draws @ self.shared.T], axis=-1)
        return self.problem.from_model(coefficients, draws[..., self.state.spans[1]])

    def move(self, before: Floats, after: Floats) -> None:
        """Bring the state from one θ to another, for each chain."""
        state, parts = self.state, self.problem.contributions
        (earlier, coefficients), (_, log_scales), _ = self.problem.to_model(
            np.array([before, after])
        )
        if self.repeated:
            self.repeated.add(after - before, state.eta)
        else:
            step = parts(after) - parts(before) if self.problem.curved else parts(after - before)
            state.eta += state.levelled(step)
        state.draw += (coefficients - earlier)[:, len(self.inner) :] @ self.shared
        state.coefficients[:, self.inner] = coefficients[:, : len(self.inner)]
        state.log_scales[:, self.learned] = log_scales[:, self.learned]

    def step(self) -> None:
        chains, before = self.chains, self.thetas(self.state.draw)
        target, after = chains.target, np.empty_like(before)
        offset, rows = self.state.eta, self.repeated.own if self.repeated else np.zeros(0)
        if not self.repeated:
            offset = offset - self.state.levelled(self.problem.contributions(before))
        for number, chain in enumerate(chains.chains):
            target.offset[:], chain.states[0, THETA] = (
                offset[number, : len(target.offset)],
                before[number],
            )
            if self.repeated:
                self.repeated.origin[:] = before[number, : self.problem.width]
            if len(self.owned):
                target.derived[COUNT:] = self.owned + self.state.outside[number]
            if isinstance(chains, LocalJumpChains):
                chains.jump(chain, self.lifts)
            self.resume(target, chains.law, chains.moves.swept, chain, self.lifts, rows)
            self.advance_chain(
                target, chains.law, chains.moves, chain, 1, after[number : number + 1]
            )
        self.move(before, after)

    def adapt(self, history: list[Floats]) -> bool:
        return self.chains.adapt_moves([self.thetas(window) for window in history], dear=True)

    def _with_offsets(self, core: Model) -> Model:
        """What the other updates add to the first chain's eta."""
        state, inner, shared = self.state, self.inner, self.shared
        assert core.rows is not None
        own = np.append(state.coefficients[0, inner], shared @ state.draw[0])
        eta = linear_predictors(core, core.rows, own)
        eta += curve_shifts(core, Parameters(own, state.log_scales[0])) if core.curves else 0
        offset = state.eta[0] - state.levelled(eta)
        offset = offset[: len(core.predictors)] + offsets(core.rows)
        return replace(core, rows=with_offsets(core.rows, offset))

    def _lifts(self) -> Floats:
        """For each point, the affine map from the likelihood's gradient there to t."""
        target, law = self.problem.target, self.chains.law
        gradients = evaluate(target.likelihood_alone(), law.points)[1][:, : self.problem.width]
        lifts = law.expansions[:, : self.problem.width].copy()
        for lift, theta, gradient in zip(lifts, law.points, gradients, strict=True):
            norm = np.linalg.norm(lift[:, :-1], axis=0) + 1e-300
            lift[:, :-1] = np.linalg.pinv((lift[:, :-1] / norm).T, 1e-8) / norm
            lift[:, :-1] *= np.exp(2 * law.power * theta[target.sigma])
            lift[:, -1] -= lift[:, :-1] @ gradient
        return lifts
