"""The model sampler of a binomial or Poisson average. Its check is that of the Gaussian one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from priorwise.inference import thresholds
from priorwise.inference.subsets.findings import Findings
from priorwise.inference.subsets.glm import jumps, newton
from priorwise.inference.subsets.glm.enumeration import weigh_listed
from priorwise.inference.subsets.glm.evidence import find_modes
from priorwise.inference.subsets.glm.problem import Problem
from priorwise.inference.subsets.sampler import ModelChains, prior_inclusion, subset_target
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import Belief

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
        self.shared = newton.workspace(self.regression, problem.usual_g)
        self.works = []
        for chain in self.chains:
            work = newton.workspace(self.regression, problem.usual_g)._replace(theta=chain.theta)
            work.theta[0], work.ridge[believed] = self.regression.level, 1 / problem.usual_g
            find_modes(self.regression, work, chain.inside[None])
            work.ridge[believed] = target.beliefs["scale"] ** -2.0
            self.works.append(
                work._replace(curvature=self.shared.curvature, linear=self.shared.linear)
            )
        self._expand_at(self.chains[-1].theta)

    def _expand_at(self, theta: Floats) -> None:
        self.shared.theta[:] = theta
        newton.expand_at(self.regression, self.shared, np.ones(len(self.names), bool))

    @property
    def cost(self) -> float:
        passes = 14 + (0.2 if self.jumps.screen else 2.0) * len(self.names)
        rows = passes * len(self.regression.offset) * (3 + self.size / 4)
        return rows + 2 * super().cost + self.size**2 * (6 * len(self.names) + 0.4 * self.size**2)

    def run(self, number: int, out: Floats, thin: int, visits: Floats) -> None:
        chain = self.chains[number]
        own = self.jumps._replace(stream=chain.stream), self.works[number], self.target, chain
        jumps.run_chain(self.regression, *own, thin, out, visits)

    def adapt(self, history: list[Floats]) -> bool:
        """Expand at the mean draw. If the last expansion was close, trust the next."""
        _, values, theta = np.split(history[-1][:, history[-1].shape[1] // 3 :], self.edges, axis=2)
        close = values[..., jumps.ERROR].std() < thresholds.SCREENING_ERROR
        self.jumps = self.jumps._replace(screen=_SCREEN * float(close))
        self._expand_at(theta.mean(axis=(0, 1)))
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
