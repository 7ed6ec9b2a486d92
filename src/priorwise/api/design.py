"""`calibrate` and `sample_size`: a trial's threshold and its size, from simulated studies."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pandas as pd

from priorwise.api.boundary import public
from priorwise.api.failures import warn_of_failures
from priorwise.api.options import refuse_unknown
from priorwise.api.simulate import simulate
from priorwise.api.trial import Plan, Trial, read_trial
from priorwise.errors import PriorwiseError
from priorwise.inference.clusters import FEWEST_CLUSTERS
from priorwise.priors.checks import number
from priorwise.studies.simulation import calibration, sizing
from priorwise.studies.simulation.growth import ROWS, Growth
from priorwise.studies.simulation.run import Outcomes, rate_of, run

FEWEST_FALSE_POSITIVES = 5  # expected among the studies, for a threshold to rest on
FEWEST_GROUPS = 2  # in each arm of groups, so that their spread can be told from its effect


@public
def calibrate(
    formula: str,
    design: Any,
    *,
    truth: Any,
    priors: Mapping[Any, Any],
    success: str | Mapping[str, Any],
    alpha: float = 0.025,
    studies: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Find the lowest threshold that holds the worst false-positive rate to `alpha`.

    Args:
        formula: As for `simulate`, as are `design`, `priors` and all other options.
        truth: The scenarios with no effect, over the drift that is to be withstood.
        success: Of several criteria, the first one's threshold is found, and the others stay.
        alpha: The false-positive rate that no scenario may exceed, with 95% confidence.
        studies: For each scenario: by default 10,000, or 1,000 if each needs a full fit.
        **options: All looks get one threshold, unless `threshold` is a list. Then its entries of
            None are found; or, if it has none, it is the boundary's shape, which is scaled.

    Returns:
        A row for each label: `priors`, `threshold`, `worst_rate` and its `mcse`.
    """
    alpha, rows = number(alpha, "alpha", 0, 1), []
    options |= {"truth": truth, "priors": priors, "success": success}
    trial = _read(calibrate, formula, design, options)
    if (studies := trial.studies(studies)) * alpha < FEWEST_FALSE_POSITIVES:
        raise PriorwiseError(
            f"{studies:,} studies are too few to find a rate of {alpha:g}. Ask for at least "
            f"studies={math.ceil(FEWEST_FALSE_POSITIVES / alpha)}, and better for many more."
        )
    if True in (effects := trial.plans[0].has_effect() or []):
        raise PriorwiseError(
            f"In row {effects.index(True) + 1} of truth, {trial.plans[0].rules.first!r} holds, "
            "so a success there is no false positive. Give only the scenarios with no effect."
        )
    for plan in trial.plans:
        given = plan.rules.criteria[plan.rules.first]
        with _about(plan):
            boundary = calibration.Boundary.of(given)
            found = calibration.calibrate(
                plan.cases(), boundary, alpha, studies, trial.seed, trial.jobs
            )
        warn_of_failures(found.outcomes)
        cuts = found.thresholds if len(set(given)) > 1 else found.thresholds[0]
        rows.append({"threshold": cuts, "worst_rate": found.worst_rate, "mcse": found.mcse})
    table = trial.by_label(rows)
    table.attrs = trial.attributes(options, studies) | {"alpha": alpha}
    del table.attrs["threshold"]
    return table


