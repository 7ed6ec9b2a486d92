"""More variation, or other numbers of zeros, than a family allows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from priorwise.families import NegativeBinomial, Poisson
from priorwise.numerics.arrays import Floats
from priorwise.results.residuals import limits
from priorwise.studies.checks.finding import CHANCE, MATTERS, NEW, Finding
from priorwise.studies.checks.sample import Sample, Samples

_DISPERSED = {
    "poisson": "negative_binomial",
    "zero_inflated_poisson": "zero_inflated_negative_binomial",
    "hurdle_poisson": "hurdle_negative_binomial",
    "binomial": "beta_binomial",
}
_ZEROS_OF_ALL, _ZEROS_OF_EXPECTED = 0.03, 0.1  # a surplus or a shortage matters beyond both shares


def is_binary(sample: Sample) -> bool:
    """Whether each row has one of two outcomes, whose law its mean settles."""
    if sample.result.model.family.has_trials:
        return bool((sample.rows.size <= 1).all())
    response = sample.rows.response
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
    if family.name in _DISPERSED:
        remedy = f'family="{_DISPERSED[family.name]}"'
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
    expected, p_value = _zero_test(sample, special.ndtr(reached))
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
    if observed > expected and isinstance(family, Poisson):
        advice += " A negative binomial would not expect so many."
        if _dispersion_explains_zeros(sample):
            remedy = 'family="zero_inflated_negative_binomial"'
            advice = f'Try family="negative_binomial", and failing that {remedy}.'
    misfit = (
        f"{observed / sample.count:.0%} of the responses are zero, where the model expects "
        f"{expected / sample.count:.0%}."
    )
    return replace(found, misfit=misfit, remedy=remedy, advice=advice)


def _zero_test(sample: Sample, chances: Floats) -> tuple[float, float]:
    """The expected number, and a two-sided p-value from a Poisson law of the same variance."""
    expected, variance = (each.sum(axis=-1).mean() for each in (chances, chances - chances**2))
    gap = abs(np.count_nonzero(sample.rows.response == 0) - expected) * sample.worth
    variance = variance * sample.worth + 1e-12
    return float(expected), float(min(2 * special.gammainc(variance + gap, variance), 1))


def _dispersion_explains_zeros(sample: Sample) -> bool:
    """Whether the likeliest negative binomial with these means expects about as many."""
    family, rows, eta = NegativeBinomial(), sample.rows, sample.eta
    scales = np.geomspace(0.05, 6, 25)
    fits = family.log_likelihood(eta.repeat(len(scales), 0), rows.response, rows.size, scales)
    chances = family.cdf(0 * eta, eta, rows.size, scales[fits.sum(axis=1).argmax()])
    expected, p_value = _zero_test(sample, chances)
    return bool(p_value > 5 * CHANCE or expected > np.count_nonzero(rows.response == 0))
