"""How the posterior moves with one belief's location, scale, tails or vague part's weight."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from priorwise.errors import PriorwiseError, warn
from priorwise.model.averages import has_calls
from priorwise.model.keys import match
from priorwise.model.sources import with_own_default
from priorwise.numerics.arrays import Floats
from priorwise.results.intervals import description_labels
from priorwise.results.probability import event_of
from priorwise.results.result import Result
from priorwise.studies.curve import VAGUE_WEIGHT, Point, SensitivityCurve

MOST_VALUES = 10_000
_REACH = 8  # standard deviations of the gap between the belief and the data
_TAILS = {
    "df": np.geomspace(1, 100, 21),
    "rho": 1 - np.geomspace(0.3, 0.001, 21),
    "weight": np.linspace(0, 1, 21),
    VAGUE_WEIGHT: np.linspace(0, 1, 21),
}


def sensitivity(
    result: Result,
    key: str,
    vary: str,
    values: Any,
    event: str | None,
    source: int | str | None,
    parameters: str | Sequence[str] | None,
    prob: float,
    jobs: int | None,
    frugal: bool = False,
) -> pd.DataFrame:
    """A row for each value and parameter. Its columns are:

    key, prior, vary, value, current, parameter, mean, sd, median, the interval's two ends (as in
    2.5% and 97.5%), probability (with an event only), method and converged.
    """
    result = replace(result, model=with_own_default(result.model, key))
    number = result.find_site(key, source)
    coefficient, key = match(key, result.model.names), result.model.sites[number].key
    asked = [parameters] if isinstance(parameters, str) else parameters or [coefficient or key]
    names = [
        match(name, [key]) or (name if has_calls(name) else result.draws.resolve(name))
        for name in asked
    ]
    parsed = None if event is None else event_of(result, event)
    curve = SensitivityCurve(result, number, vary, parsed, jobs, names, prob, frugal)
    settings = default_values(curve) if values is None else _checked(values)
    points = curve.points(settings)
    warn_of_unconverged(points)
    labels = description_labels(prob)
    table = pd.DataFrame(
        {"key": key, "prior": repr(curve.belief(value)), "vary": curve.vary, "value": value}
        | {"current": value == curve.current, "parameter": name}
        | dict(zip(labels, row, strict=True))
        | ({} if event is None else {"probability": point.probability})
        | {"method": point.method, "converged": point.converged}
        for value, point in zip(settings, points, strict=True)
        for name, row in zip(names, point.table, strict=True)
    )
    table.attrs = {"setting": curve.setting, "event": event}
    return table


def warn_of_unconverged(points: Sequence[Point]) -> None:
    if failed := sum(not point.converged for point in points):
        warn(
            f"The sampler did not converge at {failed} of {len(points)} settings. Do not rely on "
            "those: fit them on their own, with more draws."
        )


def default_values(curve: SensitivityCurve) -> list[float]:
    """Settings from agreement with the data to plain conflict, and the current one."""
    if curve.setting == "loc":
        centre, _, gap = data_alone(curve)
        reach = centre + _REACH * gap * np.array([-1, 1])
        ends = min(reach[0], curve.current - gap), max(reach[1], curve.current + gap)
        grid = _rounded(np.linspace(reach[0], reach[1], 41), gap)
        if np.any(ends != reach):  # a far belief gets a coarser stretch of its own
            outer = _rounded(np.linspace(*ends, 21), gap)
            grid = np.append(grid, outer[(outer < grid[0]) | (outer > grid[-1])])
        grid = grid[np.abs(grid - curve.current) > 0.1 * gap]
    elif curve.setting == "scale":
        grid = _significant(curve.current * np.geomspace(1 / 30, 30, 25), curve.current)
    else:
        wide = curve.current * np.geomspace(0.25, 4, 21)
        grid = np.round(_TAILS.get(curve.setting, wide), 4)
    return sorted({*grid.tolist(), curve.current} - {np.inf})


def data_alone(curve: SensitivityCurve) -> tuple[float, float, float]:
    """The key's centre and spread without its beliefs, and the spread of its gap to this one."""
    sample, belief = curve.pool or curve.own, curve.site.belief
    low, centre, high = np.quantile(sample.t, [0.16, 0.5, 0.84])
    sd, scale = (high - low) / 2, belief.scale * sample.typical_sigma[0] ** belief.per_sigma
    return centre, sd, np.hypot(sd, scale)


def _rounded(values: Floats, unit: float) -> Floats:
    return np.round(values, 2 - int(np.floor(np.log10(unit))))


def _significant(values: Floats, current: float) -> Floats:
    return np.array([float(f"{value:.3g}") for value in values if abs(value / current - 1) > 0.01])


def _checked(values: Any) -> list[float]:
    try:
        array = np.atleast_1d(np.asarray(values, float))
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim != 1 or not 0 < len(array) <= MOST_VALUES or not np.isfinite(array).all():
        raise PriorwiseError(
            f"values must be a list of 1 to {MOST_VALUES:,} finite numbers, as in [0, 0.5, 1]; "
            f"it is {reprlib.repr(values)}."
        )
    return array.tolist()
