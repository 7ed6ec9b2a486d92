"""The setting of a belief at which a conclusion flips."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from priorwise.model.sources import with_own_default
from priorwise.numerics.arrays import Floats
from priorwise.priors import Beta
from priorwise.priors.leaves import leaves_of
from priorwise.results.probability import event_of
from priorwise.results.result import Result
from priorwise.studies.conclusion import CLEAR, TOO_CLOSE, WITH, WITHOUT
from priorwise.studies.curve import Point, SensitivityCurve
from priorwise.studies.sensitivity import data_alone, default_values, warn_of_unconverged

_PULL, _EXACT_PULL = 6, 1000  # the data's sds by which a belief may drag the posterior in a search
_FARTHEST = 50  # sds of the gap, beyond which a sampled model may overflow rather than compromise
INSIDE = 7  # further settings between two that are on different sides
# The axis on which a setting's distances are measured, and the way back.
_AXES: dict[str, tuple[np.ufunc, np.ufunc]] = {
    "scale": (np.log, np.exp),
    "df": (np.reciprocal, np.reciprocal),
}
_PLAIN = (np.positive, np.positive)


class TippingPoint(float):
    """The nearest setting at which the conclusion flips; NaN if there is none in `searched`."""

    others: tuple[float, ...]  # the further flips, nearest first
    current: float  # the fit's own setting
    probability: float  # of the event there
    searched: tuple[float, float]
    sentence: str

    def __new__(cls, value: float, **facts: Any) -> Self:
        self = super().__new__(cls, value)
        vars(self).update(facts)
        return self

    @property
    def value(self) -> float:
        return float(self)

    def __str__(self) -> str:
        return self.sentence

    __repr__ = __str__


def tipping_point(
    result: Result,
    key: str,
    vary: str,
    conclusion: pd.DataFrame,
    source: int | str | None,
    jobs: int | None,
) -> TippingPoint:
    """Scan the settings, since a robust belief can flip a conclusion and then let it go again."""
    event, threshold = conclusion.attrs["event"], conclusion.attrs["threshold"]
    result = replace(result, model=with_own_default(result.model, key))
    curve = SensitivityCurve(
        result, result.find_site(key, source), vary, event_of(result, event), jobs
    )
    found = _scan(curve)
    warn_of_unconverged(list(found.values()))
    flips = flips_among(curve, found, threshold)
    rows: dict[Any, Any] = conclusion.to_dict("index")
    searched = min(found), max(found)
    sentence = (
        f"P({event}) is {_standing(rows[WITH], threshold)}, with the belief on "
        f"{curve.site.key} at {curve.setting} = {curve.current:.4g}. {_flips(flips, searched)}"
    )
    if WITHOUT in rows and not rows[WITHOUT]["note"]:
        sentence += f" Without the beliefs it is {_standing(rows[WITHOUT], threshold)}."
    return TippingPoint(
        flips[0] if flips else np.nan,
        others=tuple(flips[1:]),
        current=curve.current,
        probability=rows[WITH]["probability"],
        searched=searched,
        sentence=sentence,
    )


def flips_among(
    curve: SensitivityCurve, found: Mapping[float, Point], threshold: float, inside: int = INSIDE
) -> list[float]:
    """The settings at which the side changes, nearest first. `found` is in order."""
    values, sides = list(found), sides_of(list(found.values()), threshold)
    brackets = [(a, b) for a, b in pairwise(np.flatnonzero(sides)) if sides[a] != sides[b]]
    flips = [_refine(curve, values[a : b + 1], threshold, inside) for a, b in brackets]
    axis, _ = _AXES.get(curve.setting, _PLAIN)
    return sorted(flips, key=lambda flip: abs(axis(flip) - axis(curve.current)))


def _standing(row: dict[str, Any], threshold: float) -> str:
    error = f"Monte Carlo error {row['mcse']:.2g}" if row["mcse"] else "exact"
    side = row["decision"] + " from" * (row["decision"] == TOO_CLOSE)
    return f"{row['probability']:.4g} ({error}), {side} {threshold:g}"


def _flips(flips: list[float], searched: tuple[float, float]) -> str:
    span = "from {:.4g} to {:.4g}".format(*searched)
    if not flips:
        return f"No setting {span} flips that."
    more = " and ".join(f"{flip:.4g}" for flip in flips[1:])
    return f"That flips at {flips[0]:.4g}, and " + (
        f"also at {more}." if more else f"nowhere else {span}."
    )


def _scan(curve: SensitivityCurve) -> dict[float, Point]:
    """The usual curve and more, in order."""
    values = list({*default_values(curve), *_far_scales(curve), curve.current})
    found = dict(zip(values, curve.points(values), strict=True))
    # A Beta that is moved far counts ever more patients, so it has long since overruled the data.
    counts = any(isinstance(leaf.belief, Beta) for leaf in leaves_of(curve.site.belief))
    if curve.setting == "loc" and not counts:
        # A vague normal belief moves the posterior by one sd for each gap²/sd that it is moved.
        centre, sd, gap = data_alone(curve)
        exact = found[curve.current].method == "exact"
        reach = _EXACT_PULL * gap**2 / sd if exact else min(_PULL * gap**2 / sd, _FARTHEST * gap)
        for end in (min(values) - centre, max(values) - centre):
            if abs(end) < reach:
                steps = np.geomspace(
                    end, np.copysign(reach, end), 2 + int(np.log2(reach / abs(end)))
                )
                far = (centre + steps[1:]).tolist()
                found.update(zip(far, curve.points(far), strict=True))
    return dict(sorted(found.items()))


def _far_scales(curve: SensitivityCurve) -> list[float]:
    """From far tighter than the data to far wider, beyond the usual curve."""
    if curve.setting != "scale":
        return []
    unit = data_alone(curve)[1] / curve.own.typical_sigma[0] ** curve.site.belief.per_sigma
    low, high = min(unit / 30, curve.current / 100), max(100 * unit, 100 * curve.current)
    grid = np.geomspace(low, high, int(4 * np.log10(high / low)))
    return grid[np.abs(np.log(grid / curve.current)) > np.log(35)].tolist()


def sides_of(points: Sequence[Point], threshold: float) -> Floats:
    """1 above the threshold, -1 below it, and 0 where Monte Carlo error could account for that."""
    gap, effective = np.array([(p.probability - threshold, p.effective) for p in points]).T
    error = np.sqrt(threshold * (1 - threshold) / effective)
    margin = np.minimum(CLEAR * error, 0.9 * min(threshold, 1 - threshold))
    return np.sign(gap) * (np.abs(gap) > margin)


def _refine(curve: SensitivityCurve, values: list[float], threshold: float, inside: int) -> float:
    """Where the probability crosses the threshold, between the first and the last setting."""
    low, high = values[0], values[-1]
    ends = curve.points([low, high])
    if all(point.method == "exact" for point in ends):
        from scipy.optimize import brentq

        def gap(value: float) -> float:
            return curve.points([value])[0].probability - threshold

        return float(brentq(gap, low, high, xtol=1e-10 * (high - low)))
    from scipy.optimize import isotonic_regression

    axis, back = _AXES.get(curve.setting, _PLAIN)
    more = back(np.linspace(axis(low), axis(high), inside + 2)[1:-1]).tolist()
    values = sorted({*values, *more})
    chances = np.array([point.probability for point in curve.points(values)])
    rising = bool(ends[1].probability > ends[0].probability)
    chances = isotonic_regression(chances, increasing=rising).x
    # A normal score is nearly straight in the setting, where a probability bends.
    least = min(threshold, 1 - threshold) / 30
    scores = special.ndtri(np.clip([*chances, threshold], least, 1 - least)) * (1 if rising else -1)
    return float(back(np.interp(scores[-1], scores[:-1], axis(values))))
