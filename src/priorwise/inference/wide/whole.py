"""A draw of all coefficients at once, for normal errors, at a cost of rows² × columns.

Where many columns together fit the rows closely, none can move alone. Given every λ, the whitened
response is N(F β_F, M) for the columns F without a local prior, with M = I + X V X'. The scales
move on that law, and β is then drawn as by Bhattacharya, Chakraborty and Mallick (2016).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from priorwise.inference.sampling.density import RESPONSE, evaluate
from priorwise.inference.sampling.problem import Problem
from priorwise.inference.wide.system import Chain, System
from priorwise.numerics.arrays import Floats

_TRIES = 4  # proposals for the scales
_MOST_GROUPS = 8  # of columns whose variances change in proportion; with more, scales stay put


class _Law(NamedTuple):
    """The normal law at some scales."""

    theta: Floats
    log_mass: float  # with β integrated out
    root_weight: Floats  # of the rows and sites
    lower: Floats  # M's Cholesky factor
    whitened: Floats  # lower⁻¹ [F, response]
    triangle: Floats  # its R


class WholeMove:
    def __init__(self, problem: Problem, system: System) -> None:
        self.problem, self.system = problem, system
        self.local = np.flatnonzero(system.priors["root"] > 0)
        self.flat = np.flatnonzero(system.priors["root"] == 0)
        self.priors, self.columns = system.priors[self.local], system.columns[self.local]
        places = np.column_stack([self.priors["sigma"], self.priors["owner"]])
        self.places, self.group = np.unique(places, axis=0, return_inverse=True)
        self.directions = np.zeros((0, len(system.follows)))
        if len(self.places) > _MOST_GROUPS or self.priors["softness"].any():
            self.places, self.group = self.places[:1], 0 * self.group
        else:
            self.directions = -np.outer(system.shifts["balanced"], system.follows)
            self.directions[np.arange(len(system.shifts)), system.shifts["place"]] = 1
        self.steps = np.full(len(self.directions), 0.3)
        self.adapting = True
        # The scales' priors and the sites' log w are the dense target's, without rows.
        target = problem.augmented(np.ones(len(system.sites), bool))
        components = np.zeros(1, target.components.dtype)
        self.remainder = target._replace(
            columns=np.zeros((problem.width, 0)), components=components
        )
        self.scale_priors = self.remainder._replace(sites=target.sites[:0])

    @staticmethod
    def cost(system: System) -> float:
        width, length = system.columns.shape
        return (
            3e5
            + length**2 * (0.04 * width + (_TRIES + 1) * (0.02 * length + 4))
            + 3 * width * length
        )

    def update(self, chain: Chain, generator: np.random.Generator) -> None:
        spread = self._spread(chain.theta, chain.widths)
        scaled = self.columns * spread[:, None]
        grams = [
            blas.dsyrk(
                1.0, (scaled[self.group == g] if len(self.places) > 1 else scaled).T, lower=1
            )
            for g in range(len(self.places))
        ]
        law = self._law(chain, grams, chain.theta)
        if law is None:
            return
        for move in generator.integers(len(self.steps), size=_TRIES) if len(self.steps) else ():
            step = self.steps[move] * generator.standard_normal()
            new = self._law(chain, grams, law.theta + step * self.directions[move])
            passed = new is not None and new.log_mass - law.log_mass > -generator.exponential()
            law = new if new is not None and passed else law
            if self.adapting:
                self.steps[move] *= np.exp(0.2 * (passed - 0.4))
        theta = self._draw(law, self._spread(law.theta, chain.widths), generator)
        both = np.array([chain.theta, theta])
        log_w = evaluate(self.remainder, both)[0] - evaluate(self.scale_priors, both)[0]
        beta, priors = theta[: self.problem.width], self.system.priors
        within = np.all((beta >= priors["low"]) & (beta <= priors["high"]))
        if within and log_w[1] - log_w[0] > -generator.exponential():
            chain.theta[:] = theta

    def _spread(self, theta: Floats, widths: Floats) -> Floats:
        """The local columns' prior standard deviations."""
        priors = self.priors
        precision = (np.exp(theta[priors["owner"]]) * widths[self.local]) ** -2 + priors["softness"]
        return np.exp(theta[priors["sigma"]]) / (priors["root"] * np.sqrt(precision))

    def _law(self, chain: Chain, grams: list[Floats], theta: Floats) -> _Law | None:
        """None where rounding leaves no answer. The grams are those at the chain's own scales."""
        system, sites = self.system, self.system.sites
        stretch = np.exp(-theta[sites["sigma"]] - theta[sites["owner"]])
        root_weight = np.append(
            np.sqrt(system.curvature) * np.exp(-theta[system.sigma]),
            np.sqrt(system.components["precision"][chain.component]) * stretch,
        )
        growth = np.exp(2 * (theta - chain.theta)[self.places].sum(axis=1))
        matrix = grams[0] * (growth[0] * root_weight)
        for gram, factor in zip(grams[1:], growth[1:], strict=True):
            matrix += gram * (factor * root_weight)
        matrix *= root_weight[:, None]
        matrix[np.diag_indices(len(matrix))] += 1
        lower, failed = lapack.dpotrf(matrix, lower=1, overwrite_a=1, clean=0)
        if failed:
            return None
        response = np.append(system.rows[RESPONSE], np.zeros(len(sites))) - chain.offset
        known = np.vstack([system.columns[self.flat], response]) * root_weight
        whitened = blas.dtrsm(1.0, lower, known.T, lower=1)
        triangle = np.zeros((len(known), len(known)))
        triangle[: len(whitened)] = np.linalg.qr(whitened, "r")
        diagonal = np.abs(np.diag(triangle))
        log_mass = evaluate(self.scale_priors, theta[None])[0][0] - 0.5 * diagonal[-1] ** 2
        log_mass -= np.log(np.diag(lower)).sum() + np.log(diagonal[:-1]).sum()
        return _Law(theta, log_mass, root_weight, lower, whitened, triangle)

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
