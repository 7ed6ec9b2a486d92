"""The chance that a study which is under way will succeed."""

from __future__ import annotations

from typing import Any

import numpy as np

from priorwise.api.failures import warn_of_failures
from priorwise.api.options import whole_number
from priorwise.api.planned import copies_of, load
from priorwise.api.rules import read_rules
from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.censoring import Censorable
from priorwise.results.quantities import reader_of
from priorwise.results.result import Result
from priorwise.studies.parallel import check_jobs
from priorwise.studies.simulation.predictive import completed_study
from priorwise.studies.simulation.run import Case, Look, rate_of, run


def probability_of_success(
    result: Result, remaining: Any, success: Any, threshold: Any, studies: int | None, jobs: int
) -> tuple[float, float]:
    """With its Monte Carlo error, but for that of the fit's own draws."""
    rules, jobs = read_rules(success, threshold), check_jobs(jobs)
    _check_fit(result)
    reader = reader_of(result)
    events = [*map(reader.event, rules.criteria)]
    subject = reader.subject(rules.first, next(events[0].comparisons()))[1]
    source, analysis = completed_study(result, _remaining(result, remaining))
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
    if isinstance(result.model.family, Censorable):
        raise PriorwiseError(
            "probability_of_success cannot complete a study with censored responses, since the "
            "model has no law for the censoring."
        )
    if result.model.rows is None:
        raise PriorwiseError(
            "probability_of_success needs the fitted rows, which this fit does not hold. Save it "
            "with rows=True (--save-rows), or fit a data frame."
        )


def _remaining(result: Result, data: Any) -> Rows:
    design = result.design
    weights = design.recipe.weights
    frame = load(data, design.formula, None, *weights.names).rename(columns=str)
    if weights.trials and weights.trials not in frame.columns:
        raise PriorwiseError(
            f"The remaining rows need the column `{weights.trials}`, with the trials still to come."
        )
    copies = copies_of(frame, weights.freq_weights if weights.freq_weights in frame else None)
    encoded = design.encode(frame) if len(copies) else None
    if encoded is not None and not encoded.complete.all():
        raise PriorwiseError(
            f"Row {np.argmin(encoded.complete) + 1} of the remaining rows has a missing value. "
            "Fill it in with a likely one."
        )
    if encoded is None or not encoded.rows.size[copies].any():
        raise PriorwiseError("No rows remain, so the study is finished. Use conclusion() on it.")
    return encoded.rows.take(copies[encoded.rows.size[copies] > 0])
