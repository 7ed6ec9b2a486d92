"""Average marginal effects: how the mean response moves with one variable."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.columns import Level
from priorwise.data.opening import load_columns
from priorwise.data.rows import GroupRows, Rows
from priorwise.data.selection import select
from priorwise.data.steps import Variable, check_variable
from priorwise.data.table import as_table
from priorwise.errors import PriorwiseError, warn
from priorwise.numerics.arrays import Floats
from priorwise.results.contrast import closed_form, describe_exactly, means_to_compare
from priorwise.results.extents import extents
from priorwise.results.intervals import description_labels
from priorwise.results.new_groups import with_new_groups
from priorwise.results.pairs import compared, observations_in
from priorwise.results.pointwise import fitted_rows, fitted_table, in_memory, observations
from priorwise.results.predictor import PredictorDraws
from priorwise.results.response_scale import finite_amounts, logarithm_to_undo
from priorwise.results.result import Result
from priorwise.results.sampled_rows import average_draws
from priorwise.results.splits import Split, crossed, names_in
from priorwise.results.times import time_label

Columns = Callable[[list[str]], pd.DataFrame]  # of the fitted rows, by name
_ADVICE = " Or name the rows to average over, with data=."


@dataclass(frozen=True, eq=False)
class _Population:
    """The rows that are averaged over."""

    result: Result  # which knows their groups
    variable: Variable
    rows: Rows
    split: Split
    shares: Floats

    def like(self, changed: Rows) -> Rows:
        """Changed rows, with these ones' sizes and groups."""
        pairs = zip(self.rows.all_groups, changed.all_groups, strict=True)
        groups = (GroupRows(own.level, other.value) for own, other in pairs)
        return replace(changed, size=self.rows.size).with_groups(groups)


def slopes(
    result: Result, variable: str, by: Any, elasticity: bool, data: Any, scale: str, prob: float,
    fitted_columns: Columns,
) -> pd.DataFrame:  # fmt: skip
    """A row for each part of the rows; and within it, for a factor's levels and the response's."""
    design, labels = result.design, [*description_labels(prob), "probability_greater"]
    if not design.has_formula:
        fitted_rows(result)  # which refuses
    check_variable(design, variable)
    names = names_in(by)
    own = _population(result, variable, names, data, fitted_columns)
    index = own.split.index
    if (levels := own.variable.levels()) is None:
        moved, step = own.variable.stepped(elasticity)
        values = _change(own, own.like(moved), own.rows, step, elasticity, scale, prob)
        heading = "elasticity" if elasticity else "slope"
    else:
        _check_levels(variable, levels, elasticity)
        base, ones = own.like(own.variable.at(levels[0])), np.ones(len(own.shares))
        sides = (own.like(own.variable.at(level)) for level in levels[1:])
        found = [_change(own, side, base, ones, False, scale, prob) for side in sides]
        values = np.stack([each.reshape(len(index), -1) for each in found], axis=1)
        if levels != [0, 1] or variable not in design.recipe.numeric:
            index = crossed(index, levels[1:], variable)
            index = index if names else index.droplevel(0)
        heading = f"difference from {levels[0]}"
    if time := time_label(result.model.family):
        heading += f", in mean {time}"
    index = crossed(index, design.levels, "level") if design.levels else index
    return pd.DataFrame(values.reshape(len(index), -1), index, pd.Index(labels, name=heading))


def _check_levels(variable: str, levels: list[Level], elasticity: bool) -> None:
    if elasticity:
        raise PriorwiseError(
            f"`{variable}` has levels, which cannot change by one percent. Leave elasticity out, "
            'or use contrast(kind="ratio", average=True).'
        )
    if len(levels) < 2:
        raise PriorwiseError(f"`{variable}` has one value in these rows. Use contrast().")


