"""The mean response at some rows against that at others."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.design.design import Design
from priorwise.data.opening import open_source
from priorwise.data.rows import GroupRows, Rows
from priorwise.data.selection import select, weights_in
from priorwise.data.table import as_table
from priorwise.errors import PriorwiseError
from priorwise.inference.posterior import Exact
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.results.amount import to_amount
from priorwise.results.intervals import describe_draws, describe_law, description_labels
from priorwise.results.levels import by_level, level_draws
from priorwise.results.predictor import PredictorDraws, exact_chunks
from priorwise.results.result import Result

KINDS = ("difference", "ratio")


def contrast(
    result: Result, data: Any, baseline: Any, kind: str, prob: float, average: bool
) -> pd.DataFrame:
    """A row for each pair of rows, or one row that compares the two tables' average means.

    For categories each of those becomes a row for each level, which compares its probability.
    """
    if not isinstance(kind, str) or kind not in KINDS:
        raise PriorwiseError(f'kind must be "difference" or "ratio"; it is {kind!r}.')
    labels = [*description_labels(prob), "probability_greater"]
    one, other = (result.design.encode(table) for table in (data, baseline))
    lengths = len(one.complete), len(other.complete)
    if lengths[0] != lengths[1] and 1 not in lengths:
        raise PriorwiseError(
            f"data has {lengths[0]:,} rows and baseline has {lengths[1]:,}. They are compared row "
            "by row, so give both the same number, or give one of them a single row."
        )
    complete = one.complete & other.complete
    rows, base = (_paired(side.rows, side.complete, complete) for side in (one, other))
    rows, base = _number_new_groups(result.design, (data, baseline), rows, base)
    outside = one.extrapolated | other.extrapolated
    levels = result.design.levels
    each = len(levels) or 1
    if average:
        shares = _shares(result.design, (data, baseline), complete)
        values, index = _averaged(result, rows, base, shares, kind, prob), pd.Index(["average"])
        outside = np.array([outside[complete].any()])
    else:
        values = np.full((len(complete) * each, len(labels)), np.nan)
        index = one.index if lengths[0] == len(complete) else other.index
        if complete.any():
            values[complete.repeat(each)] = _row_by_row(result, rows, base, kind, prob)
    index = by_level(index, levels) if levels else index
    return pd.DataFrame(values, index, labels).assign(extrapolated=outside.repeat(each))


def _paired(rows: Rows, own: Booleans, both: Booleans) -> Rows:
    """One side's row for each complete pair."""
    return rows.take(np.broadcast_to(np.cumsum(own) - 1, both.shape)[both])


def _shares(design: Design, tables: tuple[Any, Any], complete: Booleans) -> Floats:
    """(2, pairs): each row's share of its side's observations, by its trials and frequency.

    A table that lacks one of those columns takes its partner's.
    """
    counts, weights = np.ones((2, len(complete))), design.recipe.weights
    for name in filter(None, (weights.trials, weights.freq_weights)):
        found = [_counts(design, table, name) for table in tables]
        for side, own, other in zip(counts, found, found[::-1], strict=True):
            if (given := other if own is None else own) is not None:
                side *= given
    counts = counts[:, complete]
    counts[:, np.isnan(counts).any(axis=0)] = 0  # a missing frequency leaves its pair out
    totals = counts.sum(axis=1, keepdims=True)
    if not totals.all():
        raise PriorwiseError(
            "No pair of rows is complete and has any weight, so there is nothing to average."
        )
    return counts / totals


def _counts(design: Design, data: Any, name: str) -> Floats | None:
    """A column of trials or frequencies, with NaN for a gap; None if the table has none."""
    source = open_source(data, header=list(design.variables))
    if name not in source.columns:
        return None
    frame = source.load([name])
    table, counts = select(as_table(frame, [name]), (), [name])[0], np.full(len(frame), np.nan)
    counts[table.position] = weights_in(table, name)
    return counts


def _number_new_groups(
    design: Design, tables: tuple[Any, Any], rows: Rows, base: Rows
) -> tuple[Rows, Rows]:
    """Give a pair's unseen groups one number if they are the same group, and otherwise two."""
    if not any((group.level < 0).any() for group in (*rows.all_groups, *base.all_groups)):
        return rows, base
    names = list(design.variables)
    frames = [open_source(table, header=names).load(names) for table in tables]
    both = design.encode(pd.concat(frames, ignore_index=True)).rows
    first = np.searchsorted(both.position, rows.position)
    second = np.searchsorted(both.position, base.position + len(frames[0]))
    own, others = [], []
    for group in both.all_groups:
        level, other = group.level[first], group.level[second]
        own.append(GroupRows(np.maximum(level, -1), group.value[first]))
        new = np.where(other == level, -1, -2)
        others.append(GroupRows(np.maximum(other, 0) + new * (other < 0), group.value[second]))
    return rows.with_groups(own), base.with_groups(others)


