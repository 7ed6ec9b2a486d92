"""How many observations and events the data hold, however the table lays them out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from priorwise.data.rows import Rows
from priorwise.model.history import earlier_rows
from priorwise.numerics.arrays import Integers
from priorwise.results.arms import Arms, earlier_members, own_members
from priorwise.results.pointwise import observations
from priorwise.results.result import Result

# "observations", and whichever apply of "events", "time", "total", "exposure", "mean", "sd",
# "weight", "late", "series", and "level 0", "level 1"... of a categorical response.
Count = Mapping[str, float]


def totals(result: Result) -> Sequence[Count]:
    """One for the fit's own data, then one for each earlier study. A saved fit keeps these."""
    model = result.model
    if model.rows is not None:
        return [_count(result, rows) for rows in _studies(result)]
    if "totals" in result.stored:
        return result.stored["totals"]
    triangle, weights = result.prepared.triangle, result.design.recipe.weights
    own = {"observations": float(triangle.count if triangle else result.prepared.count)}
    lost = not triangle and (weights.trials or weights.freq_weights)
    return [{} if lost else own, *({"observations": s.observations} for s in model.history)]


def by_arm(result: Result, arms: Arms | None) -> list[dict[str, Count]]:
    """For the same studies, a count for each arm that they have; none if that cannot be told."""
    if arms is None or result.model.rows is None:
        return [{} for _ in range(1 + len(result.model.history))]

    def counts(rows: Rows, members: Integers | None) -> dict[str, Count]:
        assert arms is not None
        return {
            arms.name(arms.levels[at]): _count(result, rows.take(np.flatnonzero(members == at)))
            for at in (() if members is None else np.unique(members))
        }

    own, *earlier = _studies(result)
    found = (counts(rows, earlier_members(result, arms, rows)) for rows in earlier)
    return [counts(own, own_members(result, arms)), *found]


def _studies(result: Result) -> list[Rows]:
    """A history's frequencies lose the power that was put on its likelihood."""
    model = result.model
    assert model.own_rows is not None
    pairs = zip(model.history, earlier_rows(model), strict=True)
    plain = (replace(rows, frequency=rows.frequency / s.weight) for s, rows in pairs)
    return [model.own_rows, *plain]


def _count(result: Result, rows: Rows) -> Count:
    weights, frequency = result.design.recipe.weights, rows.frequency
    found = {"observations": observations(result.design, rows).sum()}
    if weights.var_weights:
        found["weight"] = frequency @ rows.size
    if rows.series:
        found["series"] = len(np.unique(rows.series.level))
    if frequency.any():
        found |= _outcomes(result, rows)
    return {name: float(value) for name, value in found.items()}


def _outcomes(result: Result, rows: Rows) -> dict[str, Any]:
    design, family = result.design, result.model.family
    formula, frequency, response = design.recipe.formula, rows.frequency, rows.response
    if rows.censored:
        if formula.response.operation != "Surv":
            return {}
        low, high, entry = response.T[:3]
        time, late = frequency @ (low - entry.clip(0)), frequency @ (entry > 0)
        return {"events": frequency @ np.isfinite(high), "time": time, "late": late}
    if design.levels:
        each = np.bincount(response.astype(int), frequency, len(design.levels))
        return {f"level {at}": value for at, value in enumerate(each)}
    if family.has_trials:
        return {"events": frequency @ response}
    if family.discrete:
        exposure = {"exposure": frequency @ np.exp(rows.offset)} if formula.offsets else {}
        return {"total": frequency @ response, **exposure}
    mean, spare = np.average(response, weights=frequency * rows.size), frequency.sum() - 1
    if spare <= 0 or design.recipe.weights.var_weights:
        return {"mean": mean}
    return {"mean": mean, "sd": np.sqrt(frequency @ (response - mean) ** 2 / spare)}