def _population(
    result: Result, variable: str, by: list[str], data: Any, fitted_columns: Columns
) -> _Population:
    design, recipe = result.design, result.design.recipe
    if data is None:
        result = in_memory(result, _ADVICE)
        rows, table, timeline = fitted_rows(result), fitted_table(result), design.timeline
        needed = recipe.formula.inputs(recipe.formula.predicting)
        if lost := [name for name in needed if name not in table.columns]:
            raise PriorwiseError(f"The saved fit does not hold `{lost[0]}`. Fit again.{_ADVICE}")
        counts = observations(design, rows)
        labels = fitted_columns(by) if by else pd.DataFrame()
    else:
        result, rows = with_new_groups(result, design.encode(data).rows, data)
        frame = load_columns(data, list(design.variables))
        table = as_table(frame, design.variables)
        timeline = recipe.timeline(table, is_new=True, fitted=design.timeline)
        table = select(table, (), recipe.numeric, keys=recipe.keys)[0]
        table = table[np.isin(table.position, rows.position)]
        counts = np.nan_to_num(observations_in(design, (data, data), len(frame))[0][rows.position])
        labels = load_columns(data, by).iloc[rows.position]
    if not counts.any():
        raise PriorwiseError("No row is complete and has any weight, so there is none to average.")
    split = Split.by(labels, counts > 0) if by else Split.whole(len(counts), variable)
    extent = extents(result).get(variable)
    own = Variable(design, table, timeline, variable, bool(extent and extent.levels == (0, 1)))
    return _Population(result, own, rows, split, split.shares(counts))


def _is_linear(result: Result, moved: Rows, rows: Rows) -> bool:
    """Whether the mean's change is that of the columns times the coefficients, and no more."""
    model, pairs = result.model, zip(moved.groups, rows.groups, strict=True)
    plain = model.family.identity_link and model.single and not model.curves
    return plain and all(np.array_equal(one.value, other.value) for one, other in pairs)


def _linear_change(own: _Population, moved: Rows, rows: Rows, step: Floats, prob: float) -> Floats:
    """`_change`, from the columns' average change."""
    change = np.column_stack([moved.matrix - rows.matrix, moved.offset - rows.offset])
    totals = own.split.totals(own.shares / step, change)
    if (exact := closed_form(own.result, "difference")) is not None:
        return describe_exactly(exact, totals[:, :-1], totals[:, -1], prob)
    predictor, some = PredictorDraws(own.result), rows.take(np.zeros(len(totals), np.int64))
    some = replace(some, matrix=totals[:, :-1], offset=totals[:, -1])
    some = some.with_groups(GroupRows(group.level, 0 * group.value) for group in some.groups)
    parts = (predictor(some, part) for part in predictor.chunks(len(totals)))
    return np.concatenate([compared(each, np.zeros(1), "difference", prob) for each in parts])


def _change(
    own: _Population, moved: Rows, rows: Rows, step: Floats, relative: bool, scale: str, prob: float
) -> Floats:
    """Of the mean, or of its logarithm, per step: `compared`, for each part and level."""
    result = own.result
    logarithm, kind = logarithm_to_undo(result, scale), "ratio" if relative else "difference"
    if not (logarithm or relative) and _is_linear(result, moved, rows):
        return _linear_change(own, moved, rows, step, prob)
    signs, each = np.zeros(len(step), bool), len(result.design.levels) or 1

    @cache
    def means(predictor: PredictorDraws) -> Callable[[Rows, Any], Floats]:
        if logarithm:
            return finite_amounts(result, logarithm, predictor)
        return means_to_compare(result, kind, predictor)

    def changes(predictor: PredictorDraws, at: Any) -> Floats:
        mean = means(predictor)
        before, after = mean(rows, at), mean(moved, at)
        change = (after - before) / step[at].repeat(each)[:, None]
        if not relative:
            return change
        signs[at] |= ((before.min(1) < 0) & (before.max(1) > 0)).reshape(-1, each).any(axis=1)
        return np.divide(change, before, out=np.zeros(before.shape), where=before != 0)

    draws = average_draws(result, own.split, own.shares, changes, each)
    table = compared(draws, np.zeros(1), "difference", prob)
    if signs.any():
        table[own.split.holds(signs).repeat(each), :2] = np.nan
        warn(
            f"The mean response of {signs.sum():,} of the rows may have either sign, so their "
            "elasticity has no mean or sd. Read the median, or use the slope."
        )
    return table
