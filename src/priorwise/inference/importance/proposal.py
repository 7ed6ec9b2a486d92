"""A Gaussian copula (Sklar 1959) fitted to draws, as a proposal that can be drawn and evaluated:

    (T_1(x_1), ..., T_d(x_d)) ~ N(mean, R'R),   for monotone, piecewise linear maps T.

The x are the prior's axes. Spikes, poles and rival modes lie along those, where the maps can make
them nearly normal.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg, special

from priorwise.inference.importance.prior import Axes
from priorwise.inference.posterior import Posterior
from priorwise.model.effects import from_standard, log_volume, to_standard
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats

_SCORES = np.linspace(-2.5, 2.5, 26)  # normal scores at which a map has its knots
_FAR = 1e3  # the score to which its end pieces are continued
_NON_NORMAL = 0.25  # sds by which a quantile may miss a normal's before its axis is mapped


class Coordinates:
    """The prior's axes, the group effects and the unconstrained scales, side by side.

    With `non_centred`, whatever a learned scale multiplies is divided by it, which undoes funnels.
    """

    def __init__(self, model: Model, axes: Axes, non_centred: bool) -> None:
        self.axes, self.sizes = axes, [len(model.names), *(len(g.levels) for g in model.groups)]
        self.model, self.learned = model, [scale.learned for scale in model.hyperparameters]
        self.owner, self.non_centred = axes.owner * non_centred, non_centred

    def forward(self, draws: Posterior) -> Floats:
        model, scales, effects = self.model, draws.hyperparameters, draws.effects
        first = draws.coefficients @ self.axes.weights.T - self.axes.origin
        first /= self._stretch(scales)
        others = to_standard(model, scales, effects) if self.non_centred else effects
        return np.hstack([first, *others, model.unconstrain(scales)[:, self.learned]])

    def backward(self, points: Floats) -> Posterior:
        first, *effects, own = np.split(points, np.cumsum(self.sizes), axis=1)
        free = np.zeros((len(points), len(self.learned)))
        free[:, self.learned] = own.clip(-200, 200)
        known = [np.nan if s.learned else s.prior for s in self.model.hyperparameters]
        scales = np.where(self.learned, self.model.constrain(free), np.array(known))
        first = first * self._stretch(scales)
        effects = from_standard(self.model, scales, effects) if self.non_centred else effects
        coefficients = np.linalg.solve(self.axes.weights, (first + self.axes.origin).T).T
        if (sigma := self.model.hyperparameters[0]).weights is not None:
            scales[:, 0] = sigma.derive(coefficients.astype(float))
        return Posterior(coefficients.astype(float), scales, "proposal", tuple(effects))

    def log_jacobian(self, draws: Posterior) -> Floats:
        """What turns a density of these coordinates into one of the model's parameters."""
        volume = np.linalg.slogdet(self.axes.weights)[1]
        volume -= log_volume(self.model, draws.hyperparameters) if self.non_centred else 0
        return volume - np.log(self._stretch(draws.hyperparameters)).sum(axis=1)

    def _stretch(self, scales: Floats) -> Floats:
        return np.where(self.owner > 0, scales[:, self.owner], 1.0)


class Proposal:
    """Fitted to draws. With `transform`, coordinates that are far from normal are mapped first."""

    def __init__(self, coordinates: Coordinates, draws: Posterior, transform: bool) -> None:
        self.coordinates, points = coordinates, coordinates.forward(draws)
        quantiles = np.quantile(points, special.ndtr(_SCORES), axis=0).T
        misses = (quantiles - points.mean(axis=0)[:, None]) / points.std(axis=0)[:, None] - _SCORES
        skewed = np.abs(misses).max(axis=1) > _NON_NORMAL
        mapped = transform & skewed & (np.diff(quantiles) > 0).all(axis=1)
        self.scores = np.concatenate([[-_FAR], _SCORES, [_FAR]])
        self.knots = {int(at): _continued(quantiles[at]) for at in np.flatnonzero(mapped)}
        scores = self._normal_scores(points)[0]
        self.mean = scores.mean(axis=0)
        root = np.linalg.qr(scores - self.mean, "r") / np.sqrt(len(scores) - 1)
        self.root = root * np.sign(np.diag(root))[:, None]

    def draw(self, count: int, generator: np.random.Generator) -> Posterior:
        points = self.mean + generator.standard_normal((count, len(self.mean))) @ self.root
        for at, knots in self.knots.items():
            points[:, at] = np.interp(points[:, at], self.scores, knots)
        return self.coordinates.backward(points)

    def log_density(self, draws: Posterior) -> Floats:
        scores, log_slope = self._normal_scores(self.coordinates.forward(draws))
        z = linalg.solve_triangular(self.root, (scores - self.mean).T, "T", check_finite=False)
        normal = -0.5 * np.sum(z**2 + np.log(2 * np.pi), axis=0) - np.log(np.diag(self.root)).sum()
        return normal + log_slope + self.coordinates.log_jacobian(draws)

    def _normal_scores(self, points: Floats) -> tuple[Floats, Floats]:
        scores, log_slope = points.copy(), np.zeros(len(points))
        for at, knots in self.knots.items():
            scores[:, at] = np.interp(points[:, at], knots, self.scores)
            piece = np.searchsorted(knots[1:-1], points[:, at])
            log_slope += np.log(np.diff(self.scores) / np.diff(knots))[piece]
        return scores, log_slope


def _continued(knots: Floats) -> Floats:
    reach = (_FAR - _SCORES[-1]) / (_SCORES[2] - _SCORES[0])
    ends = knots[[0, -1]] + reach * (knots[[0, -1]] - knots[[2, -3]])
    return np.concatenate([ends[:1], knots, ends[1:]])
