"""Draws for rows whose errors depend on each other, given other rows of their series."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from priorwise.data.rows import GroupRows, Rows
from priorwise.model.effects import effect_roots
from priorwise.model.errors import innovations, series_of
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats, Integers
from priorwise.results.predictor import PredictorDraws
from priorwise.structures.conditioning import Conditioning, neighbours

Source = Callable[[Integers], Floats]  # draws (rows, draws) for some rows, by their numbers


def mean_and_sigma(
    predictor: PredictorDraws, rows: Rows, part: slice | Integers
) -> tuple[Floats, Floats]:
    """Of normal errors, as (rows in the part, draws); or one sigma for each draw."""
    eta = predictor(rows, part)
    return (eta[:, 0], np.exp(eta[:, 1])) if rows.further else (eta, predictor.scale)


def errors_in(predictor: PredictorDraws, rows: Rows) -> Source:
    """Their errors, each over its own sd."""

    def errors(at: Integers) -> Floats:
        mean, sigma = mean_and_sigma(predictor, rows, at)
        return (rows.response[at, None] - mean) * np.sqrt(rows.size[at, None]) / sigma

    return errors


def sds_of(predictor: PredictorDraws, rows: Rows, at: Integers) -> Floats:
    """Those sds."""
    sigma = mean_and_sigma(predictor, rows, at)[1] if rows.further else predictor.scale
    return sigma / np.sqrt(rows.size[at, None])


def given_the_rest(
    model: Model, predictor: PredictorDraws, rows: Rows, part: slice | Integers
) -> Floats:
    """(draws, rows in the part): the log density of each, given all other rows of its series."""
    assert model.errors is not None
    series, at = series_of(rows), np.arange(len(rows.size))[part]
    errors = errors_in(predictor, rows)
    known = np.hstack(neighbours(series.take(at), series, model.errors.neighbours))
    own = Conditioning.of(model.errors, predictor.values, series.time[at], known, series.time)
    z = (errors(at) - own.mean(errors)) / own.sd()
    return _log_normal(z, own.sd() * sds_of(predictor, rows, at)).T


def joint_log_likelihoods(
    model: Model, predictor: PredictorDraws, rows: Rows, member: Integers, terms: Sequence[int]
) -> Floats:
    """(sets, draws), for Gaussian rows in the order of their sets, which hold whole series.

    The effects of these `terms`, whose levels are the sets, are integrated out. With them at zero,
    that adds b'A⁻¹b / 2 - log |A| / 2, for whitened columns Z, A = I + Z'Z and b = Z' errors.
    """
    own = innovations(model, rows, predictor.values) if model.errors else None
    bare = (GroupRows(g.level, g.value * (term not in terms)) for term, g in enumerate(rows.groups))
    sources = [errors_in(predictor, replace(rows, groups=tuple(bare)))]
    sds = partial(sds_of, predictor, rows)
    for together, root in effect_roots(model, predictor.values):
        if together[0] in terms:
            values = np.transpose([rows.groups[t].value for t in together])
            sources += [_times(values, root[..., j].T, sds) for j in range(len(together))]
    shape = (member[-1] + 1, predictor.count)
    totals, products = np.zeros(shape), np.zeros((*shape, len(sources), len(sources)))
    for part in predictor.chunks(len(member)):
        at, sd = np.arange(len(member))[part], own.sd(part) if own else 1
        z = np.stack(
            [(each(at) - (own.mean(each, part) if own else 0)) / sd for each in sources], -1
        )
        numbers, starts = np.unique(member[part], return_index=True)
        logs, weight = _log_normal(z[..., 0], sd * sds(at)), rows.frequency[at]
        totals[numbers] += np.add.reduceat(weight[:, None] * logs, starts)
        if terms:
            squares = weight[:, None, None, None] * z[..., None] * z[..., None, :]
            products[numbers] += np.add.reduceat(squares, starts)
    if terms:
        lower = np.linalg.cholesky(np.eye(len(terms)) + products[..., 1:, 1:])
        along = np.linalg.solve(lower, products[..., 1:, :1])[..., 0]
        totals += np.sum(along**2 / 2 - np.log(np.linalg.diagonal(lower)), axis=-1)
    return totals


def _times(values: Floats, draws: Floats, sds: Source) -> Source:
    return lambda at: values[at] @ draws / sds(at)


def _log_normal(z: Floats, sd: Floats) -> Floats:
    return -0.5 * (z * z + np.log(2 * np.pi)) - np.log(sd)
