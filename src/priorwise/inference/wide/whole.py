"""A draw of all coefficients at once, for normal errors, at a cost of rows² × columns.

Where many columns together fit the rows closely, none can move alone. Given every λ, the whitened
response is N(F β_F, M) for the columns F without a local prior, with M = I + X V X'. The scales
and widths move on that law. Then β is drawn as by Bhattacharya, Chakraborty and Mallick (2016).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from priorwise.inference.sampling.density import RESPONSE, evaluate
from priorwise.inference.sampling.problem import Problem
from priorwise.inference.wide.collapsed import move_widths
from priorwise.inference.wide.system import Chain, System
from priorwise.numerics.arrays import Floats
from priorwise.numerics.streams import Stream

_TRIES = 4  # proposals for the scales
_MOST_GROUPS = 8  # of columns whose variances change in proportion, and which share a Gram matrix
_VISIT_WORK = 2e7  # rows² × the widths that move in one update


class _Law(NamedTuple):
    """The normal law at some scales."""

    theta: Floats
    grams: list[Floats]  # each group's X V X', when its scales are 1
    log_mass: float  # with β integrated out
    root_weight: Floats  # of the rows and sites
    lower: Floats  # M's Cholesky factor
    whitened: Floats  # lower⁻¹ [F, response]
    triangle: Floats  # its R


def _most_visits(length: int) -> int:
    return max(64, int(_VISIT_WORK / length**2))


class WholeMove:
    def __init__(self, problem: Problem, system: System) -> None:
        self.problem, self.system = problem, system
        self.local = np.flatnonzero(system.priors["root"] > 0)
        self.flat = np.flatnonzero(system.priors["root"] == 0)
        self.priors, self.columns = system.priors[self.local], system.columns[self.local]
        places = np.column_stack([self.priors["sigma"], self.priors["owner"]])
        self.places, self.group = np.unique(places, axis=0, return_inverse=True)
        self.proportional = len(self.places) <= _MOST_GROUPS and not self.priors["softness"].any()
        if not self.proportional:
            self.places = self.places[:1]
        self.steps = np.full(len(system.shifts), 0.3)
        self.tally = np.zeros((len(system.shifts), 2))  # accepted, and tried
        # The scales' priors and the sites' log w are the dense target's, without rows.
        target = problem.augmented(np.ones(len(system.sites), bool))
        empty, blank = np.zeros((problem.width, 0)), np.zeros(1, target.components.dtype)
        self.remainder = target._replace(columns=empty, components=blank)
        self.scale_priors = self.remainder._replace(sites=target.sites[:0])

    @staticmethod
    def cost(system: System) -> float:
        width, length = system.columns.shape
        products = 0.05 * width + 0.2 * min(width, _most_visits(length))
        return 3e5 + length**2 * (products + (_TRIES + 3) * (0.01 * length + 3))

    def adapt(self) -> None:
        self.steps *= np.exp(3 * ((self.tally[:, 0] + 0.4) / (self.tally[:, 1] + 1) - 0.4))
        self.tally[:] = 0

    def update(self, chain: Chain, generator: np.random.Generator, stream: Stream) -> None:
        """The moves come in either order, so that one test on w and the bounds can cover all."""
        widths, law = chain.widths.copy(), self._fresh_law(chain, chain.theta)
        widths_first = generator.random() < 0.5
        for of_widths in (widths_first, not widths_first):
            if law and of_widths:
                law = self._move_widths(chain, law, generator, stream)
            elif law:
                law = self._move_scales(chain, law, generator)
        if law:
            theta = self._draw(law, self._spread(law.theta, chain.widths), generator)
            both, beta = np.array([chain.theta, theta]), theta[: self.problem.width]
            log_w = evaluate(self.remainder, both)[0] - evaluate(self.scale_priors, both)[0]
            within = (beta >= self.system.priors["low"]) & (beta <= self.system.priors["high"])
            if within.all() and log_w[1] - log_w[0] > -generator.exponential():
                chain.theta[:] = theta
                return
        chain.widths[:] = widths

    def _move_scales(self, chain: Chain, law: _Law, generator: np.random.Generator) -> _Law:
        for move in generator.integers(len(self.steps), size=_TRIES * bool(len(self.steps))):
            shift, step = self.system.shifts[move], self.steps[move] * generator.standard_normal()
            theta = law.theta - step * shift["balanced"] * self.system.follows
            theta[shift["place"]] += step
            if self.proportional:
                new = self._law(chain, law.grams, theta)
            else:
                new = self._fresh_law(chain, theta)
            self.tally[move, 1] += 1
            if new and new.log_mass - law.log_mass > -generator.exponential():
                law = new
                self.tally[move, 0] += 1
        return law

    def _move_widths(
        self, chain: Chain, law: _Law, generator: np.random.Generator, stream: Stream
    ) -> _Law | None:
        priors, length = self.system.priors, len(law.lower)
        chance = priors["boldness"] * (priors["table"] >= 0)
        count = min(np.count_nonzero(chance), _most_visits(length))
        if not count:
            return law
        # P = A'A, where A whitens a vector over the rows and takes out the flat columns.
        whitening = np.tril(lapack.dtrtri(law.lower, lower=1)[0]) * law.root_weight
        basis = np.linalg.qr(law.whitened[:, :-1])[0]
        whitening -= basis @ (basis.T @ whitening)
        chain.scale[self.problem.width :] = np.exp(law.theta[self.problem.width :])
        order = generator.choice(len(chance), count, p=chance / chance.sum())
        precision = whitening.T @ whitening
        move_widths(self.system, chain, order, precision, self._response(chain), stream)
        return self._fresh_law(chain, law.theta)

    def _response(self, chain: Chain) -> Floats:
        return (
            np.append(self.system.rows[RESPONSE], np.zeros(len(self.system.sites))) - chain.offset
        )

    def _spread(self, theta: Floats, widths: Floats) -> Floats:
        """The local columns' prior standard deviations."""
        priors = self.priors
        precision = (np.exp(theta[priors["owner"]]) * widths[self.local]) ** -2 + priors["softness"]
        return np.exp(theta[priors["sigma"]]) / (priors["root"] * np.sqrt(precision))

    def _fresh_law(self, chain: Chain, theta: Floats) -> _Law | None:
        scaled = self.columns * self._spread(theta, chain.widths)[:, None]
        groups = range(len(self.places))
        parts = [scaled[self.group == g] for g in groups] if len(groups) > 1 else [scaled]
        units = np.exp(-2 * theta[self.places].sum(axis=1))
        grams = [blas.dsyrk(u, part.T, lower=1) for u, part in zip(units, parts, strict=True)]
        return self._law(chain, grams, theta)

    def _law(self, chain: Chain, grams: list[Floats], theta: Floats) -> _Law | None:
        """None where rounding leaves no answer."""
        system, sites = self.system, self.system.sites
        stretch = np.exp(-theta[sites["sigma"]] - theta[sites["owner"]])
        root_weight = np.append(
            np.sqrt(system.curvature) * np.exp(-theta[system.sigma]),
            np.sqrt(system.components["precision"][chain.component]) * stretch,
        )
        growth = np.exp(2 * theta[self.places].sum(axis=1))
        matrix = grams[0] * (growth[0] * root_weight)
        for gram, factor in zip(grams[1:], growth[1:], strict=True):
            matrix += gram * (factor * root_weight)
        matrix *= root_weight[:, None]
        matrix[np.diag_indices(len(matrix))] += 1
        lower, failed = lapack.dpotrf(matrix, lower=1, overwrite_a=1, clean=0)
        if failed:
            return None
        known = np.vstack([system.columns[self.flat], self._response(chain)]) * root_weight
        whitened = blas.dtrsm(1.0, lower, known.T, lower=1)
        triangle = np.zeros((len(known), len(known)))
        triangle[: len(whitened)] = np.linalg.qr(whitened, "r")
        diagonal = np.abs(np.diag(triangle))
        log_mass = evaluate(self.scale_priors, theta[None])[0][0] - 0.5 * diagonal[-1] ** 2
        log_mass -= np.log(np.diag(lower)).sum() + np.log(diagonal[:-1]).sum()
        return _Law(theta, grams, log_mass, root_weight, lower, whitened, triangle)

    def _draw(self, law: _Law, spread: Floats, generator: np.random.Generator) -> Floats:
        theta, count = law.theta.copy(), len(self.flat)
        if count:
            shifted = law.triangle[:count, -1] + generator.standard_normal(count)
            theta[self.flat] = blas.dtrsv(law.triangle[:count, :count], shifted)
        prior = spread * generator.standard_normal(len(spread))
        imagined = law.root_weight * (prior @ self.columns) + generator.standard_normal(
            len(law.lower)
        )
        gap = law.whitened @ np.append(-theta[self.flat], 1) - blas.dtrsv(
            law.lower, imagined, lower=1
        )
        pull = law.root_weight * blas.dtrsv(law.lower, gap, lower=1, trans=1)
        theta[self.local] = prior + spread**2 * (self.columns @ pull)
        return theta
