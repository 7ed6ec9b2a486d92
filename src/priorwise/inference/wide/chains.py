"""Chains that move by columns: their start, their warm-up, and a posterior from them."""

from __future__ import annotations

import numpy as np

from priorwise.inference.posterior import Posterior
from priorwise.inference.sampling.density import OFFSET, RESPONSE, SIZE
from priorwise.inference.sampling.run import converge, generators_for
from priorwise.inference.wide.iteration import advance
from priorwise.inference.wide.system import arrange, new_chain
from priorwise.inference.wide.tuning import row_curvature, tune
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats
from priorwise.numerics.streams import stream_of

_ROUGH_ROUNDS = 12
_WINDOWS = ((20, 2), (25, 4), (50, 4))  # draws of each chain, and iterations for each


class WideChains:
    method = "collapsed moves by columns"

    def __init__(self, model: Model, generators: list[np.random.Generator]) -> None:
        self.problem, self.system = arrange(model)
        self.generators, self.streams = generators, [stream_of(g) for g in generators]
        self.thetas = np.tile(self._first_theta(), (len(generators), 1))
        self.chains = [new_chain(self.system, theta) for theta in self.thetas]
        self._set_curvature(self._fitting_eta(), self.thetas[:1])
        self.plan = tune(self.problem, self.system, self.thetas, True)

    @property
    def cost(self) -> float:
        width, length = self.system.columns.shape
        visit = 80 + (0.3 if self.plan.normal else 5) * length
        members = min(width, 20 + self.system.priors["presence"].sum())
        joint = members * (300 + visit + 0.3 * members * (length + 2 * members))
        shifts = 8 * len(self.system.shifts) * visit + 15 * len(self.system.shifted)
        return float(
            len(self.plan.order) * (20 + 0.4 * visit) + self.plan.joint_rate * joint + shifts
        )

    def advance(self, out: Floats, thin: int) -> None:
        for chain, stream, into in zip(self.chains, self.streams, out, strict=True):
            advance(self.system, self.plan, chain, thin, stream, into)

    def warm_up(self) -> None:
        self.approach()
        for draws, thin in _WINDOWS:
            self.adapt(self.run(draws, thin))

    def approach(self) -> None:
        """Find the posterior by untested moves, which never stick: a noisy Newton's method."""
        for _ in range(_ROUGH_ROUNDS):
            for chain, stream in zip(self.chains, self.streams, strict=True):
                rows = len(self.system.curvature)
                eta = chain.theta[: self.problem.width] @ self.system.columns + chain.offset
                self._set_curvature(eta[None, :rows], chain.theta[None], cautious=True)
                advance(self.system, self.plan, chain, 1, stream, chain.theta[None].copy())
            self.plan = tune(self.problem, self.system, self.thetas, True)
        self.adapt(self.thetas[:, None])

    def run(self, draws: int, thin: int) -> Floats:
        record = np.empty((len(self.chains), draws, self.thetas.shape[1]))
        self.advance(record, thin)
        return record

    def adapt(self, record: Floats) -> None:
        """Tune the moves on draws (chains, draws, len(θ))."""
        thetas, rows = record.reshape(-1, record.shape[2]), len(self.system.curvature)
        family = self.problem.model.family
        if not family.gaussian:
            some = record[:, :: -(-record.shape[1] // 8)]
            offsets = np.array([chain.offset[:rows] for chain in self.chains])[:, None]
            eta = some[..., : self.problem.width] @ self.system.columns[:, :rows] + offsets
            self._set_curvature(eta.reshape(-1, rows), some.reshape(-1, some.shape[2]))
        self.plan = tune(self.problem, self.system, thetas, family.gaussian)

    def _set_curvature(self, eta: Floats, thetas: Floats, cautious: bool = False) -> None:
        """If `cautious`, no less than where each row fits well, so that no step overshoots."""
        log_sigma = thetas[:, self.system.sigma]
        curvature = row_curvature(self.problem, self.system, eta, log_sigma)
        if cautious:
            fitting = row_curvature(self.problem, self.system, self._fitting_eta(), log_sigma)
            curvature = np.fmax(curvature, fitting)
        self.system.curvature[:] = curvature

    def _fitting_eta(self) -> Floats:
        rows = self.system.rows
        return self.problem.model.family.start(rows[RESPONSE], rows[SIZE])[None]

    def _first_theta(self) -> Floats:
        """The response's level, with the scales of local blocks low enough to fit no noise."""
        problem, priors, rows = self.problem, self.system.priors, self.system.rows
        theta = problem.guess.copy()
        if problem.model.intercept and problem.model.triangle is None:
            theta[0] = np.median(self._fitting_eta() - rows[OFFSET])
        columns = self.system.columns[:, : rows.shape[1]]
        spread = np.einsum("ji,ji->j", columns, columns) / (
            problem.model.triangle.count if problem.model.triangle else rows.shape[1]
        )
        for place in np.unique(priors["owner"][priors["owner"] < problem.free]):
            own = priors["owner"] == place
            variance = np.sum(spread[own] * (priors["typical"][own] / priors["root"][own]) ** 2)
            theta[place] = min(theta[place], -0.5 * np.log(variance + 1e-300))
        theta[: problem.width] = np.clip(theta[: problem.width], priors["low"], priors["high"])
        return theta


def sample_wide(model: Model, draws: int, chains: int, seed: np.random.SeedSequence) -> Posterior:
    sampler = WideChains(model, generators_for(seed, chains))
    sampler.warm_up()
    problem = sampler.problem
    thetas = np.empty((chains, draws, len(problem.guess)))
    scales = sorted(zip(problem.place, (scale.name for scale in model.scales), strict=True))
    names = (*model.names, *(name for _, name in scales))[: problem.free]
    convergence = converge(sampler, thetas, names)
    return Posterior(*problem.to_model(thetas), sampler.method, convergence=convergence)
