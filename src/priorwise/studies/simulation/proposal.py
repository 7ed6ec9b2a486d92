"""For each study, a heavy-tailed mixture that covers its posterior.

A robust belief is kept, loosened or dropped, and a mixture is at one of its parts. Each combination
of those states gives a posterior with one mode, and so one component. A wider copy of the last
covers a skewed posterior's long tail, and another a dispersion that may be near zero. The fit
affects the weights' spread, and not their target.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from priorwise.model.factors import PriorFactor
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.numerics.compiler import kernel
from priorwise.numerics.rows import plain
from priorwise.priors.base import Shape
from priorwise.priors.compound import parts_of
from priorwise.studies.simulation.target import Targets

MOST_STATES = 32  # m robust beliefs have 3^m up to three of them, and then 2^m
BITS = 16  # of a quasi-random coordinate, so that there are at most 2^16 points
_DF = 7  # of the Student law along each axis of a component
_WIDER, _FAR = 2.5, 1e30
_PLATEAU = 2.0  # in a log dispersion: how far below the mode its own component lies, and its width
_MOST_STEPS = 25


@dataclass(frozen=True, eq=False)
class Mixtures:
    """Component k of study s is centre[s, k] + root[s, k] @ u, for independent Student's u."""

    centre: Floats
    root: Floats
    inverse: Floats
    height: Floats  # of each component's density, up to a factor for each study

    def __getitem__(self, studies: Integers | slice) -> Mixtures:
        return Mixtures(*(each[studies] for each in vars(self).values()))

    def draw(self, slots: Integers, points: int, generator: np.random.Generator) -> Floats:
        """Equally many points from each of a study's slots, which name components.

        They are Sobol points with a digital shift for each study, so that errors are independent.
        """
        studies, _, dimension = self.centre.shape
        shift = generator.integers(1 << BITS, size=(studies, dimension))
        theta, u = np.empty((studies, dimension, points)), np.empty(points // slots.shape[1])
        laws = plain(self.centre), plain(self.root)
        _draw(*laws, slots, _sobol(dimension), shift, _quantiles(), u, theta)
        return theta

    def densities(self, theta: Floats) -> Floats:
        """(studies, components, points), up to a factor for each study."""
        out = np.empty((*self.height.shape, theta.shape[2]))
        laws = plain(self.centre), plain(self.inverse), plain(self.height)
        _densities(*laws, theta, np.empty(theta.shape[2]), out)
        return out


@kernel
def _draw(
    centre: Floats, root: Floats, slots: Integers, sobol: Integers, shift: Integers,
    quantiles: Floats, u: Floats, theta: Floats,
) -> None:  # fmt: skip
    for study in range(len(theta)):
        for slot in range(slots.shape[1]):
            k, start = slots[study, slot], slot * len(u)
            for j in range(theta.shape[1]):
                digits, own = sobol[j, start:], shift[study, j]
                for point in range(len(u)):
                    u[point] = quantiles[digits[point] ^ own]
                for i in range(theta.shape[1]):
                    line, gain = theta[study, i, start:], root[study, k, i, j]
                    middle = centre[study, k, i]
                    for point in range(len(u)):
                        line[point] = (line[point] if j else middle) + gain * u[point]


@kernel
def _densities(
    centre: Floats, inverse: Floats, height: Floats, theta: Floats, u: Floats, out: Floats
) -> None:
    for study in range(len(theta)):
        for k in range(height.shape[1]):
            product, top = out[study, k], height[study, k]
            for i in range(theta.shape[1]):
                for j in range(theta.shape[1]):
                    line, gain = theta[study, j], inverse[study, k, i, j]
                    middle = centre[study, k, j]
                    for point in range(len(u)):
                        u[point] = (u[point] if j else 0.0) + gain * (line[point] - middle)
                for point in range(len(u)):
                    product[point] = (product[point] if i else 1.0) * (_DF + u[point] * u[point])
            for point in range(len(u)):
                square = product[point] * product[point]
                product[point] = top / (square * square)  # the power is (_DF + 1)/2


def states_of(factors: Sequence[PriorFactor]) -> Floats:
    """Each component's precision for each part of each factor, as a share of its normal core's."""
    return np.array([np.concatenate([[], *each]) for each in itertools.product(*_options(factors))])


def count_states(factors: Sequence[PriorFactor]) -> int:
    return math.prod(map(len, _options(factors)))


def _options(factors: Sequence[PriorFactor]) -> list[list[Floats]]:
    """Each factor's states. In each, one of its parts acts alone; the widest comes last."""
    every = [parts_of(factor.shape) for factor in factors]
    robust = sum(part.shape.symmetric and not part.shape.normal for own in every for part in own)
    held = (1, 1 / 9) if robust <= 3 else (1,)

    def precisions(shape: Shape) -> tuple[float, ...]:
        if shape.normal or not shape.symmetric:
            return (1,)
        # Far out, log g(z) is about -precision z²/2. That is zero, unless the tails are normal.
        return *held, float(-2 * shape.log_density(np.array(_FAR)) / _FAR**2)

    return [
        [
            precision * np.eye(len(parts))[at]
            for at in np.argsort([part.width for part in parts])
            for precision in precisions(parts[at].shape)
        ]
        for parts in every
    ]


def fit_mixtures(
    targets: Targets, centre: Floats, root: Floats, direction: Floats
) -> tuple[Mixtures, Booleans]:
    """The mixtures, from a first guess for each study, and whether all their components settled.

    Only a component's first axis moves direction @ θ, so Sobol points stratify that quantity.
    """
    states = states_of(targets.factors)
    shape = len(targets), len(states)
    study = np.repeat(np.arange(len(targets)), len(states))
    centre, root, precision = centre[study], root[study], np.tile(states, (len(targets), 1))
    active, settled = np.arange(len(study)), np.zeros(len(study), bool)
    for _ in range(_MOST_STEPS):
        step = _step(targets[study[active]], precision[active], centre[active], root[active])
        centre[active], root[active], change = step
        settled[active] = change < 0.5
        if not len(active := active[(change >= 0.5) & np.isfinite(change)]):
            break
    root[~settled] = np.eye(len(direction))
    axis = direction @ root  # reflect it onto the first
    axis[:, 0] += np.copysign(np.linalg.norm(axis, axis=1), axis[:, 0])
    axis /= np.linalg.norm(axis, axis=1, keepdims=True)
    root -= 2 * (root @ axis[..., None]) * axis[:, None]
    root = root.reshape(*shape, *root.shape[1:])
    centre = centre.reshape(*shape, -1)
    centre, root = np.hstack([centre, centre[:, -1:]]), np.hstack([root, _WIDER * root[:, -1:]])
    if targets.plateau:
        centre, root = np.hstack([centre, centre[:, -2:-1]]), np.hstack([root, root[:, -2:-1]])
        centre[:, -1, -1] -= _PLATEAU
        root[:, -1, -1] *= _PLATEAU / np.linalg.norm(root[:, -1, -1], axis=1, keepdims=True)
    inverse, log_volume = np.asarray(np.linalg.inv(root), float), np.linalg.slogdet(root)[1]
    height = np.exp(log_volume.min(axis=1, keepdims=True) - log_volume)
    return Mixtures(centre, root, inverse, height), np.asarray(settled.reshape(shape).all(axis=1))


def _step(
    targets: Targets, precision: Floats, centre: Floats, root: Floats
) -> tuple[Floats, Floats, Floats]:
    """Newton's step, from gradients one standard deviation out, which see past kinks and skew.

    Returns the new centre and root, and the size of the change.
    """
    theta = centre[..., None] + np.concatenate([root, -root], axis=2)
    gradient = root.swapaxes(1, 2) @ targets.normal_gradient(theta, precision)
    broken = ~np.isfinite(gradient).all(axis=(1, 2))
    gradient[broken] = 0
    above, below = np.split(gradient, 2, axis=2)
    curvature, axes = np.linalg.eigh((below - above + (below - above).swapaxes(1, 2)) / 4)
    curvature = np.maximum(np.abs(curvature), 0.25)
    move = (gradient.mean(axis=2)[:, None] @ axes)[:, 0] / np.sqrt(curvature)
    root = root @ axes / np.sqrt(curvature)[:, None]
    step = (root @ move[..., None])[..., 0]
    # A step of more than 1 is not to be trusted in a log scale, nor of more than 2 behind a link.
    reach = np.maximum(np.abs(step[:, -1]) * targets.learned, targets.likelihoods.reach(step) / 2)
    change = np.maximum(np.linalg.norm(move, axis=1), np.abs(np.log(curvature)).max(axis=1))
    return centre + step / np.maximum(reach, 1)[:, None], root, np.where(broken, np.inf, change)


@functools.cache
def _quantiles() -> Floats:
    lower = special.stdtrit(_DF, (np.arange(1 << (BITS - 1)) + 0.5) / (1 << BITS))
    return np.concatenate([lower, -lower[::-1]])


@functools.lru_cache(maxsize=4)
def _sobol(dimension: int) -> Integers:
    from scipy.stats.qmc import Sobol

    points = Sobol(dimension, scramble=False).random_base2(BITS)
    return np.ascontiguousarray(points.T * (1 << BITS), np.int64)
