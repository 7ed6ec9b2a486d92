"""Slopes that are inflated by many other coefficients, each learned from few rows.

This is the incidental parameter problem (Neyman and Scott 1948), and overfitting in general. With
p coefficients and n rows, about p/n of a log odds ratio is bias (Cordeiro and McCullagh 1991). That
is a rough figure: by simulation it is right to a factor of two or three, in the families checked.
"""

from __future__ import annotations

import numpy as np

from priorwise.data.design.design import Design
from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.families.levels import Levelled
from priorwise.families.zeros import ExtraZeros
from priorwise.model.model import Predictor
from priorwise.numerics.arrays import Booleans, Floats, distinct_rows
from priorwise.results.result import Result
from priorwise.studies.checks import remedies
from priorwise.studies.checks.arrangement import MANY_LEVELS
from priorwise.studies.checks.finding import MATTERS, Finding
from priorwise.studies.checks.sample import Sample, Samples

_INFLATED = 0.1  # of an estimate; a smaller bias is let pass, however precise the data are
_MOST_INFLATED = 0.5  # as for pairs. A level with fewer rows says nothing of a slope
_VAGUE = 3  # posterior sds. A wider belief does little to shrink its coefficient


def many_coefficients(samples: Samples) -> Finding | None:
    """The rows for each unshrunk coefficient. It is no test, so it has a row only if it speaks."""
    sample = samples.spread
    model, unshrunk = sample.result.model, _unshrunk(sample.given)
    found = [
        _of_predictor(sample, predictor, rows, unshrunk[predictor.columns])
        for predictor, rows in zip(
            model.predictors, (sample.rows, *sample.rows.further), strict=True
        )
    ]
    worst = max(found, key=lambda each: each.largest, default=Finding())
    return None if worst.passed else worst


def _liability(family: Family, predictor: Predictor, rows: Rows) -> float:
    """From 0 to 1. To integrate out the levels of a Poisson count or an amount leaves no bias.

    A censored amount has it through its open ends, and a dispersed count through its zeros.
    """
    if isinstance(family, Levelled) or predictor.name == "zero":
        return 1.0
    family = family.base if isinstance(family, ExtraZeros) else family
    if predictor.name:
        return 0.0
    if rows.censored and family.has_sigma:
        return float(np.isinf(rows.response[:, :2]).any(axis=1).mean())
    if rows.censored or family.has_trials:
        return 1.0
    dispersed = family.discrete and (family.scale_name or family.further)
    return float(np.mean(rows.response == 0)) if dispersed else 0.0


def _of_predictor(sample: Sample, predictor: Predictor, rows: Rows, unshrunk: Booleans) -> Finding:
    result, count = sample.result, int(unshrunk.sum())
    copies = rows.size * np.fmax(rows.frequency, 1) / sample.share
    liability = _liability(result.model.family, predictor, rows)
    if count < MANY_LEVELS or liability * count < _INFLATED * copies.sum():
        return Finding()
    design = result.design.further.get(predictor.name, result.design)
    slopes = np.ptp(rows.matrix, axis=0) > 0
    for columns in (*_long_terms(design).values(), *(own.columns for own in design.smooths)):
        slopes[list(columns)] = False
    leverage = _others_leverage(rows.matrix, copies, unshrunk, slopes)
    shares = liability * np.fmin(leverage, _MOST_INFLATED)
    drawn = result.posterior.coefficients[..., predictor.columns[slopes]]
    bias = shares * drawn.mean(axis=(0, 1)) / drawn.std(axis=(0, 1))
    factor = np.where(shares >= _INFLATED, np.sqrt(1 / (1 - shares) + bias**2), 1)
    names = [result.model.names[at] for at in predictor.columns[slopes]]
    statistic, widening = copies.sum() / count, dict(zip(names, factor.tolist(), strict=True))
    if not factor.max(initial=1) >= MATTERS:
        return Finding()
    misfit = (
        f"{count:,} coefficients are learned from {copies.sum():,.0f} "
        f"{'trials' if rows.size.max() > 1 else 'rows'}. That inflates the slopes, by roughly "
        f"{1 / (1 - shares[factor.argmax()]) - 1:.0%}."
    )
    remedy, advice = _remedy(sample, design, rows, unshrunk)
    return Finding(statistic, widening=widening, misfit=misfit, remedy=remedy, advice=advice)


def _unshrunk(result: Result) -> Booleans:
    """The coefficients that have no more than a default or a vague belief."""
    model, drawn = result.model, result.posterior.coefficients
    free = np.ones(len(model.names), bool)
    for block in model.blocks:
        free[block.columns] &= block.default and block.scale is None
    for site in (site for site in model.sites if not site.default):
        if len(at := np.flatnonzero(site.weights)) == 1:
            free[at] &= site.belief.scale > _VAGUE * np.std(site.weights[at] * drawn[..., at])
    return free


def _others_leverage(
    matrix: Floats, copies: Floats, unshrunk: Booleans, slopes: Booleans
) -> Floats:
    """p/n where it counts: the leverage of the other columns on the rows that inform each slope."""
    centred = np.sqrt(copies)[:, None] * (matrix - np.average(matrix, 0, copies))
    centred /= np.linalg.norm(centred, axis=0) + 1e-300
    free = centred[:, unshrunk]
    solved = free @ np.linalg.pinv(free.T @ free, 1e-10, hermitian=True)
    apart = centred[:, slopes] - solved @ (free.T @ centred[:, slopes])  # from the other columns
    apart[:, unshrunk[slopes]] = solved[:, slopes[unshrunk]]
    weights = apart**2 / (np.square(apart).sum(axis=0) + 1e-300)
    others = np.einsum("ij,ij->i", solved, free)[:, None] - weights * unshrunk[slopes]
    return np.sum(weights * others / copies[:, None], axis=0)


def _long_terms(design: Design) -> dict[str, tuple[int, ...]]:
    """But for smooths, whose linear parts count as slopes."""
    smooths = {smooth.name for smooth in design.smooths}
    terms = ((term, own) for term, own in design.terms.items() if term not in smooths)
    return {term: own for term, own in terms if len(own) >= MANY_LEVELS - 1}


def _remedy(sample: Sample, design: Design, rows: Rows, unshrunk: Booleans) -> tuple[str, str]:
    """That for a factor, if one has most of the coefficients."""
    for term, columns in _long_terms(design).items():
        factor, *others = design.products[columns[0]]
        plain = not others and factor.node.operation in ("column", "C")
        if plain and 2 * unshrunk[list(columns)].sum() > unshrunk.sum():
            level = distinct_rows(rows.matrix[:, columns])[1]
            binary = sample.result.model.family.has_trials and (rows.size == 1).all()
            matched = binary and (np.bincount(level, rows.values) <= 1).all()  # one may be lost
            return remedies.for_many_levels(sample.result, term, factor.node, bool(matched))
    return remedies.FOR_MANY_SLOPES
