"""An unstructured covariance that is learned from too few patients for what the visits share.

A coefficient that visits share is weighted by the covariance. If its estimate has the variance Φ
given that, and varies by Λ with it, its error's variance is Φ + Λ, and Φ is understated by Λ
(Kenward and Roger 1997). The posterior understates Φ by as much again, so its own variance lacks
2Λ. No prior mends that without widening the coefficients of single visits, whose Λ is zero.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.model.errors import new_responses
from priorwise.studies.checks import remedies
from priorwise.studies.checks.finding import MATTERS, Finding
from priorwise.studies.checks.sample import Samples
from priorwise.studies.checks.sandwich import Sandwich

_ENOUGH = 6  # patients for each visit. The widening is at most about √((n + v) / (n - v))
_DRAWS, _SIMULATED = 40, 50  # covariances, and sets of errors: they fix Λ to about a tenth


def few_patients(samples: Samples) -> Finding | None:
    """The patients for each visit. It is no test, so it has a row only where it speaks."""
    sample, term = samples.first, samples.first.result.design.series
    if term is None or len(term.labels) >= _ENOUGH * len(term.visits):
        return None
    model, values = sample.result.model, sample.result.posterior.hyperparameters
    values, zeros = values.reshape(-1, values.shape[-1]), np.zeros((_SIMULATED, sample.count))
    typical = np.median(values, axis=0, keepdims=True)
    errors = new_responses(model, sample.rows, zeros, typical, sample.generator)
    given = sample.result, sample.rows, sample.eta, sample.given
    drawn = values[:: max(len(values) // _DRAWS, 1)]
    shifts, variances = zip(*(Sandwich(*given, at).estimates(errors) for at in drawn), strict=True)
    widening = np.sqrt(1 + 2 * np.var(shifts, axis=0).mean(axis=0) / np.mean(variances, axis=0))
    patients, visits = len(term.labels), len(term.visits)
    found = Finding(patients / visits, widening=sample.sandwich.named(widening))
    if not found.largest >= MATTERS:
        return None
    misfit = (
        f"{patients} patients say little of how {visits} visits are correlated, and a coefficient "
        "that the visits share depends on that."
    )
    remedy, advice = remedies.for_few_patients(sample.result, term)
    return replace(found, misfit=misfit, remedy=remedy, advice=advice)
