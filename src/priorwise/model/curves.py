"""A model's columns and beliefs at given values of its curves' parameters.

`values` are those of all its hyperparameters, along the last axis.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from priorwise.data.curved import CurveRows, added_up
from priorwise.data.rows import Rows
from priorwise.data.triangle import reduce_rows
from priorwise.model.model import Model, Predictor, Site
from priorwise.numerics.arrays import Floats, Integers

Stocks = Mapping[str, Floats]  # by term, (draws, ends, curves): what new rows may resume from

# A column's sd counts this much of its mean, and then a trace, so that it is never zero.
OF_MEAN, LEAST_VARIANCE = 1e-6, 1e-300
_CELLS = 2**20  # draws × rows at a time


class CurvedCoefficient(NamedTuple):
    """One whose column follows a learned curve."""

    formula: int
    column: int  # in that formula
    at: int  # among the model's coefficients


def curved_coefficients(
    rows: Rows | None, predictors: Sequence[Predictor]
) -> Iterator[CurvedCoefficient]:
    for number, own in enumerate((rows, *rows.further) if rows else ()):
        for column in own.curved.places if own.curved else ():
            yield CurvedCoefficient(number, column, int(predictors[number].columns[column]))


def curved_places(model: Model) -> Integers:
    """Theirs among the model's coefficients."""
    found = curved_coefficients(model.rows, model.predictors) if model.curves else ()
    return np.array([each.at for each in found], np.int64)


def curved_formulas(model: Model) -> Iterator[CurveRows]:
    """Each formula's curved columns, numbered as coefficients."""
    assert model.rows is not None
    for predictor, rows in zip(model.predictors, (model.rows, *model.rows.further), strict=True):
        if rows.curved:
            yield rows.curved.moved(predictor.columns)


def per_sd(model: Model, site: Site) -> int | None:
    """The coefficient, if this is the default on a curved one, times its column's sd.

    That is a prior on the coefficient given the curve, so its density has the sd as a factor. The
    site's weight is the sd at the reference values.
    """
    if not (site.default and model.curves and site.key in model.names):
        return None
    return at if (at := model.names.index(site.key)) in curved_places(model) else None


def sd_shares(rows: Rows) -> Floats:
    """What each row counts in the sd of a curved column."""
    weights = own if (own := rows.frequency * rows.size).any() else np.ones(len(own))
    return weights / weights.sum()


def column_sd(entries: Floats, shares: Floats) -> Floats:
    mean = entries @ shares
    variance = np.square(entries - mean[..., None]) @ shares
    return np.sqrt(variance + np.square(OF_MEAN * mean) + LEAST_VARIANCE)


