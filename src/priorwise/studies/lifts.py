"""The beliefs that can be drawn on a response curve: those on its rise between two values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from priorwise.model.averages import calls_in, read_call
from priorwise.model.keys import combination
from priorwise.numerics.arrays import Floats
from priorwise.results.curves import site_draws
from priorwise.results.extents import partners
from priorwise.results.response_curves import ResponseCurve, added
from priorwise.results.result import Result
from priorwise.studies.conflicts import Conflict

SCALES = 2.0  # on either side of a belief's centre


class Heights(NamedTuple):
    start: float  # the curve's median at the lower value, from which the others have risen
    fitted: Floats  # draws at the higher value
    stated: Floats  # there, the belief's centre and its two ends


@dataclass(frozen=True, eq=False)
class Lift:
    """A belief on `multiple` × (at(variable=high) - at(variable=low))."""

    conflict: Conflict
    variable: str
    settings: Mapping[str, Any]  # of the variables that it interacts with
    low: float
    high: float
    multiple: float

    def heights(self, result: Result, curve: ResponseCurve, scale: str) -> Heights:
        """Where it stands on this curve.

        `at(...)` averages over the fitted rows, and the curve is for a typical row with a settled
        stock. So a belief stands as far from the curve as it is from the posterior of its own key.
        """
        own = self.conflict
        site = next(site for site in result.model.sites if site.key == own.key)
        stated = own.belief.loc + SCALES * own.scale * np.array([0, -1, 1])
        gaps = (stated - site_draws(result, site).reshape(-1, 1)) / self.multiple
        values = [curve.grid[0], self.low, *[self.high] * 4]
        shifts = np.pad(gaps, ((0, 0), (3, 0)))
        draws, _ = added(result, {**curve.settings, self.variable: values}, scale, shifts)
        start = float(np.median(draws[:, 1]))
        ends = start + draws[:, 2:] - draws[:, 1:2]
        return Heights(start, ends[:, 0], np.median(ends[:, 1:], axis=0))


def beliefs_on(result: Result, found: Sequence[Conflict], name: str) -> list[Lift | None]:
    """An entry for each belief whose key sets this variable, which is None unless it is a lift."""
    design, names, lifts = result.design, result.model.names, []
    for conflict in found:
        texts = calls_in(conflict.key, design, names)
        if any(name in read_call(text).settings for text in texts):
            lifts.append(_lift(result, conflict, name, texts))
    return lifts


def _lift(result: Result, conflict: Conflict, name: str, texts: list[str]) -> Lift | None:
    weights, _ = combination([*texts, *result.model.names], conflict.key)
    if len(texts) != 2 or weights[0] != -weights[1] or weights[2:].any():
        return None
    calls = [read_call(text) for text in texts]
    nodes = [node for call in calls for node in call.settings.values()]
    main = result.model.predictors[0].name
    if any(c.predictor != main for c in calls) or any(n.operation != "constant" for n in nodes):
        return None
    first, second = ({key: node.value for key, node in c.settings.items()} for c in calls)
    values = first.pop(name, None), second.pop(name, None)
    if first != second or None in values:
        return None
    (low, _), (high, multiple) = sorted(zip(map(float, values), weights[:2], strict=True))
    settings = {key: first[key] for key in partners(result.design, name) if key in first}
    return Lift(conflict, name, settings, low, high, float(multiple))
