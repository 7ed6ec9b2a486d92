"""The chance that a study which is under way will succeed."""

from __future__ import annotations

import reprlib
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from priorwise.api.failures import warn_of_failures
from priorwise.api.options import whole_number
from priorwise.api.planned import MOST_ROWS, copies_of, load
from priorwise.api.rules import read_rules
from priorwise.data.design.evaluate import Evaluator
from priorwise.data.rows import Rows
from priorwise.data.table import as_table
from priorwise.errors import PriorwiseError
from priorwise.families.censoring import Censorable
from priorwise.numerics.arrays import Floats
from priorwise.results.pointwise import in_memory
from priorwise.results.quantities import reader_of
from priorwise.results.result import Result
from priorwise.studies.simulation.predictive import completed_study
from priorwise.studies.simulation.run import Case, Look, rate_of, run


def probability_of_success(
    result: Result, remaining: Any, success: Any, threshold: Any, studies: int | None,
    follow_up: Any, jobs: int | None,
) -> tuple[float, float]:  # fmt: skip
    """With its Monte Carlo error, but for that of the fit's own draws."""
    rules = read_rules(success, threshold)
    _check_fit(result)
    result = in_memory(result)
    reader = reader_of(result)
    events = [*map(reader.event, rules.criteria)]
    subject = reader.subject(rules.first, next(events[0].comparisons()))[1]
    source, analysis = completed_study(result, *_still_to_come(result, remaining, follow_up))
    case = Case(source, (Look(analysis, rules.questions(events, subject, None)[0]),))
    studies = case.default_studies if studies is None else whole_number("studies", studies, 1)
    seed = int(result.stream("probability of success").generate_state(1)[0])
    (outcomes,) = run([case], studies, seed, jobs, "Completing the study")
    warn_of_failures([outcomes])
    return rate_of(outcomes.successes(case))


def _check_fit(result: Result) -> None:
    if result.model.approximation is not None:
        raise PriorwiseError(
            "A fit with cluster=, or from estimates, has no law for new rows. Fit the rows, with a "
            "group term such as (1 | site) for any clusters."
        )
    timed = result.design.recipe.formula.response.operation == "Surv"
    if isinstance(result.model.family, Censorable) and not timed:
        raise PriorwiseError(
            "probability_of_success has no law for how this response would be censored. Write "
            "times as Surv(time, event)."
        )


def _still_to_come(result: Result, remaining: Any, follow_up: Any) -> tuple[Rows, Floats | None]:
    """The new rows; and in a study of times, how much longer each fitted row is followed."""
    own, longer = result.model.own_rows, None
    assert own is not None
    if own.censored:
        longer = _longer(own, result.prepared.count + result.prepared.dropped, follow_up)
    elif follow_up is not None:
        raise PriorwiseError("follow_up= is for a response Surv(time, event). Leave it out.")
    rows = own.take(slice(0)) if remaining is None else _remaining(result, own, remaining)
    if not len(rows.size) and (longer is None or not longer.any()):
        raise PriorwiseError("No rows remain, so the study is finished. Use conclusion() on it.")
    return rows, longer


def _longer(own: Rows, count: int, follow_up: Any) -> Floats:
    """`count` is of the fitted table's rows, some of which the fit may have left out."""
    at_risk, count = np.isinf(own.response[:, 1]), max(count, own.position.max() + 1)
    if follow_up is None and at_risk.any():
        raise PriorwiseError(
            f"{own.frequency @ at_risk:,.10g} of the fitted rows are censored. Say how much longer "
            "they are followed, as in follow_up=12 (--follow-up 12); or give a number for each "
            "fitted row, with 0 for a patient who has left."
        )
    try:
        given = np.asarray(0 if follow_up is None else follow_up, float)
    except (TypeError, ValueError):
        given = np.zeros(0)
    if given.shape not in ((), (count,)):
        raise PriorwiseError(
            f"follow_up is one number, or one for each of the {count:,} rows of the fitted table; "
            f"it is {reprlib.repr(follow_up)}."
        )
    if not given.ndim and given and (own.response[:, 2] > 0).any():
        raise PriorwiseError(
            "With Surv(start, stop, event), a censored row may not be its patient's last. Give "
            "follow_up a number for each fitted row, with 0 for those that have ended."
        )
    longer = np.where(at_risk, np.broadcast_to(given, count)[own.position], 0)
    if (wrong := ~(np.isfinite(longer) & (longer >= 0))).any():
        raise PriorwiseError(
            f"follow_up is {longer[wrong][0]:g} for row {own.position[wrong][0] + 1}. It is how "
            "much longer that row is followed, so give a finite number, or 0 if it has left."
        )
    if ((copies := own.frequency[longer > 0]) % 1).any() or copies.sum() > MOST_ROWS:
        raise PriorwiseError(
            "Each patient at risk gets a time of their own, so freq_weights must be whole "
            f"numbers, and {MOST_ROWS:,} at most in all."
        )
    return longer


def _remaining(result: Result, own: Rows, data: Any) -> Rows:
    design = result.design
    weights = design.recipe.weights
    frame = load(data, design.formula, None, *weights.names).rename(columns=str)
    if weights.trials and (lost := [n for n in weights.size_columns if n not in frame.columns]):
        raise PriorwiseError(
            f"The remaining rows need the column `{lost[0]}`, for the trials still to come."
        )
    copies = copies_of(frame, weights.freq_weights if weights.freq_weights in frame else None)
    if not len(copies):
        return own.take(slice(0))
    encoded = design.encode(frame)
    if not encoded.complete.all():
        raise PriorwiseError(
            f"Row {np.argmin(encoded.complete) + 1} of the remaining rows has a missing value, "
            "or no exposure. Fill in a likely value."
        )
    rows = _followed(result, frame, encoded.rows) if own.censored else encoded.rows
    return rows.take(copies[rows.size[copies] > 0])


def _followed(result: Result, frame: pd.DataFrame, rows: Rows) -> Rows:
    """New patients, each censored at the time that the table gives it."""
    recipe = result.design.recipe
    time = recipe.formula.response.arguments[-2]
    for name in set(names := list(time.variables())).difference(frame.columns):
        raise PriorwiseError(
            f"The remaining rows need the column `{name}`, with how long each will be followed."
        )
    times = Evaluator(as_table(frame[names], names), recipe.states).finite(time)
    if (times <= 0).any():
        raise PriorwiseError(
            f"In row {np.argmax(times <= 0) + 1} of the remaining rows, {time.label} is "
            f"{times[times <= 0][0]:g}. It is how long that row is followed, so it must be "
            "positive."
        )
    strata = rows.response[:, 3:] if rows.censored else np.zeros((len(times), 0))
    ends = np.column_stack([times, np.tile([np.inf, -np.inf], (len(times), 1)), strata])
    return replace(rows, response=ends)
