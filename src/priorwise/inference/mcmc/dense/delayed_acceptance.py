"""Delayed acceptance (Christen and Fox 2005), for many rows.

Chains move on a surrogate whose likelihood is the quadratic expansion, so a step costs nothing in
the rows. Each step is reversible under it, and is then accepted on the change in

    excess = true log likelihood - the expansion's.

Several steps are taken ahead, so that one pass over the rows judges them all; those after a
rejection are thrown away.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.families import Gaussian
from priorwise.inference import thresholds
from priorwise.inference.driver import warm_up
from priorwise.inference.mcmc.dense.unimodal_chains import UnimodalChains
from priorwise.inference.mcmc.updates import TargetChains
from priorwise.inference.target.conditional_normal import POSITION, THETA
from priorwise.inference.target.density import Target, evaluate
from priorwise.inference.target.problem import Problem
from priorwise.numerics.arrays import Floats
from priorwise.numerics.rows import evaluate_rows

_MOST_AHEAD = 8
_CHUNK = 2**15  # rows × steps at a time


class DelayedChains(TargetChains):
    """`surrogate` is warmed up."""

    method = f"{UnimodalChains.method} with delayed acceptance"

    def __init__(self, problem: Problem, surrogate: UnimodalChains) -> None:
        super().__init__(problem, surrogate.generators)
        self.surrogate, self.ahead, self.accepted = surrogate, 2, 1.0
        self.excess = self._excess(surrogate.states[:, 0, THETA])
        surrogate.steps += 1  # it costs next to nothing beside a pass over the rows

    @property
    def cost(self) -> float:
        return self.problem.cost / 2

    def adapt(self, history: list[Floats]) -> bool:
        self.ahead = int(min(0.4 / (1.001 - self.accepted) + 1, _MOST_AHEAD))
        return True

    def advance(self, out: Floats, thin: int) -> None:
        states, length = self.surrogate.states[:, 0], out.shape[1] * thin
        chains, size = len(out), out.shape[2]
        path, done = np.empty((chains, length, size)), np.zeros(chains, int)
        rejected = 0
        while (active := np.flatnonzero(done < length)).size:
            ahead = min(self.ahead, length - done.min())
            record = np.empty((chains, ahead, POSITION + 1, size))
            before = states[:, : POSITION + 1].copy()
            self.surrogate.run(record, 1)
            states[:, : POSITION + 1] = before
            excess = self._excess(record[active, :, THETA].reshape(-1, size))
            for chain, levels in zip(active, excess.reshape(-1, ahead).tolist(), strict=True):
                slack = self.generators[chain].exponential(size=ahead).tolist()
                for step in range(min(ahead, length - done[chain])):
                    moved = levels[step] + slack[step] > self.excess[chain]
                    if moved:
                        states[chain, : POSITION + 1] = record[chain, step]
                        self.excess[chain] = levels[step]
                    path[chain, done[chain]] = states[chain, THETA]
                    done[chain] += 1
                    if not moved:
                        rejected += 1
                        break
        out[:], self.accepted = path[:, thin - 1 :: thin], 1 - rejected / done.sum()

    def _excess(self, thetas: Floats) -> Floats:
        """Many points share each pass over the columns, which the compiled density cannot do."""
        target, normal = self.problem.target, self.surrogate.problem.target
        gamma, log_scale = thetas[:, : self.problem.width].copy(), thetas[:, target.sigma].copy()
        misfit = gamma @ normal.columns - normal.likelihood.response.T
        total = 0.5 * np.sum(misfit**2, axis=1) * np.exp(-2 * thetas[:, normal.sigma])
        step = max(_CHUNK // len(thetas), 256)
        for start in range(0, target.columns.shape[1], step):
            part = slice(start, start + step)
            eta = gamma @ target.columns[:, part]
            eta += target.offset[0, part]
            total += evaluate_rows(target.likelihood.take(part), eta, log_scale)[0].sum(axis=1)
        return total


def delayed_acceptance(
    problem: Problem,
    expansion: Floats,
    theta: Floats,
    basis: Floats,
    generators: list[np.random.Generator],
) -> DelayedChains | None:
    """Warmed-up chains about a mode, if the surrogate there is good enough."""
    if (target := _surrogate(problem, expansion, theta, basis)) is None:
        return None
    surrogate = warm_up(UnimodalChains(replace(problem, target=target), theta, basis, generators))
    chains = warm_up(DelayedChains(problem, surrogate))
    return chains if chains.accepted > thresholds.LEAST_ACCEPTED else None


def _surrogate(problem: Problem, expansion: Floats, theta: Floats, basis: Floats) -> Target | None:
    """The target at a mode, if the likelihood has no scale to learn and is nearly quadratic."""
    target, width, ones = problem.target, problem.width, np.ones(problem.width)
    few = target.columns.shape[1] < thresholds.ROWS_PER_COLUMN * width + thresholds.FEWEST_ROWS
    if few or target.sigma < problem.free or problem.model.further:
        return None
    normal = target._replace(
        likelihood=Gaussian().likelihood(expansion[:, -1], ones, ones),
        sigma=target.sigma if problem.power else len(theta) - 1,  # the last of θ is a zero
        columns=np.ascontiguousarray(expansion[:, :-1].T),
        offset=np.zeros((1, width)),
    )
    steps = basis[:width] @ basis.T / np.linalg.norm(basis[:width], axis=1)[:, None]
    probes = np.tile(theta, (2 * width + 1, 1))
    probes[1:, : problem.free] += thresholds.PROBE * np.vstack([steps, -steps])
    excess = evaluate(target, probes)[0] - evaluate(normal, probes)[0]
    return normal if np.all(np.abs(excess - excess[0]) < thresholds.MOST_ERROR) else None
