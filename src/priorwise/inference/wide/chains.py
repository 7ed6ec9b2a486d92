"""Chains that move by columns: their start, their warm-up, and a posterior from them."""

from __future__ import annotations

import numpy as np

from priorwise.inference.posterior import Posterior
from priorwise.inference.sampling.density import OFFSET, RESPONSE, SIZE
from priorwise.inference.sampling.run import converge, generators_for
from priorwise.inference.wide.iteration import advance
from priorwise.inference.wide.system import Chain, arrange, new_chain
from priorwise.inference.wide.tuning import row_curvature, set_curvature, tune
from priorwise.inference.wide.whole import WholeMove
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats
from priorwise.numerics.streams import stream_of

_ROUGH_ROUNDS = 12
_SWEEPS = 2  # between draws of all coefficients at once
_CROWDED = 10  # visits, beyond which columns may be better drawn all at once
_CURVATURE_DRAWS = 16  # of each chain
_WINDOWS = ((20, 2), (25, 4), (25, 4), (50, 4))  # draws of each chain, and iterations for each


class WideChains:
    method = "collapsed moves by columns"

    def __init__(self, model: Model, generators: list[np.random.Generator]) -> None:
        self.problem, self.system = arrange(model)
        self.generators, self.streams = generators, [stream_of(g) for g in generators]
        self.thetas = np.tile(self._first_theta(), (len(generators), 1))
        self.chains = [new_chain(self.system, theta) for theta in self.thetas]
        self.whole: WholeMove | None = None
        self._expand_at(self.chains[0])
        self.plan = tune(self.problem, self.system, self.thetas)

    @property
    def cost(self) -> float:
        if self.whole:
            return WholeMove.cost(self.system) + _SWEEPS * self._sweep_cost()
        return self._sweep_cost()

    def advance(self, out: Floats, thin: int) -> None:
        for chain, generator, stream, into in zip(
            self.chains, self.generators, self.streams, out, strict=True
        ):
            if self.whole is None:
                advance(self.system, self.plan, chain, thin, stream, into)
                continue
            for iteration in range(len(into) * thin):
                row = into[iteration // thin, None]
                advance(self.system, self.plan, chain, _SWEEPS, stream, row)
                self.whole.update(chain, generator, stream)
                row[:] = chain.theta

    def warm_up(self) -> None:
        self.approach(_ROUGH_ROUNDS)
        for draws, thin in _WINDOWS:
            self.adapt(self.run(draws, 1 if self.whole else thin))

    def approach(self, rounds: int) -> None:
        """Near the posterior by untested moves, which never stick: a noisy Newton's method."""
        for _ in range(rounds):
            rough = self.plan._replace(normal=True)
            for chain, stream in zip(self.chains, self.streams, strict=True):
                self._expand_at(chain)
                advance(self.system, rough, chain, 1, stream, chain.theta[None].copy())
            self.plan = tune(self.problem, self.system, self.thetas)

    def run(self, draws: int, thin: int) -> Floats:
        record = np.empty((len(self.chains), draws, self.thetas.shape[1]))
        self.advance(record, thin)
        return record

    def adapt(self, record: Floats) -> None:
        """Tune the moves on draws (chains, draws, len(θ))."""
        problem, system, rows = self.problem, self.system, len(self.system.curvature)
        thetas = record.reshape(-1, record.shape[2])
        if problem.model.triangle is None:
            some = record[:, :: -(-record.shape[1] // _CURVATURE_DRAWS)]
            offsets = np.array([chain.offset[:rows] for chain in self.chains])[:, None]
            eta = some[..., : problem.width] @ system.columns[:, :rows] + offsets
            some = some.reshape(-1, some.shape[2])
            curvature = row_curvature(problem, system, eta.reshape(-1, rows), some)
            set_curvature(problem, system, curvature, some)
        self.plan = tune(problem, system, thetas)
        if self.whole:
            self.whole.adapt()
        elif self.plan.normal:
            # A column that moves alone needs about this many visits to cross its posterior.
            freedom = thetas[:, : problem.width].var(axis=0) * system.priors["information"]
            visits = np.quantile(freedom, 0.9)
            if visits > _CROWDED and 2 * visits * self.cost > WholeMove.cost(system):
                self.whole = WholeMove(problem, system)

    def _sweep_cost(self) -> float:
        (width, length), plan = self.system.columns.shape, self.plan
        visit = 80 + (0.3 if plan.normal else 5) * length
        members = min(width, 20 + self.system.priors["presence"].sum())
        joint = members * (300 + visit + 0.3 * members * (length + 2 * members))
        visits = 0.4 * (len(plan.order) + len(plan.swaps)) + 4 * len(plan.trades)
        visits += 8 * len(self.system.shifts)
        return float(
            visits * visit + plan.joint_rate * joint + 20 * (width + len(self.system.shifted))
        )

    def _expand_at(self, chain: Chain) -> None:
        """Take the curvature here, but no less than where each row fits, so no step overshoots."""
        problem, system, rows = self.problem, self.system, len(self.system.curvature)
        if problem.model.triangle is None:
            eta = chain.theta[: problem.width] @ system.columns[:, :rows] + chain.offset[:rows]
            both, theta = np.vstack([eta, self._fitting_eta()]), chain.theta[None]
            curvature = row_curvature(problem, system, both, theta.repeat(2, 0)).max(axis=0)
            set_curvature(problem, system, curvature[None], theta)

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
