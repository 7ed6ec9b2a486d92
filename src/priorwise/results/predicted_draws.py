"""Draws at new rows, of the mean response or of new observations. Rows are drawn jointly."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.design.design import Encoded
from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError, warn
from priorwise.families.moments import log_mean_exponential
from priorwise.numerics.arrays import Floats
from priorwise.results.amount import Logarithm
from priorwise.results.forecast import forecasts, joint_forecasts
from priorwise.results.levels import level_draws
from priorwise.results.new_groups import with_new_groups
from priorwise.results.predictor import PredictorDraws
from priorwise.results.response_scale import logarithm_to_undo, mean_amounts, no_mean
from priorwise.results.result import Result
from priorwise.results.splits import check_drawn
from priorwise.results.times import NO_MEAN

Chunks = Iterator[tuple[Any, Floats]]  # some rows, and their draws along the last axis


def predict_draws(result: Result, data: Any, kind: str, scale: str) -> Floats:
    """(draws, rows), with NaN for an incomplete row. Categories' means add an axis of levels."""
    if not isinstance(kind, str) or kind not in ("mean", "new"):
        raise PriorwiseError(
            f'kind must be "mean", or "new" for observations with their noise; it is {kind!r}.'
        )
    logarithm, encoded = logarithm_to_undo(result, scale), result.design.encode(data)
    levels = [len(result.design.levels)] if result.design.levels and kind == "mean" else []
    cure = "Take the table in parts, each with whole series, or average with contrast()."
    check_drawn(len(encoded.complete) * max([*levels, 1]), result.draw_count, cure)
    found = np.full((len(encoded.complete), *levels, result.draw_count), np.nan)
    result, rows = with_new_groups(result, encoded.rows, data)
    if len(rows.size) and kind == "mean":
        for at, draws in _means(result, rows, data, logarithm):
            if np.isinf(draws).any():
                raise PriorwiseError(no_mean(result) if logarithm else NO_MEAN)
            found[rows.position[at]] = draws.reshape(-1, *found.shape[1:])
    elif len(rows.size):
        for at, draws in _new(result, rows, data, _generator(result, encoded)):
            found[rows.position[at]] = logarithm(draws) if logarithm else draws
        errors = result.model.family.error_law
        if logarithm and errors and np.isinf(log_mean_exponential(errors, np.zeros(1))).any():
            warn(no_mean(result))
    return np.moveaxis(found, -1, 0)


def _means(result: Result, rows: Rows, data: Any, logarithm: Logarithm | None) -> Chunks:
    predictor = PredictorDraws(result)
    if rows.series:
        for at, mean, sd in forecasts(result, predictor, rows, data):
            size = rows.size[at]
            yield at, mean_amounts(result, logarithm, mean, sd, size) if logarithm else mean
        return
    for part in predictor.chunks(len(rows.size)):
        if result.design.levels:
            yield part, level_draws(result, predictor, rows, part)
        elif logarithm:
            eta = predictor(rows, part)
            yield part, mean_amounts(result, logarithm, eta, predictor.scale, rows.size[part])
        else:
            yield part, predictor.means(rows, part)


def _new(result: Result, rows: Rows, data: Any, generator: np.random.Generator) -> Chunks:
    predictor, family = PredictorDraws(result), result.model.family
    if rows.series:
        yield from joint_forecasts(result, predictor, rows, data, generator)
        return
    for part in predictor.chunks(len(rows.size)):
        eta = predictor(rows, part)
        yield part, family.sample(eta, rows.size[part, None], predictor.scale, generator)


def _generator(result: Result, encoded: Encoded) -> np.random.Generator:
    """A table repeats its noise. Another gets its own, so that the parts of one can be added."""
    rows, digest = encoded.rows, 0
    index = pd.util.hash_pandas_object(encoded.index).to_numpy()
    places = [rows.series.level, rows.series.time] if rows.series else []
    places += [group.level for group in rows.all_groups]
    for own in (rows, *rows.further):
        places += [own.matrix.T, own.offset]
    for array in (index, rows.size, *places):
        digest = zlib.crc32(np.ascontiguousarray(array).ravel().data, digest)
    return np.random.default_rng(result.stream(f"new draws {digest}"))
