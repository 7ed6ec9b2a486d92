"""Checks of a model against its own residuals.

A check is a function of `Samples` that returns a `Finding`, or None where it does not apply. To add
one, list it in `CHECKS`. A model that allows for a misfit says so in `_allowed_for`; and if its
errors depend on each other, `results.residuals.limits` whitens them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from priorwise.families.partial import PartialCox
from priorwise.families.zeros import ExtraZeros
from priorwise.model.defaults.stated import stated_hyperpriors, without_hyperpriors
from priorwise.model.existence import has_posterior
from priorwise.model.history import without_history
from priorwise.model.model import Model
from priorwise.priors.beliefs import Normal
from priorwise.results.curves import site_draws
from priorwise.results.head import first_rows, only, used_columns
from priorwise.results.pointwise import fitted_rows
from priorwise.results.result import Result
from priorwise.studies.checks.arrangement import arrangements
from priorwise.studies.checks.counts import dispersion, zeros
from priorwise.studies.checks.dependence import autocorrelation, clustering
from priorwise.studies.checks.few_patients import few_patients
from priorwise.studies.checks.finding import Finding
from priorwise.studies.checks.hazards import baseline_hazard, proportional_hazards
from priorwise.studies.checks.many_coefficients import many_coefficients
from priorwise.studies.checks.outliers import GROSS, LEANS, outliers
from priorwise.studies.checks.pooling import check_name, pooling
from priorwise.studies.checks.remedies import beside_a_structure
from priorwise.studies.checks.sample import Samples
from priorwise.studies.checks.variance import unequal_variance

# In order, since a check may allow for what those before it found.
CHECKS: dict[str, Callable[[Samples], Finding | None]] = {
    "autocorrelation": autocorrelation,
    "clustering": clustering,
    "few patients": few_patients,
    "many coefficients": many_coefficients,
    "dispersion": dispersion,
    "zeros": zeros,
    "outliers": outliers,
    "unequal variance": unequal_variance,
    "proportional hazards": proportional_hazards,
    "baseline hazard": baseline_hazard,
}
_DEPENDENCE = ("autocorrelation", "clustering")  # which cluster= allows for within its clusters
_DRAWS, _CHAINS = 200, 2  # of a fit without the beliefs
_VAGUE = 100  # times as wide, a belief that the posterior cannot do without no longer bends it

_found: WeakKeyDictionary[Result, Mapping[str, Finding]] = WeakKeyDictionary()


def findings(result: Result) -> Mapping[str, Finding]:
    """By name, worked out once. There are none for a fit that release 0.1.0 saved without rows."""
    if "checks" in result.stored:
        return result.stored["checks"]
    if result.model.rows is None and result.prepared.head is None:
        return {}
    if result not in _found:
        with np.errstate(all="ignore"):  # a statistic that is undefined passes
            _found[result] = _check(result)
    return _found[result]


def failures(result: Result) -> dict[str, Finding]:
    """The checks that speak."""
    return {name: each for name, each in findings(result).items() if not each.passed}


def check_table(result: Result) -> pd.DataFrame:
    """The findings as the table that users see."""
    if not (found := findings(result)):
        fitted_rows(result)
    return pd.DataFrame([each.row for each in found.values()], pd.Index(list(found), name="check"))


def without_idle_columns(result: Result) -> Result:
    """The same with none of the data's columns that neither the formula nor a check uses."""
    head, used = result.prepared.head, set(used_columns(result.design))
    if head is None or only(head, used) is head:
        return result
    with np.errstate(all="ignore"):
        used |= arrangements(result.design, *first_rows(result)).columns
    return replace(result, prepared=replace(result.prepared, head=only(head, used)))


def _allowed_for(model: Model) -> set[str]:
    """The checks that have nothing to test, because the model allows for what they look for."""
    if model.approximation is not None:  # a sandwich allows for any variance
        return {"dispersion", "zeros", "unequal variance"}
    return {"zeros"} if isinstance(model.family, ExtraZeros) else set()


def _check(result: Result) -> dict[str, Finding]:
    """A wrong belief that is kept bends the residuals, which can both feign and hide a misfit.

    So at any sign of either, the model is fitted again without its beliefs, and that is checked.
    """
    samples = Samples.of(result, result)
    found = _run(samples)
    model = result.model
    believes = model.bounds or stated_hyperpriors(model) or not all(s.default for s in model.sites)
    failed = not all(each.passed for each in found.values())
    has_residuals = samples.spread.count and not isinstance(model.family, PartialCox)
    if believes and (failed or (has_residuals and samples.spread.lean > LEANS)):
        found = _run(Samples.of(_without_beliefs(result), result))
    return _apart_from_history(result, found)


def _apart_from_history(result: Result, found: dict[str, Finding]) -> dict[str, Finding]:
    """A history that fails its pooling check bends them too, so the other checks leave it out."""
    pooled = {name: found[name] for name in map(check_name, result.model.history) if name in found}
    if all(each.passed for each in pooled.values()):
        return found
    alone = replace(result, model=without_history(result.prepared, result.model))
    if not has_posterior(alone.model):  # as for a single arm
        return found
    return _run(Samples.of(_without_beliefs(alone), result)) | pooled


def _run(samples: Samples) -> dict[str, Finding]:
    first, found = samples.first, dict[str, Finding]()
    if isinstance(first.result.model.family, PartialCox):  # the others need residuals
        return {"proportional hazards": proportional_hazards(samples) or Finding()}
    allowed = _allowed_for(first.result.model)
    for name, check in CHECKS.items():
        if (finding := Finding() if name in allowed else check(samples)) is not None:
            finding = beside_a_structure(finding, first.result, found.get("autocorrelation"))
            if first.result.model.approximation is not None and name not in _DEPENDENCE:
                finding = _beside_clusters(name, finding)
            found[name] = finding
            if not finding.passed:
                samples.failed[name] = finding
    return found | pooling(samples)


def _beside_clusters(name: str, finding: Finding) -> Finding:
    """A misfit can still bias the estimates, but their intervals are already wide enough."""
    if name == "outliers" and not finding.statistic > GROSS:
        return Finding(finding.statistic, finding.p_value)
    return replace(finding, widening={})


def _without_beliefs(result: Result) -> Result:
    from priorwise.inference.solve import solve
    from priorwise.studies.without import drop_sites

    given = without_hyperpriors(result.prepared, result.model)
    numbers = [number for number, site in enumerate(given.sites) if not site.default]
    model = replace(drop_sites(given, numbers), bounds=())
    if not has_posterior(model):
        vague = []
        for site in (given.sites[number] for number in numbers):
            values = site_draws(result, site)
            vague.append(replace(site, belief=Normal(values.mean(), _VAGUE * values.std())))
        model = replace(model, sites=(*model.sites, *vague), bounds=given.bounds)
    posterior = solve(model, _DRAWS, _CHAINS, result.stream("checks without beliefs"))
    return replace(result, model=model, posterior=posterior)
