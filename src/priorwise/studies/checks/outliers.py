"""A few rows that do not belong with the others, such as a -99.99 that stands for missing."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
from scipy import special

from priorwise.numerics.arrays import Floats, Integers
from priorwise.results.discounted import discounts_rows
from priorwise.studies.checks.counts import is_binary
from priorwise.studies.checks.finding import CHANCE, FEWEST_ROWS, MATTERS, Finding, strongest
from priorwise.studies.checks.sample import Sample, Samples

LEANS = 4.5  # standard errors. Residuals that rise this surely with a column belong to another fit
GROSS = 8.0  # standard deviations. Rows that lie so far out are no part of a long tail,
_APART = 2.0  # if they also lie this many times as far as the next
_MOST = 0.2  # of the rows. More are no outliers, but another kind of row
_FAR = 2.5  # no residual nearer than this can be an outlier among ten or more
_SKEWED = 2.0  # in the place of MATTERS for counts and amounts, whose dispersion has a long tail
_SHRUNK = 0.6  # a visit whose typical residual is smaller owes its own sd to a few rows
_STRAYS = 6  # more rows that share a far value may be a level in their own right
_NAMED = 6
_CORRECT = "Correct any mistake, and leave a missing value blank."
_CODE = re.compile(r"-?9[9.]*9")


def outliers(samples: Samples) -> Finding | None:
    """In the response, or in a predictor. The statistic is in standard deviations."""
    sample = samples.spread
    if sample.count < FEWEST_ROWS:
        return Finding()
    found = _in_any_column(sample)
    if not found.passed or sample.share == 1:
        return found
    # Rows that the sample missed matter only if they moved the fit, and that the sample shows.
    square, count = np.square(sample.residuals).mean(), sample.count * sample.worth
    p_value = special.chdtr(count, count * square)
    inflated = p_value < CHANCE and square < MATTERS**-2
    if (every := sample.result.model.own_rows) is not None:
        return _in_any_column(sample.of(every)) if inflated or sample.lean > LEANS else found
    if not inflated:
        return found
    family = sample.result.model.family
    spread = "sigma" if family.has_sigma else "The model's spread"
    misfit = (
        f"{spread} is {square**-0.5:,.1f} times the spread of the {sample.count:,} "
        "residuals that were kept. Other rows hold outliers, or vary more."
    )
    remedy = 'family="lptn"' if family.gaussian else ""
    rather = f", or load the data and use {remedy}" * bool(remedy)
    advice = f"Look for a code such as -99.99 there{rather}."
    return Finding(float(square**-0.5), float(p_value), {}, misfit, remedy, advice)


def _in_any_column(sample: Sample) -> Finding:
    untested = is_binary(sample) or discounts_rows(sample.result.model.family)
    return strongest(Finding() if untested else _in_response(sample), _in_predictor(sample))


def _in_response(sample: Sample) -> Finding:
    """Rosner's (1983) test: each large residual against the spread of all smaller ones."""
    residuals, count = _unmasked(sample, sample.residuals), sample.count
    residuals = residuals - np.sort(residuals)[:, count // 2, None]
    distance = np.abs(residuals.mean(axis=0))
    order = np.argsort(-distance)
    smaller = np.cumsum(np.square(residuals).mean(axis=0)[order[:0:-1]])[::-1]
    left = count - 2 - np.arange(int(_MOST * count))
    ratios = distance[order[: len(left)]] / np.sqrt(smaller[: len(left)] / left)
    tested = np.union1d(np.flatnonzero(ratios > _FAR), [0])
    p_values = np.minimum(2 * (left[tested] + 2) * special.stdtr(left[tested], -ratios[tested]), 1)
    found = Finding(float(ratios[0]), float(p_values.min()))
    if not found.p_value < CHANCE:
        return found
    flagged = tested[p_values < CHANCE]
    beyond = distance[order[flagged]] / distance[order[flagged + 1]]
    gross = flagged[(ratios[flagged] > GROSS) & (beyond > _APART)]
    last = (gross if len(gross) else flagged)[-1]
    found = Finding(float(ratios[last]), found.p_value)
    return _weigh(sample, found, order[: last + 1], len(gross) > 0)


def _unmasked(sample: Sample, residuals: Floats) -> Floats:
    """Under unstructured(), outliers inflate their visit's sd and hide in it. This undoes that."""
    term, series = sample.result.design.series, sample.rows.series
    if term is None or series is None or not term.visits:
        return residuals
    residuals = residuals.copy()
    for visit in np.unique(series.time):
        own = series.time == visit
        centred = residuals[:, own] - np.median(residuals[:, own], axis=1, keepdims=True)
        spread = np.median(np.abs(centred)) / special.ndtri(0.75)
        if own.sum() >= FEWEST_ROWS and 0 < spread < _SHRUNK * centred.std():
            residuals[:, own] = centred / spread
    return residuals


def _weigh(sample: Sample, found: Finding, far: Integers, gross: bool) -> Finding:
    """Gross outliers bias the estimates. The rows of a long tail belong in them, and add noise."""
    sandwich, family, rows = sample.sandwich, sample.result.model.family, sample.rows
    widening = sandwich.by_deletion(far, sample.share) if gross else sandwich.empirical()
    found = replace(found, widening=sandwich.named(widening))
    scores = _unmasked(sample, sandwich.scores)[0]
    inflation = scores.std() / np.delete(scores, far).std()
    moves = gross and family.error_law and found.largest >= MATTERS
    if not moves and inflation < (MATTERS if family.error_law else _SKEWED):
        return found
    misfit = (
        f"In {_rows(sample, far)}, {sample.result.design.response} lies {found.statistic:,.1f} "
        f"standard deviations or more from the fit{_code(rows.values[far])}. That multiplies the "
        f"residuals' spread by {inflation:,.1f}."
    )
    found = _speaking(sample, found, misfit)
    if not gross and family.error_law and rows.values.min() > 0 and scores[far].min() > 0:
        return replace(found, advice=f"{found.advice} All lie above it, so a logarithm may do too.")
    return found


def _in_predictor(sample: Sample) -> Finding:
    """A value far beyond all of a column's others draws the fit to itself, and so has no large
    residual. It shows in the other rows, whose residuals then rise or fall with that column."""
    tests = []
    for column, far in _isolated(sample.rows.matrix):
        x = np.delete(sample.rows.matrix[:, column], far)
        x, residuals = x - x.mean(), np.delete(sample.residuals, far, axis=1)
        correlation = np.mean(residuals @ x / residuals.std(axis=1)) / np.sqrt(len(x) * (x @ x))
        left = max(len(x) * sample.worth - 2, 1)
        p_value = special.betainc(left / 2, 0.5, max(1 - correlation**2, 0))
        tests += [(float(p_value), column, far, x.std())] * bool(np.isfinite(p_value))
    if not tests:
        return Finding()
    p_value, column, far, spread = min(tests, key=lambda test: test[0])
    values, name = sample.rows.matrix[:, column], sample.result.design.names[column]
    distance = float(abs(values[far[0]] - np.median(values)) / spread)
    found = Finding(distance, min(p_value * len(tests), 1))
    if not found.p_value < CHANCE:
        return found
    sandwich = sample.sandwich
    found = replace(found, widening=sandwich.named(sandwich.by_deletion(far, sample.share)))
    if found.largest < MATTERS:
        return found
    misfit = (
        f"In {_rows(sample, far)}, {name} lies {distance:,.1f} standard deviations from its other "
        f"values{_code(values[far])}, and the other rows ask for another slope."
    )
    found = replace(_speaking(sample, found, misfit), column=name)
    if len(far) > _STRAYS:  # as at a top dose, which is not to be discounted
        bent = "If the value is real, the effect is not a line: give its rows a term of their own."
        return replace(found, remedy="correct the rows, or add a term", advice=f"{_CORRECT} {bent}")
    return found


def _isolated(matrix: Floats) -> list[tuple[int, Integers]]:
    """The columns whose least or greatest value is farther from the rest than those are from each
    other, with the few rows that hold it."""
    found: list[tuple[int, Integers]] = []
    step = max(2**20 // len(matrix), 1)
    for start in range(0, matrix.shape[1], step):
        ordered = np.sort(np.ascontiguousarray(matrix[:, start : start + step].T))
        for values in (ordered, ordered[:, ::-1]):
            ties = (values[:, : int(_MOST * len(matrix)) + 1] == values[:, :1]).sum(axis=1)
            nearest = values[np.arange(len(values)), ties]
            gap, width = np.abs(nearest - values[:, 0]), np.abs(values[:, -1] - nearest)
            for at in np.flatnonzero((ties <= _MOST * len(matrix)) & (gap > width) & (width > 0)):
                column = start + int(at)
                found.append((column, np.flatnonzero(matrix[:, column] == values[at, 0])))
    return found


def _rows(sample: Sample, far: Integers) -> str:
    """As in "rows 3, 8 and 12 more (counting from 1)"."""
    places = list(dict.fromkeys((sample.rows.position[far] + 1).tolist()))
    named = ", ".join(map(str, sorted(places[:_NAMED])))
    rest = f" and {len(places) - _NAMED:,} more" * (len(places) > _NAMED)
    among = f", among {sample.count:,} that were checked" * (sample.share < 1)
    return f"row{'s' * (len(far) > 1)} {named}{rest} (counting from 1{among})"


def _code(values: Floats) -> str:
    """A value is named only if it may be a code, since a saved fit keeps this sentence."""
    distinct, counts = np.unique(values, return_counts=True)
    text = f"{distinct[counts.argmax()]:.10g}"
    if not (_CODE.fullmatch(text) or counts.max() > max(len(values) / 2, 2)):
        return ""
    return f" ({'some ' * (len(distinct) > 1)}at {text}, which may stand for a missing value)"


def _speaking(sample: Sample, found: Finding, misfit: str) -> Finding:
    family = sample.result.model.family
    if family.error_law is None or discounts_rows(family):
        return replace(found, misfit=misfit, remedy="correct or drop the rows", advice=_CORRECT)
    advice = f'{_CORRECT} If the values are real, family="lptn" discounts them.'
    return replace(found, misfit=misfit, remedy='family="lptn"', advice=advice)
