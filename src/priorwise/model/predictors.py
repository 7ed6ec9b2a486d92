"""The linear predictors of a model's rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.model.curves import Stocks, curved_part
from priorwise.model.model import Model
from priorwise.model.streamed import on_sample
from priorwise.numerics.arrays import Booleans, Floats, Integers


def add_up(
    rows: Rows, coefficients: Floats, effects: Iterable[Floats] = (), out: Floats | None = None
) -> Floats:
    """One formula's eta (..., rows). Without `effects`, they count as zero."""
    total = np.matmul(coefficients, rows.matrix.T, out=out)
    if rows.offset.any():
        total += rows.offset
    for members, effect in zip(rows.groups, effects, strict=False):
        total += members.value * effect[..., members.level]
    return total


def linear_predictors(
    model: Model, rows: Rows, coefficients: Floats, effects: Sequence[Floats] = (),
    out: Floats | None = None, *, values: Floats | None = None, stocks: Stocks | None = None,
) -> Floats:  # fmt: skip
    """eta (..., predictors, rows), for coefficients (..., all) and each term's (..., levels).

    Curves follow the `values` (..., all) of the hyperparameters. Without those they stay as the
    matrix holds them, which is right only for a first guess.
    """
    count = 1 + len(rows.further)
    shape = (*coefficients.shape[:-1], count + len(model.ancillary), len(rows.offset))
    eta, terms = np.empty(shape) if out is None else out, iter(effects)
    for number, own in enumerate((rows, *rows.further)):
        beta = coefficients if model.single else coefficients[..., model.predictor_of == number]
        if own.curved is None or values is None:
            add_up(own, beta, terms, eta[..., number, :])
            continue
        add_up(own, beta * is_plain(own), terms, eta[..., number, :])
        eta[..., number, :] += curved_part(model, own.curved, beta, values, stocks)
    eta[..., count:, :] = coefficients[..., list(model.ancillary), None]
    return eta


def is_plain(rows: Rows) -> Booleans:
    """Which of one formula's columns follow no curve."""
    return ~np.isin(np.arange(rows.matrix.shape[1]), rows.curved.places if rows.curved else ())


def linear_predictor(
    model: Model, rows: Rows, coefficients: Floats, effects: Sequence[Floats] = (), *,
    values: Floats | None = None, stocks: Stocks | None = None,
) -> Floats:  # fmt: skip
    """The same as a family takes it: with no axis for the predictors if there is only one."""
    eta = linear_predictors(model, rows, coefficients, effects, values=values, stocks=stocks)
    return eta[..., 0, :] if model.single else with_strata(eta, rows)


def with_strata(eta: Floats, rows: Rows) -> Floats:
    """eta (..., predictors, rows), and then a line of the rows' strata, if they have any."""
    if not rows.censored or rows.response.shape[1] < 4:
        return eta
    return np.append(eta, np.broadcast_to(rows.response[:, 3], eta[..., :1, :].shape), axis=-2)


def whole_matrix(model: Model, rows: Rows) -> Floats:
    """Every predictor's columns side by side, in the order of the coefficients."""
    if model.single:
        return rows.matrix
    matrix = np.ones((len(rows.offset), len(model.names)))
    for predictor, own in zip(model.predictors, (rows, *rows.further), strict=True):
        matrix[:, predictor.columns] = own.matrix
    return matrix


def information_roots(rows: Rows, information: Floats) -> Floats:
    """For each row, U with U'U = its frequency × information. Both are (K, K, rows)."""
    if len(information) == 1:
        return np.sqrt(rows.frequency * information)
    steady = information * (1 + 1e-10 * np.eye(len(information)))[..., None]
    return np.sqrt(rows.frequency) * np.linalg.cholesky(steady.T + 1e-300 * np.eye(len(steady))).T


def weighted_columns(model: Model, rows: Rows, roots: Floats) -> Floats:
    """A root of the information on the coefficients, with K entries for each row."""
    matrix = whole_matrix(model, rows)
    return np.vstack([matrix * root[model.predictor_of].T for root in roots])


def offsets(rows: Rows) -> Floats:
    """(predictors, rows)."""
    return np.array([own.offset for own in (rows, *rows.further)])


def on_link_scale(rows: Rows, family: Family) -> Rows:
    """The rows with the main predictor that fits each best as its response, and no frequency for
    those that say nothing of it.
    """
    if family.identity_link and not rows.censored:
        return rows
    silent = np.isnan(family.sides(0, rows.response, rows.size).rising)
    response = np.atleast_2d(family.start(rows.response, rows.size))[0]
    return replace(rows, response=response, frequency=rows.frequency * ~silent)


def with_offsets(rows: Rows, values: Floats) -> Rows:
    """The same rows with other offsets."""
    further = (replace(own, offset=new) for own, new in zip(rows.further, values[1:], strict=True))
    return replace(rows, offset=values[0], further=tuple(further))


def predictor_of_terms(rows: Rows) -> list[int]:
    """The number of each group term's predictor."""
    return [number for number, own in enumerate((rows, *rows.further)) for _ in own.groups]


class Centres(NamedTuple):
    """What is taken from each column, and the coefficients that make up for it."""

    shift: Floats
    levels: Integers  # intercepts, or ancillary coefficients
    gains: Floats  # (levels, columns): each gains this @ β

    def centre(self, coefficients: Floats) -> Floats:
        """Turn coefficients into those of the centred columns, in place."""
        coefficients[..., self.levels] += coefficients @ self.gains.T
        return coefficients

    def uncentre(self, coefficients: Floats) -> Floats:
        """The inverse of `centre`."""
        coefficients[..., self.levels] -= coefficients @ self.gains.T
        return coefficients

    def on_centred(self, weights: Floats) -> Floats:
        """The weights on the centred columns' coefficients that give the same combinations."""
        return weights - weights[..., self.levels] @ self.gains


def column_centres(
    model: Model, fixed: Iterable[int] = (), kept: Integers | slice = slice(0)
) -> Centres:
    """The means of the columns not `kept`, wherever levels not `fixed` are free to take them up."""
    fixed = {*fixed, *(bound.column for bound in model.bounds)}
    shift, gains = np.zeros(len(model.names)), dict[int, Floats]()
    for number, predictor in enumerate(model.predictors):
        levels, gain = predictor.columns[: int(predictor.intercept)].tolist(), 1.0
        if not (number or levels) and model.family.ancillary_shift:
            levels, gain = list(model.ancillary), -model.family.ancillary_shift
        if levels and fixed.isdisjoint(levels):
            centre = np.zeros(len(model.names))
            centre[predictor.columns] = _means(model, number)
            centre[levels] = centre[kept] = 0
            shift += centre
            gains |= dict.fromkeys(levels, gain * centre)
    table = np.reshape([*gains.values()], (len(gains), len(shift)))
    return Centres(shift, np.array([*gains], np.int64), table)


def _means(model: Model, number: int) -> Floats:
    if model.triangle is not None:
        return model.triangle.factor[0, :-1] / model.triangle.factor[0, 0]
    rows = on_sample(model).rows
    assert rows is not None
    rows = (rows, *rows.further)[number]
    return rows.frequency @ rows.matrix / rows.frequency.sum()
