"""`simulate`: how a design and its priors behave over many studies."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from priorwise.api.boundary import public
from priorwise.api.formulas import completed
from priorwise.api.options import choose_seed, refuse_unknown, whole_number
from priorwise.api.planned import load, observed_responses, prepare_planned
from priorwise.data.formula.expressions import CENSORED
from priorwise.data.formula.parsing import parse_formula
from priorwise.data.opening import check_columns
from priorwise.data.prepare import Prepared
from priorwise.data.selection import as_counts
from priorwise.errors import PriorwiseError, warn
from priorwise.families import resolve
from priorwise.families.base import Family
from priorwise.families.censoring import Censorable
from priorwise.model.layout import Layout
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.threads import one_thread
from priorwise.priors import checks
from priorwise.priors.base import Prior, Spread
from priorwise.results.events import Comparison, Event
from priorwise.results.quantities import Reader
from priorwise.studies.parallel import check_jobs
from priorwise.studies.simulation.analysis import Analysis
from priorwise.studies.simulation.observed import with_observed
from priorwise.studies.simulation.question import Question
from priorwise.studies.simulation.run import COLUMNS, Case, run
from priorwise.studies.simulation.truth import read_scenarios

MOST_ROWS = 1_000_000  # in one study
MOST_STUDIES = 100_000_000  # over all scenarios and priors


@public
def simulate(
    formula: str,
    design: Any,
    *,
    truth: Any,
    priors: Mapping[Any, Any],
    success: str,
    family: str | Family = "gaussian",
    threshold: float = 0.975,
    studies: int = 1000,
    seed: int | None = None,
    estimand: str | None = None,
    prob: float = 0.95,
    sigma: Spread | float | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    trials: str | None = None,
    event: Any = None,
    freq_weights: str | None = None,
    var_weights: str | None = None,
    cluster: str | None = None,
    sheet: str | int | None = None,
    jobs: int = 1,
    **unknown: Any,
) -> pd.DataFrame:
    """Simulate studies under each truth, and analyse each study under each set of priors.

    Args:
        formula: As for `fit`, as are `family`, `sigma`, `bounds`, `trials`, `event` and
            `var_weights`.
        design: One study's rows. They need no response. If it is blank in some rows only, those
            are simulated, and the others stay as observed.
        truth: A table with a row for each scenario and a column for each parameter.
        priors: Maps a label to what `fit` takes as `priors`; None is the default priors.
        success: An event, such as `"treated > 0"`.
        threshold: A study succeeds if the event's posterior probability is above this.
        studies: How many to simulate for each scenario.
        seed: Fixes the table, on any number of cores. It is kept in the table's `attrs`.
        estimand: What bias and coverage are about; by default, what `success` first compares.
        prob: The probability of the central interval whose coverage is counted.
        freq_weights: A column that says how many independent rows each row stands for.
        cluster: As for `fit`. A column `sd(NAME)` in `truth` adds a normal effect for each cluster
            to the linear predictor; without one, the rows are independent.
        jobs: Processes to use, or -1 for every core.

    Returns:
        A row for each scenario and label: the truth, `priors`, `success_rate`, `mcse`, `bias`,
        `bias_mcse`, `coverage`, `coverage_mcse` and the number of fits that `failed`.
    """
    refuse_unknown(simulate, unknown)
    studies, seed, jobs = whole_number("studies", studies, 1), choose_seed(seed), check_jobs(jobs)
    threshold, prob = checks.number(threshold, "threshold", 0, 1), checks.number(prob, "prob", 0, 1)
    law, truth = resolve(family), load(truth)
    frame = load(design, formula, sheet, trials, freq_weights, var_weights, cluster)
    _check_table(truth, priors, studies)
    if isinstance(law, Censorable) or parse_formula(formula).response.operation in CENSORED:
        raise PriorwiseError(
            "Times to an event and censored responses cannot be simulated, since the model has no "
            "law for the censoring. prior_predictive draws uncensored responses."
        )
    with one_thread():
        sizes = {"trials": trials, "var_weights": var_weights, "cluster": cluster}
        cases = {}
        read = functools.cache(
            lambda text: _read_design(text, frame, law, event, freq_weights, sizes)
        )
        for place, (label, given) in enumerate(priors.items()):
            prepared, observed = read(completed(formula, law, given))
            analysis = Analysis(prepared, law, {"priors": given, "sigma": sigma, "bounds": bounds})
            model = _model(analysis, label)
            reader = Reader(prepared, model, _names(model))
            goal = reader.event(success)
            target = _estimand(reader, goal, success, estimand)
            for row, scenario in enumerate(read_scenarios(truth, prepared, model)):
                error = _error(target, model, scenario.values)
                question = Question(goal, threshold, error, prob)
                scenario = with_observed(scenario, model, observed, seed)
                cases[row, place] = Case(scenario, analysis, question)
        figures, reason = run([cases[key] for key in sorted(cases)], studies, seed, jobs)
    table = truth.iloc[np.repeat(np.arange(len(truth)), len(priors))].reset_index(drop=True)
    table = table.assign(priors=list(priors) * len(truth))
    table = table.join(pd.DataFrame(figures, columns=COLUMNS))
    table.attrs = {"success": success, "threshold": threshold, "studies": studies, "seed": seed}
    table.attrs["observed_rows"] = int(np.isfinite(observed).sum())
    if reason:
        message = (
            f"{table['failed'].sum():,} of {studies * len(table):,} fits failed. They count as "
            f"studies without success or coverage. The first: {reason}"
        )
        warn(message)
    return table


def _check_table(truth: pd.DataFrame, priors: Any, studies: int) -> None:
    if not isinstance(priors, Mapping) or not priors:
        raise PriorwiseError(
            "priors maps a label to each set of priors that is to be tried, as in "
            '{"none": None, "robust": {"Intercept": LPTN(0, 0.1)}}.'
        )
    for name in truth.columns.intersection(["priors", *COLUMNS]):
        raise PriorwiseError(f"The results have a column {name!r}. Rename that in truth.")
    if studies * len(truth) * len(priors) > MOST_STUDIES:
        raise PriorwiseError(
            f"Studies × scenarios × priors may be at most {MOST_STUDIES:,}. Ask for fewer studies."
        )


def _read_design(
    formula: str,
    frame: pd.DataFrame,
    family: Family,
    event: Any,
    frequency: str | None,
    sizes: Mapping[str, Any],
) -> tuple[Prepared, Floats]:
    """A study's rows, and the response of each: as observed, or NaN if it is to be simulated."""
    copies = _copies(frame, frequency)
    repeated = frame.drop(columns=frequency or []).iloc[copies]
    prepared = prepare_planned(formula, repeated, family, missing="raise", **sizes)
    assert prepared.rows is not None
    found = observed_responses(formula, frame, family, event=event, freq_weights=frequency, **sizes)
    return prepared, found[copies][prepared.rows.position]


