"""The family and the rows that a censored response, or a family of times, calls for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from priorwise.data.columns import listing, number_in
from priorwise.data.formula.parts import Formula
from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.families.censored import Censored, takes_times
from priorwise.families.censoring import Censorable, last_time
from priorwise.families.hazards import MOST_STRATA, LearnedBaseline, ShapedHazards
from priorwise.families.partial import FRAILTY, MOST_SLOPES, PartialCox
from priorwise.model.response import with_stream
from priorwise.model.risk_sets import RiskSets, strata_of
from priorwise.numerics.arrays import Booleans
from priorwise.priors.base import Spread

_TIMED = 'family="cox", "weibull", "exponential", "lognormal" or "loglogistic"'


def for_times(prepared: Prepared, family: Family, priors: Any) -> tuple[Prepared, Family]:
    """Both as they are, unless the response is censored or the family is one of hazards."""
    rows, formula = prepared.rows, prepared.design.recipe.formula
    if rows is None or not (rows.censored or isinstance(family, Censorable)):
        return prepared, family
    family = _censorable(family, formula)
    if formula.strata is not None and not isinstance(family, LearnedBaseline):
        raise PriorwiseError(
            f'`{formula.strata.label}` needs family="cox", whose baseline hazard it splits. In the '
            f"{family.name} family, make that a term of the formula instead."
        )
    if rows.censored and family.timed:
        prepared = _without_zero_times(prepared)
    assert prepared.rows is not None
    family.check(prepared.rows, prepared.design.response)
    family = replace(family, last=last_time(prepared.rows.response))
    if isinstance(family, ShapedHazards):
        return _with_crossing_note(prepared), _shaped(family, priors, "shape" in formula.further)
    if isinstance(family, LearnedBaseline):
        return prepared, _with_baselines(family, prepared)
    return prepared, family


def _censorable(family: Family, formula: Formula) -> Censorable:
    if isinstance(family, Censorable):
        return family
    if formula.response.operation == "Surv" and not takes_times(family):
        raise PriorwiseError(
            f"Surv() needs a family of times, which {family.name} is not. Use {_TIMED}. To censor "
            "Gaussian or heavy-tailed errors, write Interval(low, high)."
        )
    if not Censored.takes(family):
        raise PriorwiseError(
            f"The {family.name} family cannot be censored. Interval() takes Gaussian, Student, "
            f"Laplace or LPTN errors, or {_TIMED}."
        )
    return Censored(family)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) or (isinstance(value, str) and number_in(value) is not None)


def _without_zero_times(prepared: Prepared) -> Prepared:
    """No continuous law has an event at zero, so that is read as too soon to be measured."""
    assert prepared.rows is not None
    zero, times = _is_zero(prepared.rows), prepared.rows.response[:, :3]
    positive = times[(times > 0) & (times < np.inf)]
    if not len(positive):
        raise PriorwiseError(f"No time in {prepared.design.response} is above zero. Check it.")
    if not zero.any():
        return prepared
    soon, stream = positive.min() / 2, prepared.stream
    count = sum(stream.chunks.map(_at_zero)) if stream else _at_zero(prepared.rows, 0)
    note = (
        f"{count:,.10g} event{'s' * int(count != 1)} at time 0 can only have come very soon: read "
        f"as before {soon:.4g}, which is half the shortest other time."
    )
    prepared = replace(prepared, rows=_before(soon, prepared.rows), notes=(*prepared.notes, note))
    return with_stream(prepared, stream.changed(partial(_before, soon))) if stream else prepared


def _is_zero(rows: Rows) -> Booleans:
    return np.all(rows.response[:, :2] == 0, axis=1)


def _at_zero(rows: Rows, _: int) -> float:
    return float(rows.frequency @ _is_zero(rows))


def _before(soon: float, rows: Rows) -> Rows:
    response = rows.response.copy()
    response[_is_zero(rows), 1] = soon
    return replace(rows, response=response)


def _shaped(family: ShapedHazards, priors: Any, has_formula: bool) -> Family:
    """A shape that is known, or has a formula, is no coefficient."""
    given = priors.get("shape_", priors.get("shape")) if isinstance(priors, Mapping) else None
    if has_formula or _is_number(given) or not isinstance(family.shape, Spread):
        return family.with_shape_as_scale()
    return family


def _with_crossing_note(prepared: Prepared) -> Prepared:
    design = prepared.design
    own = design.further["shape"].term_factors if "shape" in design.further else {}
    if not (
        alone := [t for t, factors in own.items() if factors not in design.term_factors.values()]
    ):
        return prepared
    note = (
        f"{listing(alone)} changes the shape and not the level, which makes its curves cross at "
        "time 1, whatever the unit. Add it to the main formula, unless that is meant."
    )
    return replace(prepared, notes=(*prepared.notes, note))


def _with_baselines(family: LearnedBaseline, prepared: Prepared) -> Family:
    design, rows = prepared.design, prepared.rows
    assert rows is not None
    if () not in design.recipe.formula.terms:
        raise PriorwiseError(
            f"In the {family.name} family the intercept is the level of the baseline hazard, so it "
            "cannot be left out. Remove `0 +` or `- 1`; the slopes are those of the partial "
            "likelihood."
        )
    if (strata := design.recipe.formula.strata) is None:
        return family.fitted_to(rows, ())
    stratum = strata_of(rows)
    first = np.unique(stratum, return_index=True)[1][stratum]
    if idle := [
        n for n, x in zip(design.names, rows.matrix.T, strict=True) if (x == x[first]).all()
    ][design.intercept :]:
        raise PriorwiseError(
            f"{listing(idle)} never varies within `{strata.label}`, whose baselines take up its "
            "effect. Leave out the term or the strata."
        )
    levels = design.recipe.states[strata.label]["levels"]
    if len(levels) <= MOST_STRATA:
        return family.fitted_to(rows, tuple(map(str, levels)))
    _check_partial(family, prepared, strata.label)
    return PartialCox(len(levels), last=family.last)


def _check_partial(family: LearnedBaseline, prepared: Prepared, strata: str) -> None:
    """Refuse what the partial likelihood cannot take."""
    design, rows = prepared.design, prepared.rows
    assert rows is not None
    others = {
        "Interval()": design.recipe.formula.response.operation != "Surv",
        "cuts": not family.smooth_baseline,
        "group term": design.groups,
        "learned curve": rows.curved,
        "history": prepared.history,
        "cluster=": prepared.clusters,
        f"more than {MOST_SLOPES:,} slopes": len(design.names) > MOST_SLOPES,
    }
    for other, present in others.items():
        if present:
            raise PriorwiseError(
                f"`{strata}` has over {MOST_STRATA} levels, so the fit rests on the partial "
                f"likelihood, which takes no {other}. Do without that, or {FRAILTY}"
            )
    sets = RiskSets.within_strata(rows)
    if np.sum(sets.end - sets.first) <= len(sets.times):
        raise PriorwiseError(
            f"No event has another row of its own level of `{strata}` at risk, so nothing can be "
            "compared. Check the events, or use fewer strata."
        )
