"""Newton's method for hyperparameters that are tied together, as a covariance matrix's are.

One at a time they would creep along their ridges. The step comes from the gradient at the
conditional mode of γ, with the Hessian by its differences, and is accepted on the score.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from priorwise.inference.target.density import Target, evaluate
from priorwise.numerics.arrays import Floats, Integers

if TYPE_CHECKING:
    from priorwise.inference.modes.ascent import Peaks

_PROBE = 1e-5  # for finite differences
_FLATTEST = 0.25  # the curvature that any direction is taken to have
_LONGEST = 1.5  # step in any one hyperparameter
_SHARES = (1.0, 0.3, 0.1)  # of a step, tried in turn
_GAIN = 0.05  # nats, below which a step is not worth taking

# Climbs again by the other coordinates, from θ and components, for these rows and so many rounds.
Climb = Callable[[Floats, Integers, Integers, int], "Peaks"]


def ascend_jointly(target: Target, peaks: Peaks, climb: Climb, rounds: int) -> None:
    """Alternate Newton steps with the other coordinates' ascent, in place."""
    joint, rows = target.joint, np.arange(len(peaks.score))
    curvature = np.zeros((len(rows), joint.stop - joint.start))
    for _ in range(rounds):
        gradient, root = _derivatives(target, peaks.theta[rows], peaks.component[rows])
        curvature[rows] = np.linalg.diagonal(root) ** 2
        white = np.linalg.solve(root, gradient[..., None])
        step = np.linalg.solve(root.mT, white)[..., 0]
        step /= np.fmax(np.abs(step).max(axis=1, keepdims=True) / _LONGEST, 1)
        waiting, moved = np.sum(white**2, axis=(1, 2)) > 2 * _GAIN, np.zeros(len(rows), bool)
        for share in _SHARES:
            if not len(own := rows[waiting]):
                break
            trial = peaks.theta[own]
            trial[:, joint] += share * step[waiting]
            better = climb(trial, peaks.component[own], own, 0).score > peaks.score[own] + _GAIN
            peaks.theta[own[better]], moved[waiting] = trial[better], better
            waiting &= ~moved
        if not len(rows := rows[moved]):
            break
        again = climb(peaks.theta[rows], peaks.component[rows], rows, rounds)
        for field, values in zip(peaks, again, strict=True):
            field[rows] = values
    peaks.curvature[:, -curvature.shape[1] :] = curvature


def joint_basis(target: Target, theta: Floats, component: Integers) -> Floats:
    """An upper triangular root of their covariance, given all else."""
    return np.triu(np.linalg.inv(_derivatives(target, theta[None], component[None])[1][0].T))


def _derivatives(target: Target, thetas: Floats, components: Integers) -> tuple[Floats, Floats]:
    """The gradient, and the Cholesky factor of minus the Hessian, once that is made positive."""
    joint = target.joint
    steps = _PROBE * np.eye(thetas.shape[1])[joint]
    found = np.array([
        evaluate(target, np.vstack([theta, theta + steps]), component)[1][:, joint]
        for theta, component in zip(thetas, components, strict=True)
    ])  # fmt: skip
    found[~np.isfinite(found).all(axis=(1, 2))] = 0
    hessian = (found[:, :1] - found[:, 1:]) / _PROBE
    values, vectors = np.linalg.eigh((hessian + hessian.mT) / 2)
    root = np.sqrt(np.fmax(np.abs(values), _FLATTEST))[..., None] * vectors.mT
    return found[:, 0], np.transpose(np.linalg.qr(root, "r"), (0, 2, 1))
