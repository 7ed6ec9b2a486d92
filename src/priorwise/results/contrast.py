"""The mean response at some rows against that at others."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.inference.posterior import Exact
from priorwise.numerics.arrays import Floats
from priorwise.numerics.threads import on_cores
from priorwise.results.amount import to_amount
from priorwise.results.intervals import describe_law, description_labels
from priorwise.results.levels import by_level, level_draws
from priorwise.results.pairs import KINDS, Pairs, compared, pair_up
from priorwise.results.predictor import PredictorDraws, exact_chunks
from priorwise.results.result import Result
from priorwise.results.splits import Split, crossed, names_in
from priorwise.results.times import check_hazard_ratio, time_label, time_values


def contrast(
    result: Result, data: Any, baseline: Any, kind: str, prob: float, average: bool, by: Any = None
) -> pd.DataFrame:
    """A row for each pair of rows, or one row that compares the two tables' average means.

    With `by`, such a row is given for each of those columns' values.
    For categories each of those becomes a row for each level, which compares its probability.
    """
    if not isinstance(kind, str) or kind not in (*KINDS, "hazard_ratio"):
        raise PriorwiseError(f'kind must be "difference" or "ratio"; it is {kind!r}.')
    labels = [*description_labels(prob), "probability_greater"]
    pairs, family = pair_up(result, data, baseline, average, names_in(by)), result.model.family
    rows, base, complete, index = pairs.rows, pairs.base, pairs.complete, pairs.index
    if kind == "hazard_ratio":
        check_hazard_ratio(family, rows, base, pairs.split is not None)
    levels = result.design.levels
    each = len(levels) or 1
    if pairs.split is not None:
        values = _averaged(pairs, pairs.split, kind, prob)
    else:
        values = np.full((len(complete) * each, len(labels)), np.nan)
        if complete.any():
            values[complete.repeat(each)] = _row_by_row(result, rows, base, kind, prob)
    if levels:
        index = crossed(index, levels, "level") if pairs.split else by_level(index, levels)
    table = pd.DataFrame(values, index, labels).assign(extrapolated=pairs.extrapolated.repeat(each))
    return table.rename_axis(columns=time_label(family, kind))


def closed_form(result: Result, kind: str) -> Exact | None:
    """The posterior's exact law, if it gives that of this kind of comparison."""
    linear = kind == "difference" and result.model.family.identity_link
    return result.posterior.exact if linear and not result.model.groups else None


def means_to_compare(
    result: Result, kind: str, predictor: PredictorDraws
) -> Callable[[Rows, slice], Floats]:
    """The mean response, up to a factor. A ratio is of y, since one of log(y) moves with units."""
    family, design = result.model.family, result.design
    if design.levels:
        return partial(level_draws, result, predictor)
    alike = not design.recipe.weights.var_weights
    if (values := time_values(family, kind, predictor, alike)) is not None:
        return values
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
    if (exact := closed_form(result, kind)) is not None:
        shift = rows.offset - base.offset

        def exactly(part: slice) -> Floats:
            return describe_exactly(exact, rows.matrix[part] - base.matrix[part], shift[part], prob)

        return np.concatenate([*on_cores(exactly, exact_chunks(rows))])
    mean = means_to_compare(result, kind, predictor := PredictorDraws(result))
    return predictor.table(
        lambda part: compared(mean(rows, part), mean(base, part), kind, prob), len(rows.size)
    )


def _averaged(pairs: Pairs, split: Split, kind: str, prob: float) -> Floats:
    result, rows, base, shares = pairs.result, pairs.rows, pairs.base, pairs.shares
    if (exact := closed_form(result, kind)) is not None:
        own, other = (np.column_stack([side.matrix, side.offset]) for side in (rows, base))
        # In this order it is exactly zero for equal sides.
        totals = split.totals(shares[0], own - other) + split.totals(shares[0] - shares[1], other)
        return describe_exactly(exact, totals[:, :-1], totals[:, -1], prob)
    each = len(result.design.levels) or 1
    return pairs.averaged(partial(means_to_compare, result, kind), each, kind, prob)


def describe_exactly(exact: Exact, weights: Floats, shift: Floats, prob: float) -> Floats:
    """As `compared` does, for each row of weights @ β + shift."""
    table = np.column_stack([np.zeros((len(shift), 5)), shift > 0])
    varies = weights.any(1)
    if varies.any():
        table[varies, :5] = describe_law(exact.linear(weights[varies]), prob)
        table[varies, 5] = exact.linear(-weights[varies]).cdf(shift[varies])
    table[:, [0, 2, 3, 4]] += shift[:, None]
    return table