def _copies(frame: pd.DataFrame, column: str | None) -> Integers:
    """Each row's place, as many times as the column says, since each gets its own response."""
    counts = np.ones(len(frame))
    if column is not None:
        check_columns([column], list(map(str, frame.columns)))
        counts = pd.to_numeric(frame[column], errors="coerce").to_numpy(float, na_value=np.nan)
        counts = as_counts(counts)
    if not np.all((counts >= 0) & (counts == np.round(counts))):
        raise PriorwiseError(f"`{column}` counts a design's rows, so it must hold whole numbers.")
    if counts.sum() > MOST_ROWS:
        raise PriorwiseError(
            f"A simulated study may have at most {MOST_ROWS:,} rows. Merge equal rows with "
            "trials=, var_weights= or an offset."
        )
    return np.repeat(np.arange(len(frame)), counts.astype(int))


def _model(analysis: Analysis, label: Any) -> Model:
    given = analysis.beliefs["priors"]
    if isinstance(given, Prior | list) and label in (
        *Layout.of(analysis.prepared.design).names,
        "*",
    ):
        raise PriorwiseError(
            f"{label!r} is a key, but simulate's priors map labels to sets of priors. "
            f"Write priors={{'my label': {{{label!r}: {given!r}}}}}."
        )
    try:
        return analysis.model()
    except PriorwiseError as error:
        raise type(error)(f"In the priors {label!r}: {error}") from None


def _names(model: Model) -> list[str]:
    learned = [scale.name for scale in model.hyperparameters if scale.varies]
    learned += [
        name for name in (model.errors.shown if model.errors else ()) if name not in learned
    ]
    return [*learned, *model.logarithms, *model.names]


def _estimand(reader: Reader, event: Event, success: str, text: str | None) -> Comparison:
    """By default, what the event first compares, with +1 on the name that is written first."""
    if text is None:
        return reader.subject(success, next(event.comparisons()))[1]
    if not (found := reader.quantity(str(text))).weights:
        raise PriorwiseError(f"The estimand {text!r} depends on no parameter. Name one in it.")
    return found


def _error(estimand: Comparison, model: Model, values: Mapping[str, float]) -> Comparison:
    """The estimand less its true value, unless each study has its own: see `run`."""
    needed = {*estimand.weights, *(model.names if estimand.means else ())}
    for name in needed.difference(estimand.means, values):
        raise PriorwiseError(
            f"Bias and coverage need the true {name}. Add it to truth, or name another estimand."
        )
    if estimand.means and model.groups:
        return estimand
    return estimand.less({name: np.array(value) for name, value in values.items()})
