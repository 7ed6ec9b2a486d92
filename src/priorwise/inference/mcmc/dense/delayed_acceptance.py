"""Delayed acceptance (Christen and Fox 2005), for many rows.

Chains move on a surrogate whose likelihood is a Taylor polynomial, so a step costs nothing in the
rows. Each step is reversible under it, and is then accepted on the change in

    excess = true log likelihood - the polynomial.

Several steps are taken ahead, so that one pass over the rows judges them all; those after a
rejection are thrown away. Without that second stage, a mean is off by at most sd(excess) posterior
sds (Cauchy-Schwarz, to first order). Where that is far below the Monte Carlo error, only some
draws are checked against the rows.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from priorwise.inference import thresholds
from priorwise.inference.driver import warm_up
from priorwise.inference.mcmc.dense.unimodal_chains import UnimodalChains
from priorwise.inference.mcmc.updates import TargetChains
from priorwise.inference.target.conditional_normal import POSITION, THETA
from priorwise.inference.target.density import Target, log_likelihoods
from priorwise.inference.target.problem import Problem
from priorwise.inference.target.taylor import polynomials
from priorwise.numerics.arrays import Floats

_MOST_AHEAD = 48
_CHECKED = 32  # typical draws, besides the extremes of each parameter


class DelayedChains(TargetChains):
    """`surrogate` is warmed up. An sd of the excess within `tolerance` needs no second stage."""

    def __init__(self, problem: Problem, surrogate: UnimodalChains, tolerance: float) -> None:
        super().__init__(problem, surrogate.generators)
        self.surrogate, self.tolerance, self.ahead, self.accepted = surrogate, tolerance, 4, 1.0
        surrogate.steps += 1  # it costs next to nothing beside a pass over the rows

    @property
    def method(self) -> str:  # type: ignore[override]
        checked = "on a polynomial that was checked against the rows"
        return f"{UnimodalChains.method} {checked if self.tolerance else 'with delayed acceptance'}"

    @property
    def cost(self) -> float:
        return self.surrogate.cost + (0 if self.tolerance else self.problem.cost / 2)

    def adapt(self, history: list[Floats]) -> bool:
        rejected = 1.001 - self.accepted  # a batch costs some 40 µs, and a rejection half of it
        self.ahead = int(np.clip((4e4 / (self.cost * rejected)) ** 0.5, 2, _MOST_AHEAD))
        return True

    def advance(self, out: Floats, thin: int) -> None:
        if self.tolerance:
            before = self.surrogate.states.copy()
            self.surrogate.advance(out, thin)
            if self._is_faithful(out.reshape(-1, out.shape[2])):
                return
            self.surrogate.states[:], self.tolerance = before, 0.0
        # A batch returns to Python every few steps, so cheap chains stay together.
        length, calls = out.shape[1] * thin, 2 * len(out) * self.cost / thresholds.CALL_WORK
        most = 2 ** int(np.log2(max(calls, 1)))
        found = self.in_batches(partial(self._corrected, length=length), length, most)
        paths, rejected = zip(*found, strict=True)
        out[:] = np.concatenate(paths)[:, thin - 1 :: thin]
        self.accepted = 1 - sum(rejected) / (len(out) * length)

    def _is_faithful(self, draws: Floats) -> bool:
        typical = excess(self.problem, self._polynomial, draws[:: -(-len(draws) // _CHECKED)])
        if not typical.std() < self.tolerance:
            return False
        free = draws[:, : self.problem.free]
        extremes = draws[np.union1d(free.argmin(axis=0), free.argmax(axis=0))]
        errors = excess(self.problem, self._polynomial, extremes) - typical.mean()
        return bool(np.all(np.abs(errors) < thresholds.TAIL_ERROR * self.tolerance))

    @property
    def _polynomial(self) -> Target:
        return self.surrogate.problem.target

    def _corrected(self, batch: range, problem: Problem, length: int) -> tuple[Floats, int]:
        """So many iterations of these chains, with the second stage; and the rejections."""
        chains, size, own = len(batch), self.shape[1], slice(batch.start, batch.stop)
        states, generators = self.surrogate.states[own, 0, : POSITION + 1], self.generators[own]
        polynomial = self._polynomial.private()
        path, done = np.empty((chains, length + self.ahead, size)), np.zeros(chains, int)
        record = np.empty((chains, 1 + self.ahead, POSITION + 1, size))
        levels, (chain, step) = np.empty(record.shape[:2]), np.ogrid[:chains, : self.ahead]
        levels[:, 0], rejected = excess(problem, polynomial, states[:, THETA]), 0
        while done.min() < length:
            record[:, 0] = states
            self.surrogate.run(batch, polynomial, record[:, 1:], 1)
            levels[:, 1:] = excess(problem, polynomial, record[:, 1:, THETA])
            slack = [generator.exponential(size=self.ahead) for generator in generators]
            with np.errstate(invalid="ignore"):  # two impossible states in a row: both are rejected
                moves = np.logical_and.accumulate(np.diff(levels) + slack > 0, axis=1).sum(axis=1)
            rejected += int(np.sum((moves < self.ahead) & (done < length)))
            moves = np.minimum(moves, length - done)
            reached = np.minimum(step + 1, moves[:, None])  # a rejection repeats its start
            path[chain, done[:, None] + step] = record[chain, reached, THETA]
            states[:], levels[:, 0] = record[chain[:, 0], moves], levels[chain[:, 0], moves]
            done = np.minimum(done + np.minimum(moves + 1, self.ahead), length)
        return path[:, :length], rejected


def excess(problem: Problem, polynomial: Target, thetas: Floats) -> Floats:
    """At θ with any leading axes."""
    flat = thetas.reshape(-1, thetas.shape[-1])
    true, near = (log_likelihoods(each, flat, False)[0] for each in (problem.target, polynomial))
    return (true - near).reshape(thetas.shape[:-1])


def delayed_acceptance(
    problem: Problem,
    theta: Floats,
    basis: Floats,
    generators: list[np.random.Generator],
    draws: int,
) -> DelayedChains | None:
    """Warmed-up chains about a mode, if a polynomial there is good enough."""
    if (target := _surrogate(problem, theta, basis, draws * len(generators))) is None:
        return None
    surrogate = warm_up(UnimodalChains(replace(problem, target=target), theta, basis, generators))
    errors = excess(problem, target, np.vstack([theta, surrogate.states[:, 0, THETA]]))
    if not np.ptp(errors) < 2 * thresholds.MOST_ERROR:  # a cubic rises again, and a chain got there
        return None
    tolerance = thresholds.POLYNOMIAL_BIAS / np.sqrt(draws * len(generators))
    chains = warm_up(DelayedChains(problem, surrogate, tolerance))
    return chains if chains.accepted > thresholds.LEAST_ACCEPTED else None


def _surrogate(problem: Problem, theta: Floats, basis: Floats, draws: int) -> Target | None:
    """The closest polynomial that is worth its passes, if it holds far along each parameter."""
    width, count = problem.width, problem.target.columns.shape[1] * problem.model.family.row_work
    few = count < thresholds.ROWS_PER_COLUMN * width + thresholds.FEWEST_ROWS
    if few or width > thresholds.MOST_POLYNOMIAL_COLUMNS:
        return None
    steps = basis @ basis.T / np.linalg.norm(basis, axis=1)[:, None]
    probes = np.tile(theta, (2 * problem.free + 1, 1))
    probes[1:, : problem.free] += thresholds.PROBE * np.vstack([steps, -steps])
    true, best, least = (
        log_likelihoods(problem.target, probes, False)[0],
        None,
        thresholds.MOST_ERROR,
    )
    for target in polynomials(problem, theta, basis):
        errors = true - log_likelihoods(target, probes, False)[0]
        if (error := np.abs(errors - errors[0]).max()) < least:
            best, least = target, error
        if width**2 > min(thresholds.CUBIC_SHARE * draws, count):
            break
    return best