@public
def sample_size(
    formula: str,
    design: Any,
    *,
    truth: Any,
    priors: Mapping[Any, Any],
    success: str | Mapping[str, Any],
    power: float = 0.8,
    grow: str | None = None,
    studies: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Find the smallest study, in the design's proportions, that has this power in every scenario.

    Args:
        formula: As for `simulate`, as are `priors`, `success` and all other options.
        design: Gives the arms' proportions and the covariates. Observed rows stay as they are.
        truth: The scenarios in which the study should succeed.
        power: The share of studies that must succeed.
        grow: In a design with groups, clusters or series: their column's name for more of them,
            or `"rows"` for larger ones. By default, centres that hold every arm get more patients,
            and other groups multiply.
        studies: For each scenario and size: by default 10,000, or 1,000 if each needs a full fit.

    Returns:
        A row for each label: `priors`; the `size`, in trials if the design has them and otherwise
        in rows; the least `power` at that size, and its `mcse`. A design with groups also has
        their number, `groups`, and what `grew`.
    """
    power, rows = number(power, "power", 0, 1), []
    options |= {"truth": truth, "priors": priors, "success": success}
    trial = _read(sample_size, formula, design, options)
    _check_sizable(trial.plans[0], power)
    studies = trial.studies(studies)
    for plan in trial.plans:
        with _about(plan):
            rows.append(_sized(trial, plan, power, grow, studies))
    table = trial.by_label(rows)
    table.attrs = trial.attributes(options, studies) | {"power": power}
    return table


def _read(
    function: Callable[..., Any], formula: str, design: Any, options: Mapping[str, Any]
) -> Trial:
    known = inspect.signature(simulate).parameters.keys() - {"unknown"}
    refuse_unknown(function, (name for name in options if name not in known), simulate)
    return read_trial(formula, design, options, covering=False)


@contextmanager
def _about(plan: Plan) -> Iterator[None]:
    try:
        yield
    except PriorwiseError as error:
        raise type(error)(f"With the priors {plan.label!r}: {error}") from None


def _check_sizable(plan: Plan, power: float) -> None:
    if False in (effects := plan.has_effect(rounding=0) or []):
        raise PriorwiseError(
            f"No size reaches a power of {power:g}: in row {effects.index(False) + 1} of truth, "
            f"{plan.rules.first!r} does not hold. Give only scenarios that should succeed, and "
            "check the event's direction."
        )


def _sized(trial: Trial, plan: Plan, power: float, grow: Any, studies: int) -> dict[str, Any]:
    growth = Growth.of(plan.analysis.prepared, plan.arms, grow)
    unit = f" of `{growth.factor}`" * growth.whole

    @functools.cache
    def simulated(size: int, count: int) -> tuple[tuple[float, float], int, list[Outcomes]]:
        cases = trial.resized(plan, growth, size).cases()
        outcomes = run(cases, count, trial.seed, trial.jobs, f"Trying a size of {size:,}{unit}")
        rates = (rate_of(own.successes(case)) for case, own in zip(cases, outcomes, strict=True))
        return min(rates), cases[0].looks[-1].size, [own for own in outcomes if own.reason]

    sizes, model = growth.units.sizes(growth.units.patients), plan.analysis.own_model()
    block, (least, most) = sizing.block_of(sizes[sizes > 0]), _limits(plan, growth)
    limits = math.ceil(least / block - 1e-9), max(int(most // block), 1)
    search = sizing.Search(lambda *at: simulated(*at)[0][0], power, block, *limits, unit)
    size = search.smallest(int(sizes.sum()), studies, model.family.discrete and not growth.factor)
    (reached, mcse), patients, failures = simulated(size, studies)
    warn_of_failures(failures)
    found = {"size": patients, "power": reached, "mcse": mcse}
    if growth.factor is None:
        return found
    return found | {"groups": growth.groups(size), "grew": growth.factor if growth.whole else ROWS}


def _limits(plan: Plan, growth: Growth) -> tuple[float, float]:
    """The least and the most that a size may be."""
    arms, looks, names = plan.arms, plan.rules.looks, plan.analysis.own_model().names
    sizes = (every := arms.sizes(arms.patients))[every > 0]
    # Each look needs a new patient in every arm, and the first more patients than coefficients.
    step = min(late - early for early, late in zip((0, *looks), looks, strict=False))
    least = max(sizes.sum() / sizes.min() / step, (len(names) + 1) / looks[0])
    if not growth.whole:
        return least, sizing.MOST_TRIALS if arms.has_totals else sizing.MOST_ROWS
    groups, fewest = len(growth.units.patients), FEWEST_GROUPS * len(growth.units.members)
    if plan.analysis.prepared.clusters:
        fewest = max(fewest, math.ceil(FEWEST_CLUSTERS / looks[0]))
    return max(least * groups / sizes.sum(), fewest), sizing.MOST_ROWS * groups / len(arms.patients)
