"""More variation, or other numbers of zeros, than a family allows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from priorwise.families import NegativeBinomial
from priorwise.families.fixed_variance import dispersed_name
from priorwise.results.residuals import limits
from priorwise.studies.checks.finding import CHANCE, MATTERS, NEW, Finding
from priorwise.studies.checks.sample import Sample, Samples

_ZEROS_OF_ALL, _ZEROS_OF_EXPECTED = 0.03, 0.1  # a surplus or a shortage matters beyond both shares


def is_binary(sample: Sample) -> bool:
    """Whether each row has one of two outcomes, whose law its mean settles."""
    if sample.result.model.family.has_trials:
        return bool((sample.rows.size <= 1).all())
    response = sample.rows.values
    two = ((response == response.min()) | (response == response.max())).all()
    return bool(two and not sample.result.model.family.discrete)


def dispersion(samples: Samples) -> Finding | None:
    """The responses' variance over the model's, for counts, and for a scale that the user set."""
    sample = samples.spread
    family, scale = sample.result.model.family, sample.result.model.hyperparameters[0]
    stated = family.scale_name is not None and not scale.default and scale.weights is None
    if is_binary(sample) or not (family.discrete or stated):
        return None
    sandwich, count = sample.sandwich, sample.count * sample.worth
    squares = np.square(sandwich.scores[0])
    p_value = special.chdtrc(count, count * np.square(sample.residuals).mean())
    found = Finding(float(squares.mean()), float(p_value))
    if not p_value < CHANCE:
        return found
    ratio = float(squares.sum() / (1 - sandwich.leverage).sum())
    widening = sandwich.named(sandwich.by_variances(ratio), sandwich.empirical())
    found = Finding(ratio, float(p_value), widening | {NEW: max(ratio, 1) ** 0.5})
    if ratio < MATTERS**2:
        return found
    if dispersed := dispersed_name(family):
        remedy = f'family="{dispersed}"'
        advice = f"Refit with {remedy}."
    elif stated:
        remedy = "sigma=None" if family.has_sigma else f'family="{family.name}"'
        advice = f"Let the data set {scale.name}, with {remedy}."
        advice += " If it is truly known, give each row an effect of its own, as in (1 | row)."
    else:
        remedy = "+ (1 | row)"
        advice = f"Number the rows in a column, and refit with {remedy}."
    misfit = f"The responses' variance is {ratio:,.1f} times what the model allows."
    return replace(found, misfit=misfit, remedy=remedy, advice=advice)


def zeros(samples: Samples) -> Finding | None:
    """The number of zeros over the number that the model expects."""
    sample = samples.spread
    family, rows = sample.result.model.family, sample.rows
    if not family.discrete or is_binary(sample):
        return None
    reached = limits(sample.result, replace(rows, response=0 * rows.response), *sample.drawn)[1]
    observed = int(np.count_nonzero(rows.response == 0))
    chances = special.ndtr(reached)
    expected = float(chances.sum(axis=1).mean())
    variance = np.sum(chances - chances**2, axis=1).mean() * sample.worth
    gap = abs(observed - expected) * sample.worth  # against a Poisson law of the same variance
    p_value = float(min(2 * special.gammainc(variance + gap, variance), 1))
    found = Finding(observed / expected, p_value)
    if not p_value < CHANCE:
        return found
    found = replace(found, widening=sample.sandwich.named(sample.sandwich.empirical()))
    small = abs(observed - expected) < max(
        _ZEROS_OF_ALL * sample.count, _ZEROS_OF_EXPECTED * expected
    )
    if small or (observed < expected and family.has_trials):
        return found
    remedy = f'family="{"zero_inflated" if observed > expected else "hurdle"}_{family.name}"'
    advice = f"Refit with {remedy}."
    if observed > expected and dispersed_name(family) == NegativeBinomial.name:
        advice += " That suits these counts better than a negative binomial."
        if _dispersion_fits_better(sample):
            remedy = 'family="zero_inflated_negative_binomial"'
            advice = f'Try family="negative_binomial", and failing that {remedy}.'
    misfit = (
        f"{observed / sample.count:.0%} of the responses are zero, where the model expects "
        f"{expected / sample.count:.0%}."
    )
    return replace(found, misfit=misfit, remedy=remedy, advice=advice)


def _dispersion_fits_better(sample: Sample) -> bool:
    """Whether, with these means, a negative binomial is likelier than Poisson counts and zeros."""
    y, size, eta = sample.rows.response, sample.rows.size, sample.eta
    scales, counted = np.geomspace(0.05, 6, 20), np.linspace(0.05, 0.99, 20)[:, None]
    dispersed = NegativeBinomial().log_likelihood(eta.repeat(len(scales), 0), y, size, scales)
    family = sample.result.model.family
    counts = family.log_likelihood(eta - np.log(counted), y, size, np.ones(len(counted)))
    inflated = np.logaddexp(np.log(counted) + counts, np.log((1 - counted) * (y == 0)))
    return bool(dispersed.sum(axis=1).max() > inflated.sum(axis=1).max())
