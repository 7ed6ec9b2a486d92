"""The model sampler of a binomial or Poisson average. Its check is that of the Gaussian one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from priorwise.inference import thresholds
from priorwise.inference.subsets.findings import Findings
from priorwise.inference.subsets.glm import jumps, newton
from priorwise.inference.subsets.glm.enumeration import weigh_listed
from priorwise.inference.subsets.glm.evidence import find_modes
from priorwise.inference.subsets.glm.problem import Problem
from priorwise.inference.subsets.sampler import ModelChains, prior_inclusion, subset_target
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.priors.base import Belief

_TURN = 10  # draws with one expansion
_SCREEN = 4.0  # nats: one hopeless jump in 55 is still tried on the rows


class _Chains(ModelChains):
    """A draw is its model as words of bits, the chain's values, and every coefficient."""

    method = "reversible jump"

    def __init__(
        self, problem: Problem, beliefs: Sequence[Belief], seeds: list[np.random.SeedSequence]
    ) -> None:
        space, grid, self.regression = problem.space, problem.grid, problem.regression
        target = subset_target(space, 1.0, grid, beliefs)
        traced = ["the intercept", *(problem.terms[term] for term in space.term_of)]
        super().__init__(target, problem.terms, seeds, traced)
        believed = 1 + np.flatnonzero(space.believed)
        belief_of = np.full(len(traced), -1)
        belief_of[believed] = np.arange(len(believed))
        prior = grid.g, grid.log_mass, problem.usual_g, belief_of, target.beliefs, target.tables
        self.jumps = jumps.Jumps(*prior, len(problem.separated) > 0, screen=0.0, stream=(0, 0))
        self.believed, self.works, self.turns = believed, [], [0] * len(seeds)
        for chain in self.chains:
            work = self._mode(chain.inside, problem.usual_g, chain.theta)
            work.ridge[believed] = target.beliefs["scale"] ** -2.0
            self.works.append(work)
        self.wide = np.diff(space.starts) >= jumps.WIDE
        self.wide[: space.forced] = False
        self._expand(self.chains[-1].theta, self.chains[-1].inside)

    def _mode(self, inside: Booleans, g: float, theta: Floats) -> newton.Workspace:
        work = newton.workspace(self.regression, g)._replace(theta=theta)
        work.theta[0], work.ridge[self.believed] = self.regression.level, 1 / g
        find_modes(self.regression, work, inside[None])
        return work

    def _expand(self, theta: Floats, typical: Booleans) -> None:
        """About θ; and for wide terms, which θ may lack, about a model that has them."""
        points = [theta.copy()]
        if self.wide.any():
            inside = typical | self.wide
            g = self.jumps.usual_g / int(inside @ np.diff(self.regression.starts))
            points.append(self._mode(inside, 2 * g, 0 * theta).theta)
        self.expansions: list[dict[str, Any]] = []
        for point in points:
            work = newton.workspace(self.regression, 1.0)._replace(theta=point)
            newton.expand_at(self.regression, work, np.ones(len(self.names), bool))
            self.expansions.append({"curvature": work.curvature, "linear": work.linear})

    @property
    def cost(self) -> float:
        passes = 14 + (0.2 if self.jumps.screen and not self.wide.any() else 1.5) * len(self.names)
        rows = passes * len(self.regression.offset) * (3 + self.size / 4)
        return rows + 2 * super().cost + self.size**2 * (6 * len(self.names) + 0.4 * self.size**2)

    def run(self, number: int, out: Floats, thin: int, visits: Floats) -> None:
        """The expansions take turns, and only the first may screen."""
        chain = self.chains[number]
        for first in range(0, len(out), turn := _TURN if self.wide.any() else max(len(out), 1)):
            self.turns[number] += 1
            other = bool(self.wide.any() and self.turns[number] % 2)
            own = self.jumps._replace(stream=chain.stream, screen=self.jumps.screen * (not other))
            work, part = self.works[number]._replace(**self.expansions[other]), out[first:][:turn]
            jumps.run_chain(self.regression, own, work, self.target, chain, thin, part, visits)
            if other:
                part[:, self.edges[0] + jumps.ERROR] = np.nan

    def adapt(self, history: list[Floats]) -> bool:
        """Expand at the mean draw. If the last expansion was close, trust the next."""
        late = history[-1][:, history[-1].shape[1] // 3 :]
        _, values, theta = np.split(late, self.edges, axis=2)
        errors = values[..., jumps.ERROR][np.isfinite(values[..., jumps.ERROR])]
        close = len(errors) > 1 and errors.std() < thresholds.SCREENING_ERROR
        self.jumps = self.jumps._replace(screen=_SCREEN * float(close))
        self._expand(theta.mean(axis=(0, 1)), self.members(late).mean(axis=(0, 1)) > 0.5)
        return super().adapt(history)


def sample_glms(
    problem: Problem, beliefs: Sequence[Belief], draws: int, seeds: list[np.random.SeedSequence]
) -> Findings:
    """One chain for each seed. `beliefs` follow the believed columns."""
    chains, total = _Chains(problem, beliefs, seeds), len(seeds) * draws
    out, check = chains.sample(draws)
    words, _, theta = np.split(out.reshape(total, -1), chains.edges, axis=1)
    members, _, _, shares, best = chains.tally(words)
    inclusion, error = chains.inclusion()
    return Findings(
        inclusion=inclusion,
        prior_inclusion=prior_inclusion(problem.space, chains.target, seeds[0]),
        inclusion_error=error,
        best=weigh_listed(problem, members[best], np.log(shares[best]), chains.generators[0]),
        count=len(members),
        members=members,
        weights=shares,
        convergence=check,
        coefficients=problem.reported(theta),
    )
