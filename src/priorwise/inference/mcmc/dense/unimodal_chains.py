"""Split HMC (Shahbaba et al. 2014) for one mode, with a dense mass matrix learned in warm-up.

The covariance is the geometric mean of the draws' and the inverse of their gradients'. That is
exact for a normal target from however few draws (Seyboldt, Carlson and Carpenter's nutpie).
"""

from __future__ import annotations

import numpy as np

from priorwise.inference.mcmc.dense.split_hmc import Integrator, adapt_steps, set_force, trajectory
from priorwise.inference.mcmc.updates import TargetChains
from priorwise.inference.target.conditional_normal import GRADIENT, POSITION, STATE_ROWS, THETA
from priorwise.inference.target.density import Target, evaluate, log_density
from priorwise.inference.target.problem import Problem
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import kernel
from priorwise.numerics.streams import Stream, acceptance, uniform

_DOUBT = 10.0  # the draws that the present mass matrix is worth
_STEEP = 2.0  # nats of fall on both sides within one sd, where a normal law has a half
_MOST_HALVINGS = 20


@kernel
def _advance(
    target: Target, component: Integers, integrator: Integrator, thin: int, stream: Stream,
    states: Floats, out: Floats,
) -> float:  # fmt: skip
    """Fill `out` (draws, rows, len(θ)) with the state's first rows. Returns the share accepted."""
    state, trial = states[0], states[1]
    value = log_density(target, state[THETA], component, state[GRADIENT])
    set_force(target, integrator, state)
    accepted = 0.0
    for iteration in range(len(out) * thin):
        proposed, lost = trajectory(target, component, integrator, stream, states)
        chance = acceptance(proposed - value + lost)
        accepted += chance
        if uniform(stream) < chance:
            value = proposed
            for row in range(len(state) - 1):
                for i in range(state.shape[1]):
                    state[row, i] = trial[row, i]
        if (iteration + 1) % thin == 0:
            for row in range(out.shape[1]):
                for i in range(state.shape[1]):
                    out[iteration // thin, row, i] = state[row, i]
    return accepted / (len(out) * thin)


class UnimodalChains(TargetChains):
    """`basis` is a square root of a first guess at the covariance of θ's unknown entries.

    A smaller one is that of the last few of them, and only those move.
    """

    method = "split Hamiltonian Monte Carlo"

    def __init__(
        self, problem: Problem, theta: Floats, basis: Floats, generators: list[np.random.Generator]
    ) -> None:
        super().__init__(problem, generators)
        self.moving = slice(problem.free - len(basis), problem.free)
        self.centre, self.basis, self.steps = theta[self.moving].copy(), basis, 2
        self.states = np.zeros((len(generators), 2, STATE_ROWS, len(theta)))  # with a proposal's
        self.states[:, 0, THETA] = theta
        self.extra_window, self.accepted, self.settled = 2 * len(basis), 1.0, 0

    @property
    def cost(self) -> float:
        return (self.steps + 0.5) * self.problem.cost

    def advance(self, out: Floats, thin: int) -> None:
        def run(batch: range, problem: Problem) -> float:
            return self.run(batch, problem.target, into[batch.start :], thin)

        into = out.reshape(*out.shape[:2], 1, -1)
        self.accepted = sum(self.in_batches(run, out.shape[1] * thin)) / len(out)

    def adapt(self, history: list[Floats]) -> bool:
        """Settled once twice running neither the mass matrix nor the steps have much to gain."""
        first, steps, moving = len(history) == 1, self.steps, self.accepted > 0.3
        if not moving and self._narrow_basis():
            return False
        thetas = np.vstack(list(history[-1][:, first * history[-1].shape[1] // 4 :]))
        change = self._fit_basis(thetas) if moving else 1.0
        if not (first and moving):  # one long step cannot leave a heavy tail
            self.steps = max(adapt_steps(steps, self.accepted), 1 + bool(self.problem.heavy.any()))
        self.settled = self.settled + 1 if change < 0.25 and self.steps <= steps else 0
        return self.settled >= 2 and self.steps == steps

    def run(self, batch: range, target: Target, out: Floats, thin: int) -> float:
        """Fill `out` (the batch, draws, rows of a state, len(θ)). Sums the shares accepted."""
        given = (
            np.zeros(len(target.sites), np.int64),
            Integrator(self.centre, self.basis, self.steps, self.moving.start, len(self.basis)),
        )
        return sum(
            _advance(target, *given, thin, self.streams[number], self.states[number], into)
            for number, into in zip(batch, out, strict=False)
        )

    def gradients(self, thetas: Floats) -> Floats:
        return evaluate(self.problem.target, thetas)[1]

    def _narrow_basis(self) -> bool:
        """Halve each direction along which the density is far steeper. True if any is.

        Tied rows on the kink of Laplace errors make an sd of order 1/n, where others give 1/√n.
        """
        theta, target = self.states[0, 0, THETA].copy(), self.problem.target
        steps = np.zeros((len(self.basis), len(theta)))
        steps[:, self.moving], top = self.basis.T, evaluate(target, theta[None])[0]
        shares, steep = np.ones(len(steps)), np.arange(len(steps))
        for _ in range(_MOST_HALVINGS):
            own = shares[steep, None] * steps[steep]
            sides = evaluate(target, theta + np.vstack([own, -own]))[0].reshape(2, -1)
            if not len(steep := steep[top - sides.max(axis=0) > _STEEP]):
                break
            shares[steep] /= 2
        self.basis = self.basis * shares
        self.states[:, 0, POSITION, self.moving] /= shares
        return bool(shares.min() < 1)

    def _fit_basis(self, thetas: Floats) -> float:
        """Returns the change, as a mean log stretch."""
        position = np.linalg.solve(self.basis, (thetas[:, self.moving] - self.centre).T).T
        gradient = self.gradients(thetas)[:, self.moving] @ self.basis
        spread, precision = (_covariance(draws.astype(float)) for draws in (position, gradient))
        lower = np.linalg.cholesky(precision)
        values, vectors = np.linalg.eigh(lower.T @ spread @ lower)
        stretch = np.linalg.solve(lower.T, vectors * values**0.25)
        shift = position.mean(axis=0) + stretch @ (gradient.mean(axis=0) @ stretch)
        self.centre = self.centre + self.basis @ shift
        self.basis = self.basis @ stretch
        positions = self.states[:, 0, POSITION, self.moving]
        positions[:] = np.linalg.solve(stretch, (positions - shift).T).T
        log_stretch = np.log(np.linalg.svd(stretch, compute_uv=False))
        return float(np.sqrt(np.mean(log_stretch**2 + shift**2)))


def _covariance(draws: Floats) -> Floats:
    centred = draws - draws.mean(axis=0)
    return (centred.T @ centred + _DOUBT * np.eye(draws.shape[1])) / (len(draws) + _DOUBT)