def _closed_form(result: Result, kind: str) -> Exact | None:
    linear = kind == "difference" and result.model.family.identity_link
    return result.posterior.exact if linear and not result.model.groups else None


def _mean(result: Result, kind: str, predictor: PredictorDraws) -> Callable[[Rows, slice], Floats]:
    """The mean response, up to a factor. A ratio is of y, since one of log(y) moves with units."""
    family, design = result.model.family, result.design
    if design.levels:
        return partial(level_draws, result, predictor)
    if kind != "ratio":
        return predictor.means
    if (amount := to_amount(design, family)) is None:
        raise PriorwiseError(
            f"A ratio of means of {design.response} is not a ratio of the response itself, and "
            'only a logarithm can be undone. Use kind="difference", or fit the response as it is '
            "or under a logarithm, such as log(y) or log(y + 1)."
        )
    errors = family.error_law
    if amount is np.positive or errors is None or family.scale_name not in family.further:
        return lambda rows, part: amount(predictor.means(rows, part))
    if not errors.gaussian:
        raise PriorwiseError(
            f"With {errors.name} errors and a sigma that differs between rows, the amount in "
            f'{design.response} has no ratio of means. kind="difference" gives the logarithm of '
            "the ratio of its medians."
        )

    def with_own_sigma(rows: Rows, part: slice) -> Floats:  # which no longer cancels
        eta = predictor(rows, part)
        variance = family.row_scale(eta, predictor.scale) ** 2 / rows.size[part, None]
        return amount(family.mean(eta), variance)

    return with_own_sigma


def _row_by_row(result: Result, rows: Rows, base: Rows, kind: str, prob: float) -> Floats:
    if (exact := _closed_form(result, kind)) is not None:
        shift = rows.offset - base.offset
        parts = [
            _exact(exact, rows.matrix[part] - base.matrix[part], shift[part], prob)
            for part in exact_chunks(rows)
        ]
    else:
        mean = _mean(result, kind, predictor := PredictorDraws(result))
        parts = [
            _sampled(mean(rows, part), mean(base, part), kind, prob)
            for part in predictor.chunks(len(rows.matrix))
        ]
    return np.concatenate(parts)


def _averaged(
    result: Result, rows: Rows, base: Rows, shares: Floats, kind: str, prob: float
) -> Floats:
    if (exact := _closed_form(result, kind)) is not None:

        def difference(own: Floats, other: Floats) -> Floats:  # exactly zero for equal sides
            return shares[:1] @ (own - other) + (shares[:1] - shares[1:]) @ other

        weights, shift = difference(rows.matrix, base.matrix), difference(rows.offset, base.offset)
        return _exact(exact, weights, shift, prob)
    mean = _mean(result, kind, predictor := PredictorDraws(result))
    averages = np.zeros((2, len(result.design.levels) or 1, predictor.count))
    for part in predictor.chunks(len(rows.matrix)):
        for total, share, side in zip(averages, shares, (rows, base), strict=True):
            total += (share[part] @ mean(side, part).reshape(-1, total.size)).reshape(total.shape)
    return _sampled(averages[0], averages[1], kind, prob)


def _sampled(mean: Floats, baseline: Floats, kind: str, prob: float) -> Floats:
    greater = (mean > baseline).mean(1)
    if kind == "difference":
        return np.column_stack([describe_draws(mean - baseline, prob), greater])
    table = describe_draws(mean / np.where(baseline == 0, np.nan, baseline), prob)
    table[(baseline.min(1) <= 0) & (baseline.max(1) >= 0), :2] = np.nan  # it has no moments
    return np.column_stack([table, greater])


def _exact(exact: Exact, weights: Floats, shift: Floats, prob: float) -> Floats:
    table = np.column_stack([np.zeros((len(shift), 5)), shift > 0])
    varies = weights.any(1)
    if varies.any():
        table[varies, :5] = describe_law(exact.linear(weights[varies]), prob)
        table[varies, 5] = exact.linear(-weights[varies]).cdf(shift[varies])
    table[:, [0, 2, 3, 4]] += shift[:, None]
    return table
