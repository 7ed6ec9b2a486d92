"""Each level's probability, where the response is a category."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.rows import Rows
from priorwise.families.levels import Levelled
from priorwise.numerics.arrays import Floats, Integers
from priorwise.results.drawn_intervals import describe_means
from priorwise.results.intervals import percent, tails
from priorwise.results.predictor import PredictorDraws, as_one_new_group, distinct
from priorwise.results.result import Result
from priorwise.results.splits import crossed


def level_draws(
    result: Result, predictor: PredictorDraws, rows: Rows, part: slice | Integers
) -> Floats:
    """The probabilities (rows in the part × levels, draws)."""
    family = result.model.family
    assert isinstance(family, Levelled)
    return family.probabilities(predictor(rows, part)).reshape(-1, predictor.count)


def level_probabilities(result: Result, rows: Rows, ends: tuple[float, ...] = ()) -> Floats:
    """(rows, figures, levels): the posterior mean; and with `ends` the sd and those quantiles."""
    rows, predictor = as_one_new_group(rows), PredictorDraws(result)
    first, place = distinct(rows)

    def describe(part: slice) -> Floats:
        draws = level_draws(result, predictor, rows, first[part])
        return describe_means(draws, ends) if ends else draws.mean(1)

    found = predictor.table(describe, len(first))
    return found.reshape(len(first), len(result.design.levels), -1).mT[place]


def predict_levels(result: Result, data: Any, prob: float, intervals: bool) -> pd.DataFrame:
    """One row for each row of the data. An incomplete row's numbers are NaN."""
    encoded, ends = result.design.encode(data), tails(prob)[: 2 * intervals]
    figures = ["", *["_sd"] * intervals, *(f"_{percent(end)}" for end in ends)]
    labels = [f"probability{of}[{level}]" for of in figures for level in result.design.levels]
    cells = np.full((len(encoded.complete), len(labels)), np.nan)
    if count := len(encoded.rows.size):
        cells[encoded.complete] = level_probabilities(result, encoded.rows, ends).reshape(count, -1)
    return pd.DataFrame(cells, encoded.index, labels).assign(extrapolated=encoded.extrapolated)


def by_level(index: pd.Index, levels: tuple[str, ...]) -> pd.MultiIndex:
    """Each entry of an index, once for each level."""
    return crossed(index.to_flat_index(), levels, "level")
