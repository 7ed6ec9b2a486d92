"""For each study, a heavy-tailed mixture that covers its posterior.

A robust belief is kept, loosened or dropped, and a mixture is at one of its parts. Each combination
of those states gives a posterior with one mode, and so one component. A wider copy of the last
covers a skewed posterior's long tail. The fit affects the weights' spread, and not their target.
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
from priorwise.priors.base import Shape
from priorwise.priors.compound import parts_of
from priorwise.studies.simulation.target import Targets

MOST_STATES = 32  # m robust beliefs have 3^m up to three of them, and then 2^m
BITS = 16  # of a quasi-random coordinate, so that there are at most 2^16 points
_DF = 7  # of the Student law along each axis of a component
_WIDER, _FAR = 2.5, 1e30
_MOST_STEPS = 25


@dataclass(frozen=True, eq=False)
class Mixtures:
    """Component k of study s is centre[s, k] + root[s, k] @ u, for independent Student's u."""

    centre: Floats
    root: Floats
    inverse: Floats

    def __getitem__(self, studies: Integers | slice) -> Mixtures:
        return Mixtures(self.centre[studies], self.root[studies], self.inverse[studies])

    def draw(self, slots: Integers, points: int, generator: np.random.Generator) -> Floats:
        """Equally many points from each of a study's slots, which name components.

        They are Sobol points with a digital shift for each study, so that errors are independent.
        """
        studies, _, dimension = self.centre.shape
        shift = generator.integers(1 << BITS, size=(studies, dimension, 1))
        u = _quantiles().take(_sobol(dimension)[:, :points] ^ shift)
        u = u.reshape(studies, dimension, slots.shape[1], -1).swapaxes(1, 2)
        chosen = np.arange(studies)[:, None], slots
        theta = self.root[chosen] @ u + self.centre[chosen][..., None]
        return theta.swapaxes(1, 2).reshape(studies, dimension, points)

    def densities(self, theta: Floats) -> Floats:
        """(studies, components, points), up to a factor for each study."""
        origin = self.centre[:, :1]
        u = self.inverse @ (theta - origin[:, 0, :, None])[:, None]
        u -= self.inverse @ (self.centre - origin)[..., None]
        u *= u
        u += _DF
        log_volume = np.linalg.slogdet(self.root)[1]
        height = np.exp(log_volume.min(axis=1, keepdims=True) - log_volume)
        return height[..., None] / np.square(np.square(u.prod(axis=2)))  # the power is (_DF + 1)/2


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
    inverse = np.asarray(np.linalg.inv(root), float)
    return Mixtures(centre, root, inverse), np.asarray(settled.reshape(shape).all(axis=1))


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
    likelihoods, reach = targets.likelihoods, np.abs(step[:, -1]) * targets.learned
    if not likelihoods.family.location_scale:
        matrix = likelihoods.patterns[:, :-2]
        reach = np.maximum(reach, np.abs(step[:, : matrix.shape[1]] @ matrix.T).max(axis=1) / 2)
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