def sd_ratio(model: Model, at: int, values: Floats) -> Floats:
    """A curved coefficient's column's sd at these values, over that at the reference."""
    assert model.rows is not None
    (own,) = (
        replace(curved, columns=(each,))
        for curved in curved_formulas(model)
        for each in curved.columns
        if each.column == at
    )
    shares = sd_shares(model.rows)
    flat = np.vstack([values.reshape(-1, values.shape[-1]), reference_values(model)])
    parts = np.array_split(flat, min(len(flat), 1 + len(flat) * len(shares) // _CELLS))
    sds = np.concatenate([column_sd(next(curved_columns(model, own, p))[1], shares) for p in parts])
    return np.reshape(sds[:-1] / sds[-1], values.shape[:-1])


def curve_scales(model: Model) -> list[int]:
    """The places of the curves' parameters among the hyperparameters."""
    return sorted({at for term in model.curves for at in term.scales if at >= 0})


def reference_values(model: Model) -> Floats:
    """Those at which the matrix and the sites' weights are held. The others are NaN."""
    values = np.full(len(model.hyperparameters), np.nan)
    for term in model.curves:
        for at, value in zip(term.scales, term.chain.reference, strict=True):
            if at >= 0:
                values[at] = value
    return values


def curved_columns(
    model: Model, curved: CurveRows, values: Floats, stocks: Stocks | None = None
) -> Iterator[tuple[int, Floats]]:
    """Each one's place, and its entries (..., rows)."""
    flat, shapes = values.reshape(-1, values.shape[-1]), {}
    for number in {number for each in curved.columns for number in each.inputs}:
        given = curved.inputs[number]
        term = model.curves[given.term]
        own = stocks.get(term.chain.label) if stocks else None
        shape = term.chain.apply(given, term.parameters(flat), own)
        shapes[number] = shape.reshape(*values.shape[:-1], len(given.point))
    for each in curved.columns:
        yield each.column, reduce(np.multiply, (shapes[at] for at in each.inputs), each.multiplier)


def curved_part(
    model: Model, curved: CurveRows, coefficients: Floats, values: Floats,
    stocks: Stocks | None = None,
) -> Floats:  # fmt: skip
    """(..., rows): what these columns add to their predictor, whose coefficients these are."""
    columns = curved_columns(model, curved, values, stocks)
    return reduce(np.add, (coefficients[..., at, None] * entries for at, entries in columns))


def summed_weights(model: Model, curved: CurveRows, values: Floats) -> Floats:
    """(..., coefficients): the weights that are the sums of these columns."""
    weights = np.zeros((*values.shape[:-1], len(model.names)))
    for column, entries in curved_columns(model, curved, values):
        weights[..., column] += entries.sum(axis=-1)
    return weights


def fixed_weights(model: Model, site: Site) -> Floats:
    """The part of a site's weights that no curve changes."""
    if site.curved is None:
        return site.weights
    curved = summed_weights(model, site.curved, reference_values(model))
    fixed = site.weights - curved
    return np.where(np.abs(fixed) > 1e-9 * np.abs(curved), fixed, 0.0)


def follows_curve(model: Model, site: Site) -> bool:
    return site.curved is not None or per_sd(model, site) is not None


def weights_of(model: Model, site: Site, values: Floats) -> Floats:
    """A site's weights (..., coefficients), or its one set of them if they follow no curve."""
    if (at := per_sd(model, site)) is not None:
        return sd_ratio(model, at, values)[..., None] * site.weights
    if site.curved is None:
        return site.weights
    return fixed_weights(model, site) + summed_weights(model, site.curved, values)


def key_values(model: Model, site: Site, coefficients: Floats, values: Floats) -> Floats:
    """weights @ β, without the site's offset, for draws of both."""
    if not follows_curve(model, site):
        used = np.flatnonzero(site.weights)
        return coefficients[..., used] @ site.weights[used]
    return np.sum(coefficients * weights_of(model, site, values), axis=-1)


def matrix_at(model: Model, rows: Rows, values: Floats) -> Floats:
    """One formula's matrix, at one set of values."""
    if rows.curved is None:
        return rows.matrix
    matrix = rows.matrix.copy(order="F")
    for column, entries in curved_columns(model, rows.curved, values):
        matrix[:, column] = entries
    return matrix


def rows_with(model: Model, rows: Rows, values: Floats, ordinary: bool = True) -> Rows:
    """With every formula's columns at one set of values. `ordinary` rows then follow no curve."""
    if not model.curves:
        return rows
    further = tuple(rows_with(model, each, values, ordinary) for each in rows.further)
    curved = None if ordinary else rows.curved
    return replace(rows, matrix=matrix_at(model, rows, values), further=further, curved=curved)


def at_values(model: Model, values: Floats) -> Model:
    """The ordinary model in which the curves' parameters are known to have these values."""
    if not model.curves:
        return model
    own = ~np.isnan(reference_values(model))
    rows = model.rows and rows_with(model, model.rows, values)
    return replace(
        model,
        rows=rows,
        triangle=reduce_rows(rows) if model.triangle and rows else None,
        hyperparameters=tuple(
            replace(each, prior=float(value)) if known else each
            for each, value, known in zip(model.hyperparameters, values, own, strict=True)
        ),
        sites=tuple(
            replace(site, weights=weights_of(model, site, values), curved=None)
            for site in model.sites
        ),
        curves=(),
    )


def curved_scale(model: Model) -> tuple[int, CurveRows] | None:
    """If the family's scale has a formula with a learned curve: its number, and those columns."""
    rows, name = model.own_rows, model.family.scale_name
    if not (model.curves and rows and name in model.family.further):
        return None
    number = 1 + model.family.further.index(name)
    return (number, curved) if (curved := rows.further[number - 1].curved) else None


def with_derived_scale(model: Model, coefficients: Floats, values: Floats) -> Floats:
    """Draws of the hyperparameters, in which such a scale's geometric mean follows each curve."""
    own, rows = model.hyperparameters[0], model.own_rows
    if (found := curved_scale(model)) is None or rows is None or own.weights is None:
        return values
    (number, curved), share = found, rows.frequency / rows.frequency.sum()
    means = added_up([(1.0, curved.summed(each, share)) for each in curved.columns])
    means = means.moved(model.predictors[number].columns)
    moved = summed_weights(model, means, values)
    moved[..., means.places] -= own.weights[means.places]
    assert isinstance(own.prior, float)
    scale = own.prior * np.exp(np.sum(coefficients * (own.weights + moved), axis=-1))
    return np.concatenate([scale[..., None], values[..., 1:]], axis=-1)
