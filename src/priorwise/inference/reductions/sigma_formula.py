"""A formula for sigma beside an autoregression, as hyperparameters of the errors' structure.

Its coefficients are δ = origin + level × log sigma + axes @ h. The level moves every row's log sd
alike. Under normal priors the axes can be such that log sigma and each h are independent a priori.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from priorwise.data.triangle import reduce_rows
from priorwise.errors import PriorwiseError
from priorwise.families.scale_regression import ScaleRegression
from priorwise.inference.posterior import Posterior
from priorwise.inference.reductions.columns import keep_columns
from priorwise.model.model import Hyperparameter, Model
from priorwise.numerics.arrays import Floats, distinct_rows
from priorwise.priors import Jeffreys, LogNormal, Spread
from priorwise.structures.autoregression import Autoregression
from priorwise.structures.unequal_sds import UnequalSds

_ROUNDING = 1e-9  # of a column whose root mean square is 1


def as_unequal_sds(model: Model) -> tuple[Model, Callable[[Posterior], Posterior]]:
    """The same posterior in a model of one predictor, and the way back from that."""
    rows, errors, family, (main, scale) = model.rows, model.errors, model.family, model.predictors
    assert rows is not None
    assert isinstance(errors, Autoregression)
    assert isinstance(family, ScaleRegression)
    if other := unsuited_to_series(model):
        raise PriorwiseError(
            f"Beside ar(), the formula for sigma takes no {other}. Do without that, or let a group "
            "term or cluster= allow for the dependence in place of ar()."
        )
    own, sites = rows.further[0], [s for s in model.sites if s.weights[scale.columns].any()]
    equations = [np.append(s.weights[scale.columns], s.loc) / s.belief.scale for s in sites]
    prior = np.reshape(equations, (len(sites), len(scale.columns) + 1))
    origin, level, axes = _coordinates(own.matrix, prior[:, :-1], prior[:, -1])
    offset = own.offset + own.matrix @ origin
    _check_per_sigma(model, own.matrix.mean(axis=0) @ axes)

    typical = float(offset.mean())
    sigma = _normal(typical, prior[:, :-1] @ level) if level.any() else np.exp(typical)
    names = [model.names[scale.columns[np.abs(axis).argmax()]] for axis in axes.T]
    further = map(Hyperparameter, names, (_normal(0.0, prior[:, :-1] @ axis) for axis in axes.T))
    first, kind = distinct_rows(np.column_stack([own.matrix, 0 * offset]))
    plain = keep_columns(model, main.columns)
    assert plain.rows is not None
    rows = replace(plain.rows, size=rows.size * np.exp(2 * (typical - offset)), further=())
    plain = replace(
        plain, family=family.base, rows=rows, triangle=reduce_rows(rows), further=(),
        hyperparameters=(Hyperparameter(scale.name, sigma), *model.hyperparameters[1:], *further),
        errors=UnequalSds(errors.name, errors.first, errors, own.matrix[first] @ axes, kind),
    )  # fmt: skip

    def restore(found: Posterior) -> Posterior:
        values, logs = np.split(found.hyperparameters, [len(model.hyperparameters)], axis=-1)
        delta = origin + level * (np.log(values[..., :1]) - typical) + np.log(logs) @ axes.T
        coefficients = np.concatenate([found.coefficients, delta], axis=-1)
        if model.hyperparameters[0].weights is not None:
            values[..., 0] = model.hyperparameters[0].derive(coefficients)
        return replace(found, coefficients=coefficients, hyperparameters=values.copy())

    return plain, restore


def _coordinates(matrix: Floats, root: Floats, centre: Floats) -> tuple[Floats, Floats, Floats]:
    """The origin, the level (or zeros) and the axes, for the prior root @ δ ~ N(centre, I)."""
    units = np.sqrt(np.mean(matrix**2, axis=0))
    units[units == 0] = 1
    matrix, root = matrix / units, root / units
    level = np.linalg.lstsq(matrix, np.ones(len(matrix)))[0]
    level *= (np.abs(level) > _ROUNDING) * (np.abs(matrix @ level - 1).max() < _ROUNDING)
    pull = root @ level * (np.abs(root @ level) > _ROUNDING * np.abs(root) @ np.abs(level))
    held = pull @ root if pull.any() else matrix.mean(axis=0) * level.any()
    axes = linalg.null_space(held[None]) if len(held) else np.zeros((0, 0))
    if axes.size:
        both = np.vstack([matrix, root]) @ axes / len(matrix) ** 0.5  # so h is known as a log sd is
        axes = axes @ np.linalg.inv(np.linalg.qr(both, "r"))
        axes = axes @ np.linalg.eigh((root @ axes).T @ (root @ axes))[1]
    return np.linalg.lstsq(root, centre)[0] / units, level / units, axes / units[:, None]


def _normal(mean: float, pull: Floats) -> Spread:
    """The law of a logarithm, a unit of which moves the priors' z by so much."""
    size = float(np.linalg.norm(pull))
    return LogNormal(mean, 1 / size) if size > _ROUNDING else Jeffreys()


def _check_per_sigma(model: Model, mean_loadings: Floats) -> None:
    """Such priors are in units of the rows' geometric mean sd, which must then be sigma."""
    scaled = [site.key for site in model.sites if site.belief.per_sigma]
    scaled += [block.key for block in model.blocks if block.per_sigma]
    if scaled and np.abs(mean_loadings).max(initial=0) > _ROUNDING:
        raise PriorwiseError(
            f"The prior on {scaled[0]} is in units of sigma. Beside ar(), the formula for sigma "
            "must then have an intercept with no prior. Change either prior."
        )


def unsuited_to_series(model: Model) -> str | None:
    """What its formula for sigma has that cannot stand beside an autoregression, if anything."""
    inside = model.predictor_of > 0
    own = model.rows.further[0] if model.rows else None
    sites = [site for site in model.sites if site.weights[inside].any()]
    others = {
        "group term": own and own.groups,
        "learned curve": own and own.curved,
        "smooth or joint prior": any(inside[block.columns].any() for block in model.blocks),
        "bound": any(inside[bound.column] for bound in model.bounds),
        "belief but Normal()": not all(site.belief.shape.normal for site in sites),
        "key that it shares with the main formula": any(s.weights[~inside].any() for s in sites),
        "term that picks out rows which are fitted exactly": getattr(model.family, "floor", 0),
    }
    return next((other for other, present in others.items() if present), None)
