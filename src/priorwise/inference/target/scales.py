"""Hyperparameters in a target: a first guess, and a table of all that depends on one alone."""

from __future__ import annotations

import numpy as np

from priorwise.inference.target import density
from priorwise.inference.target.density import Records
from priorwise.model.curves import reference_values
from priorwise.model.model import Model
from priorwise.model.predictors import on_link_scale
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.tables import tabulate
from priorwise.numerics.transforms import TRANSFORMS
from priorwise.priors.base import Spread

_SCALE_OCTAVES = 7  # a scale may lie a factor of exp(127) from its first guess
_AT_ZERO = -700.0  # the logit that stands for a share known to be zero


def sites_scaled_by(sites: Records, place: int) -> int:
    """How many sites have a width in proportion to the scale at this place in θ."""
    scaled = (sites["sigma"] == place) | (sites["owner"] == place)
    return int(np.sum(scaled & (sites["gain"] == 0)))


def scale_records(
    model: Model, sites: Records, place: Integers, guess: Floats, tables: list[Floats]
) -> tuple[Records, float]:
    """The learned scales, whose tables are added to `tables`, and the log density's constant."""
    constant = sum(block.log_determinant for block in model.blocks)
    constant -= sum(np.log(site.belief.scale) for site in model.sites)
    records = []
    for index, scale in enumerate(model.hyperparameters):
        owned, at = sites_scaled_by(sites, place[index]), guess[place[index]]
        if scale.learned:
            floor = np.log(scale.floor) if scale.floor else -np.inf
            at, unit = scale.prior.focus or (at, 1.0)  # type: ignore[union-attr]
            records.append((sum(map(len, tables)), at, floor, place[index], 0))
            tables.append(scale_table(model, index, at, owned, unit))
        else:
            constant += _normaliser(model, index, np.array([at]))[0]
            constant -= owned * at if scale.weights is None else 0
    return np.array(records, density.SCALE), float(constant)


def first_scales(model: Model) -> Floats:
    """Rough log scales: the residuals' for sigma, and each prior's own mode for the rest."""
    grid = np.arange(-60.0, 60.0)
    guesses = np.zeros(len(model.hyperparameters))
    reference = reference_values(model)
    for index, scale in enumerate(model.hyperparameters):
        if not isinstance(scale.prior, Spread):
            known = TRANSFORMS[scale.transform].unconstrain(scale.prior)
            guesses[index] = np.maximum(known, _AT_ZERO)
            continue
        spread = _residual_spread(model) if index == 0 else 0.0
        if spread > 0:
            guesses[index] = np.log(max(spread, 1.5 * scale.floor))
        elif np.isfinite(reference[index]):
            guesses[index] = TRANSFORMS[scale.transform].unconstrain(reference[index])
        elif scale.prior.proper:
            guesses[index] = grid[np.argmax(scale.prior.log_density(grid))]
    return guesses


def _residual_spread(model: Model) -> float:
    if model.triangle is not None:
        left, count = model.triangle.factor[:, -1], model.triangle.count
        spare = count - len(model.names)
        if spare >= 1 and len(left) > len(model.names) and left[-1]:
            return float(abs(left[-1]) / np.sqrt(spare))
        return float(np.linalg.norm(left[int(model.intercept) :]) / np.sqrt(count))
    assert model.rows is not None
    if not model.family.has_sigma:
        return 0.0
    rows = on_link_scale(model.rows, model.family)
    response, size = (part[rows.frequency > 0] for part in (rows.response - rows.offset, rows.size))
    errors = np.abs(response - model.intercept * np.median(response)) * np.sqrt(size)
    return float(np.median(errors) or errors.mean())


def _normaliser(model: Model, index: int, log_scale: Floats) -> Floats:
    """The likelihood's part that depends on this scale alone."""
    if index:
        return np.zeros_like(log_scale)
    if model.triangle is not None:
        return model.triangle.constant - model.triangle.count * log_scale
    rows = model.rows
    assert rows is not None
    return model.family.total_normaliser(rows.response, rows.size, rows.frequency, log_scale)


def scale_table(model: Model, index: int, centre: float, owned: int, unit: float = 1.0) -> Floats:
    scale = model.hyperparameters[index]

    def log_density(shift: Floats) -> Floats:
        s = centre + shift
        prior = scale.prior.log_density(s) if isinstance(scale.prior, Spread) else 0.0
        return prior + (scale.tilt - owned) * s + _normaliser(model, index, s)

    return tabulate(log_density, unit, _SCALE_OCTAVES - int(np.log2(unit)))
