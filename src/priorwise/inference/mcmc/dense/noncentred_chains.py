"""Split HMC on `target.noncentred`, for repeated visits whose mean is far off."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from priorwise.inference import thresholds
from priorwise.inference.driver import warm_up
from priorwise.inference.mcmc.dense.unimodal_chains import UnimodalChains
from priorwise.inference.modes.search import RELEVANT, Modes
from priorwise.inference.posterior import Parameters
from priorwise.inference.target.conditional_normal import THETA
from priorwise.inference.target.noncentred import NonCentred, ResidualProducts
from priorwise.inference.target.whitened import Whitened
from priorwise.numerics.arrays import Floats
from priorwise.numerics.slices import slices
from priorwise.structures.unstructured import Unstructured

_ANGLES = 1.85, 2.15  # of a trajectory: a little over a quarter turn
_LOG_STEPS = 1.0, 3.5  # of a random walk, to base ten, in sds given the covariance
_WINDOWS = 5  # of warm-up, after which more cost more than they gain
_GLUE = 6e4  # nanoseconds of NumPy, for each chain's gradient
_PROBE = 1e-4  # sds, for finite differences
_AT_ONCE = 256  # draws, whose derivatives of S are held together

# The points, their log densities and gradients, and the kinetic energy that was lost.
Proposal = tuple[Floats, Floats, Floats, Floats]


class NonCentredChains(UnimodalChains):
    """Their draws are points of the target. All chains step together, since it is NumPy's."""

    method = f"{UnimodalChains.method} on a non-centred covariance"

    def __init__(
        self, target: NonCentred, modes: Floats, basis: Floats,
        generators: list[np.random.Generator],
    ) -> None:  # fmt: skip
        super().__init__(target.problem, modes[0], basis, generators)
        self.target, self.ridges = target, target.products.ridges()
        self.states[:, 0, THETA] = np.resize(modes, self.shape)

    @property
    def cost(self) -> float:
        return (self.steps + 1) * (self.problem.cost + _GLUE)

    def gradients(self, thetas: Floats) -> Floats:
        parts = slices(len(thetas), _AT_ONCE)
        return np.vstack([self.target.evaluate(thetas[part])[1] for part in parts])

    def adapt(self, history: list[Floats]) -> bool:
        steps = self.steps
        return super().adapt(history) or (len(history) >= _WINDOWS and self.steps <= steps)

    def advance(self, out: Floats, thin: int) -> None:
        points, accepted = self.states[:, 0, THETA], 0.0
        value, gradient = self.target.evaluate(points)
        self.inverse = np.linalg.inv(self.basis)
        for iteration in range(out.shape[1] * thin):
            for move in (self._walk, self._trajectory):
                with np.errstate(all="ignore"):
                    *trial, lost = move(points.copy(), gradient)
                    chance = np.nan_to_num(np.exp(np.minimum(trial[1] - value + lost, 0)))
                moves = np.array([each.random() for each in self.generators]) < chance
                for old, new in zip((points, value, gradient), trial, strict=True):
                    old[moves] = new[moves]
            out[:, iteration // thin], accepted = points, accepted + chance.mean()
        self.accepted = accepted / (out.shape[1] * thin)

    def _walk(self, points: Floats, _: Floats) -> Proposal:
        """Along a ridge. The prior on the sds' ratios dips wherever γ meets one visit's mean."""
        for point, generator in zip(points, self.generators, strict=True):
            length = generator.standard_normal() * 10 ** generator.uniform(*_LOG_STEPS)
            point[: self.problem.width] += (
                length * self.ridges[generator.integers(len(self.ridges))]
            )
        return points, *self.target.evaluate(points), np.zeros(len(points))

    def _trajectory(self, points: Floats, gradient: Floats) -> Proposal:
        """As `split_hmc.trajectory`, for every chain."""
        angle = np.array([[each.uniform(*_ANGLES)] for each in self.generators]) / self.steps
        momentum = np.array([each.standard_normal(len(self.basis)) for each in self.generators])
        cosine, sine, energy = np.cos(angle), np.sin(angle), np.vecdot(momentum, momentum) / 2
        position = (points[:, self.moving] - self.centre) @ self.inverse.T
        force = position + gradient[:, self.moving] @ self.basis
        for _ in range(self.steps):
            x, v = position, momentum + angle / 2 * force
            position, momentum = cosine * x + sine * v, cosine * v - sine * x
            points[:, self.moving] = self.centre + position @ self.basis.T
            value, gradient = self.target.evaluate(points)
            force = position + gradient[:, self.moving] @ self.basis
            momentum += angle / 2 * force
        return points, value, gradient, energy - np.vecdot(momentum, momentum) / 2

    def monitored(self, out: Floats) -> tuple[Sequence[str], Floats]:
        return super().monitored(self._thetas(out))

    def parameters(self, out: Floats) -> Parameters:
        return super().parameters(self._thetas(out))

    def _thetas(self, out: Floats) -> Floats:
        points = out.reshape(-1, out.shape[-1])
        parts = [self.target.to_theta(points[part]) for part in slices(len(points), _AT_ONCE)]
        return np.vstack(parts).reshape(out.shape)


def noncentred_chains(
    whitened: Whitened, modes: Modes, generators: list[np.random.Generator]
) -> NonCentredChains | None:
    """Warmed-up chains, if the covariance follows γ, and the search's peaks lie on that ridge."""
    problem, errors = modes.problem, whitened.centred.errors
    if not isinstance(errors, Unstructured) or problem.heavy.any() or problem.curved:
        return None
    learned = [at for at, each in enumerate(problem.model.hyperparameters) if each.learned]
    wide = len(errors.visits) * problem.width > thresholds.MOST_VISIT_COLUMNS
    if wide or problem.model.bounds or learned != [0, *errors.scales] or not problem.width:
        return None
    products = ResidualProducts(whitened, errors, modes.peaks.theta[0, : problem.width])
    if not len(products.ridges()):
        return None
    target = NonCentred(whitened, errors, products)
    starts = target.start_at(modes.peaks.theta[:, : problem.width])
    sds = np.append(modes.peaks.sd[0], np.full(len(learned), products.patients**-0.5))
    basis = _hessian_basis(target, starts[0], np.diag(sds))
    ends = np.array([_climb(target, start, basis) for start in starts])
    values = target.evaluate(ends)[0]
    order = np.argsort(-values)[: np.sum(values > values.max() - RELEVANT)]
    ends, values = ends[order], values[order]
    between = (target.evaluate(ends + share * (ends[0] - ends))[0] for share in (0.25, 0.5, 0.75))
    if any(np.any(each < values - thresholds.CROSSABLE) for each in between):
        return None
    basis = _hessian_basis(target, ends[0], basis)
    return warm_up(NonCentredChains(target, ends, basis, generators))


def _climb(target: NonCentred, start: Floats, basis: Floats) -> Floats:
    from scipy import optimize

    steps = np.pad(basis.T, [(0, 0), (0, len(start) - len(basis))])

    def loss(position: Floats) -> tuple[float, Floats]:
        value, gradient = target.evaluate((start + position @ steps)[None])
        return -value[0], -steps @ gradient[0]

    with np.errstate(all="ignore"):
        found = optimize.minimize(loss, np.zeros(len(basis)), jac=True, method="L-BFGS-B")
    return start + found.x @ steps


def _hessian_basis(target: NonCentred, point: Floats, rough: Floats) -> Floats:
    """A root of the inverse Hessian, once that is made positive, from a rough one."""
    steps = np.pad(rough.T, [(1, 0), (0, len(point) - len(rough))])
    gradients = target.evaluate(point + _PROBE * steps)[1] @ steps[1:].T
    hessian = (gradients[0] - gradients[1:]) / _PROBE
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    return rough @ vectors / np.sqrt(np.fmax(np.abs(values), 1e-6))
