"""A planned study of `Surv(time, event)`, whose design gives each row's follow-up as its time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from priorwise.api.fit import check_applicable
from priorwise.api.planned import copies_of, left_side, load, with_blanks
from priorwise.data.formula.expressions import CENSORED
from priorwise.data.formula.parsing import parse_formula
from priorwise.data.history import History, about
from priorwise.data.opening import check_columns
from priorwise.data.prepare import Prepared, prepare
from priorwise.errors import PriorwiseError
from priorwise.families import Exponential, Weibull
from priorwise.families.base import Family
from priorwise.families.censoring import Censorable
from priorwise.families.hazards import MOST_STRATA, LearnedBaseline
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats
from priorwise.results.events import Comparison
from priorwise.results.syntax import split_outside
from priorwise.studies.simulation.censored import signed_times
from priorwise.studies.simulation.times import Timing, with_times

_STATUS = "simulated event"  # the column that stands in for the status, however that is coded


def has_times(formula: str, family: Family, entry: Any) -> bool:
    """Whether the response is `Surv(time, event)`. Any other censoring is refused."""
    left = parse_formula(formula).response
    if left.operation == "Surv" and len(left.arguments) == 2:
        return True
    if isinstance(family, Censorable) or left.operation in CENSORED:
        raise PriorwiseError(
            "This response cannot be simulated, since the model has no law for its censoring. "
            "Write Surv(time, event), where the design's time is each row's follow-up, and name "
            "any column of entry times with entry=."
        )
    if entry is not None:
        raise PriorwiseError("entry= is for a response Surv(time, event). Leave it out.")
    return False


def true_law(family: Family, truth: pd.DataFrame) -> Family | None:
    """A learned baseline has no true coefficients: its hazard is constant, or has a `shape`."""
    if not isinstance(family, LearnedBaseline):
        return None
    return Weibull() if "shape" in truth.columns else Exponential()


def check_slopes(quantities: Sequence[Comparison], true: Model, family: Family) -> None:
    """Only slopes mean the same under the true law and under each study's learned baseline."""
    slopes = set(true.names[1:]) - {true.names[at] for at in true.ancillary}
    for quantity in quantities:
        if others := {name for name, weight in quantity.weights.items() if weight} - slopes:
            raise PriorwiseError(
                f"In the {family.name} family only slopes can be simulated for, and {min(others)} "
                "is none. State success and the estimand as log hazard ratios, or use "
                'family="weibull".'
            )


def read_timed(
    formula: str, frame: pd.DataFrame, family: Family, reading: Mapping[str, Any],
    history: Sequence[History], entry: str | None, priors: Any = None,
) -> tuple[Prepared, Timing]:  # fmt: skip
    """The rows with stand-in times, which are events that are spread over the follow-up."""
    check_applicable(family, reading)
    if reading["cluster"] is not None:
        raise PriorwiseError(
            "Times to an event cannot be simulated with cluster=. Use a frailty, as in (1 | site)."
        )
    frame, frequency = frame.rename(columns=str), reading["freq_weights"]
    time, status = parse_formula(formula).response.arguments
    for name in set(time.variables()).difference(frame.columns):
        raise PriorwiseError(
            f"The design has no column `{name}`. Add it, with how long each row is followed."
        )
    copies, right = copies_of(frame, frequency), "~".join(split_outside(formula, "~")[0][1:])
    observed, entries = _observed(formula, frame, family, reading), _entries(frame, entry)
    unused = [*filter(None, [frequency]), *{*status.variables()} - {*time.variables()}]
    prepared = prepare(
        f"Surv({time.label}, `{_STATUS}`) ~ {right}",
        frame.drop(columns=unused, errors="ignore").iloc[copies].assign(**{_STATUS: 1}),
        family=family,
        priors=priors,
        missing="raise",
        var_weights=reading["var_weights"],
        history=tuple(_earlier(study, formula, family, reading) for study in history),
    )
    assert prepared.rows is not None
    if prepared.rows.response[:, 3:].max(initial=0) >= MOST_STRATA:
        raise PriorwiseError(
            f"A simulated trial may have {MOST_STRATA} strata. Use a frailty, as in (1 | site)."
        )
    places, follow_up = copies[prepared.rows.position], prepared.rows.response[:, 0]
    if not follow_up.all():
        raise PriorwiseError(
            f"In row {places[follow_up.argmin()] + 1} of the design, {time.label} is 0. It is how "
            "long that row is followed, so it must be positive."
        )
    if prepared.rows.all_groups and np.isfinite(observed).any():
        raise PriorwiseError(
            "Observed times cannot be kept beside a group term. Give them as history= instead."
        )
    shares = 1 - np.random.default_rng(0).permutation(len(places)) / len(places)
    timing = Timing(follow_up, entries[places], observed[places])
    return with_times(prepared, follow_up.max() * shares), timing


def _observed(
    formula: str, frame: pd.DataFrame, family: Family, reading: Mapping[str, Any]
) -> Floats:
    """Signed times, if the status is blank in some rows only. Otherwise it is a placeholder."""
    names = list(parse_formula(formula).response.arguments[1].variables())
    values = np.full(len(frame), np.nan)
    if not set(names) <= set(frame.columns):
        return values
    worded = (name for name in names if not pd.api.types.is_numeric_dtype(frame[name]))
    frame = frame.assign(**{name: with_blanks(frame[name], False) for name in worded})
    if (blank := frame[names].isna().any(axis=1)).any() and not blank.all():
        rows = left_side(formula, frame, family, **reading).rows
        assert rows is not None
        values[rows.position] = signed_times(rows)
    return values


def _entries(frame: pd.DataFrame, column: str | None) -> Floats:
    if column is None:
        return np.zeros(len(frame))
    check_columns([column], list(frame.columns))
    cells = frame[column]
    if cells.dtype.kind in "iufO":
        values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        if np.isfinite(values).all():
            return values
    raise PriorwiseError(
        f"`{column}` must hold a number in every row: when it enters, in the unit of the times."
    )


def _earlier(study: History, formula: str, family: Family, reading: Mapping[str, Any]) -> History:
    """With its status as `fit` reads it."""
    with about(study):
        frame = load(study.data, formula, None, *reading.values()).rename(columns=str)
        frequency = reading["freq_weights"] if reading["freq_weights"] in frame.columns else None
        frame = frame.iloc[copies_of(frame, frequency)]
        rows = left_side(formula, frame, family, event=reading["event"], missing="raise").rows
    assert rows is not None
    return replace(study, data=frame.assign(**{_STATUS: 1 * (rows.response[:, 1] < np.inf)}))
