"""`simulate`: how a design and its priors behave over many studies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from priorwise.api.boundary import public
from priorwise.api.failures import warn_of_failures
from priorwise.api.options import refuse_unknown, whole_number
from priorwise.api.trial import read_trial
from priorwise.data.history import History
from priorwise.families.base import Family
from priorwise.priors.base import Spread
from priorwise.studies.simulation.run import COLUMNS, LOOK_COLUMNS, figures, run


@public
def simulate(
    formula: str,
    design: Any,
    *,
    truth: Any,
    priors: Mapping[Any, Any],
    success: str | Mapping[str, Any],
    family: str | Family = "gaussian",
    threshold: Any = None,
    looks: Sequence[float] | None = None,
    futility: float | Sequence[float] | None = None,
    entry: str | None = None,
    history: History | Sequence[History] | None = None,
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
    jobs: int | None = None,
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
        success: An event, such as `"treated > 0"`; or several that must all pass, each with its
            threshold, as in `{"d < 0": 0.95, "d < -50": 0.5}`.
        threshold: A study succeeds if the event's posterior probability is above this, 0.975 by
            default. A list gives one for each look, and a mapping one for each label.
        looks: The shares of every arm at which a study is analysed, as in `[0.5, 1]`. It stops
            at the first that succeeds.
        futility: It also stops at an interim look if the first event's probability is below this.
        entry: For `Surv(time, event)`, the design's column of entry times. Its `time` is each
            row's follow-up, and looks are at shares of the events.
        history: As for `fit`. It stays as observed.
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
        `bias_mcse`, `coverage`, `coverage_mcse` and the number of fits that `failed`. With
        looks, also `mean_size` and the share that `stopped_early`.
    """
    options = dict(locals())
    refuse_unknown(simulate, unknown)
    studies = whole_number("studies", studies, 1)
    trial = read_trial(formula, design, options, covering=True)
    by_scenario = zip(*(plan.cases() for plan in trial.plans), strict=True)
    cases = [case for each in by_scenario for case in each]
    outcomes = run(cases, trial.studies(studies), trial.seed, trial.jobs)
    effects = trial.plans[0].has_effect()
    found = pd.DataFrame(map(figures, cases, outcomes), columns=[*COLUMNS, *LOOK_COLUMNS])
    scenario = np.repeat(np.arange(len(trial.truth)), len(priors))
    table = trial.truth.iloc[scenario].reset_index(drop=True)
    table = table.assign(priors=list(priors) * len(trial.truth))
    table = table.join(found[list(COLUMNS)] if looks is None else found)
    table.attrs = trial.attributes(options, studies)
    if effects is not None:
        table.attrs["null_scenarios"] = trial.truth[~np.array(effects)].to_dict("records")
    warn_of_failures(outcomes)
    return table
