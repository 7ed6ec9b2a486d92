"""Whether an earlier study agrees with today's rows in all that has no drift, and so is pooled.

Each term gets the score test of its interaction with the study, and the family's scale gets
Levene's test on the quantile residuals. Group effects stay at their means, which is conservative.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from priorwise.data.history import title_of
from priorwise.data.rows import Rows
from priorwise.inference.reductions.expansion import working_factor
from priorwise.model.averages import curved_places
from priorwise.model.history import earlier_rows
from priorwise.model.model import Study
from priorwise.model.predictors import linear_predictors, offsets, whole_matrix, with_offsets
from priorwise.numerics.arrays import Floats
from priorwise.results.curves import typical_values, with_typical_columns
from priorwise.results.head import MOST_ROWS
from priorwise.results.predictor import mean_predictors
from priorwise.results.result import Result
from priorwise.studies.checks.finding import (
    CHANCE,
    FEWEST_ROWS,
    LEVEL,
    MATTERS,
    UNDERSTATES,
    Finding,
    strongest,
)
from priorwise.studies.checks.sample import Sample, Samples, copies_of, is_tabulated, spread_rows

POOLING = "pooling"
_PULL = 1.0  # in today's standard errors: a shift that matters, as in a belief's verdict
_MOST_COLUMNS = 300  # beyond which the priors settle the slopes, and the test would be slow
_ENOUGH = 30  # rows, whose residuals' size is more than a conflict in one term could account for
_MOST_NAMED = 3  # of a study's contradictions
_WIDE = "Normal(0, 2)"  # for a further level, whose likelihood may set no limit on one side
_ROUNDING = 1e-7  # of a column's length


class _Expansion(NamedTuple):
    """A log likelihood near the posterior mean: -|root @ step - residual|² / 2."""

    root: Floats
    residual: Floats


def check_name(study: Study) -> str:
    """That of the study's row among the checks."""
    return POOLING + f"[{study.label}]" * bool(study.label)


def pooling(samples: Samples) -> dict[str, Finding]:
    """A finding for each earlier study, beside today's rows alone."""
    today, found = samples.spread, {}
    result, model = today.result, today.result.model
    if not model.history or model.own_rows is None:
        return {}
    terms = _pooled_terms(result)
    tests = (len(terms) + model.hyperparameters[0].learned) * len(model.history)
    own = _expand(result, model.own_rows) if terms else None
    for study, rows in zip(model.history, earlier_rows(model), strict=True):
        then = _sample(today, replace(rows, frequency=np.round(rows.frequency / study.weight, 9)))
        each = [_scale(today, then, study, tests)]
        if own is not None:
            excess = max(_size(s) if s.count >= _ENOUGH else 1.0 for s in (today, then))
            each += _terms(result, terms, own, _expand(result, rows), study, tests, max(excess, 1))
        found[check_name(study)] = _together(each)
    return found


def _pooled_terms(result: Result) -> dict[str, list[int]]:
    """Those that have a drift are here too, and turn out to leave nothing to test."""
    layout = result.layout
    if len(layout.names) > _MOST_COLUMNS:
        return {}
    terms = dict(layout.terms)
    terms |= {layout.names[p.columns[0]]: (p.columns[0],) for p in layout.predictors if p.intercept}
    skipped = {at for smooth in layout.smooths for at in smooth.columns}
    skipped.update(*(study.drifts for study in result.model.history), [0][: result.model.intercept])
    free = {name: [at for at in columns if at not in skipped] for name, columns in terms.items()}
    return {name: columns for name, columns in free.items() if columns}


def _sample(today: Sample, rows: Rows) -> Sample:
    rows = with_typical_columns(today.result, rows)
    pick = copies_of if is_tabulated(rows, today.given) else spread_rows
    return today.of(pick(rows, today.generator, MOST_ROWS))


def _size(sample: Sample) -> float:
    """The residuals' root mean square, which is 1 under the model."""
    return float(np.sqrt(np.square(sample.residuals).mean()))


def _scale(today: Sample, then: Sample, study: Study, tests: int) -> Finding:
    scale = today.result.model.hyperparameters[0]
    if not scale.learned or min(today.count, then.count) < FEWEST_ROWS:
        return Finding()
    first, second = np.abs(today.residuals), np.abs(then.residuals)
    # Under the hypothesis both have one variance, which is that of either if it is the larger.
    error = max(first.std(), second.std()) * np.sqrt(1 / today.count + 1 / then.count)
    tail = special.stdtr(
        min(today.count, then.count) - 1, -abs(first.mean() - second.mean()) / error
    )
    size = _size(today)
    found = Finding(size / _size(then), min(2 * tests * float(tail), 1.0))
    if not (found.p_value < CHANCE and max(size, 1 / size) > MATTERS):
        return found
    remedy = f'"; {scale.name} ~ 1" and drift={{"{scale.name}~Intercept": {_WIDE}}}'
    return replace(
        found,
        widening={LEVEL: size} if size >= UNDERSTATES else {},
        misfit=f"Today's residuals are {found.statistic:.2g} times as wide as those of "
        f"{title_of(study.label)}, yet the two share one {scale.name}.",
        remedy=remedy,
        advice=f"To give each its own, refit with {remedy}.",
    )


def _expand(result: Result, rows: Rows) -> _Expansion:
    model, beta = result.model, result.posterior.coefficients.mean(axis=(0, 1))
    rows = with_typical_columns(result, rows)
    eta, given = mean_predictors(result, rows), offsets(rows)
    rows = with_offsets(rows, given + (eta - linear_predictors(model, rows, beta))[: len(given)])
    log_scale = float(model.unconstrain(typical_values(result))[0])
    columns = whole_matrix(model, rows), model.predictor_of
    factor = working_factor(replace(model, rows=rows), *columns, eta, log_scale, True, 1.0)
    return _Expansion(factor[:, :-1], factor[:, -1] - factor[:, :-1] @ beta)


def _terms(
    result: Result, terms: dict[str, list[int]], own: _Expansion, other: _Expansion, study: Study,
    tests: int, excess: float,
) -> list[Finding]:  # fmt: skip
    """Every coefficient is free, drifts too. The residuals are `excess` times too wide."""
    root, residual = (np.concatenate(pair) for pair in zip(own, other, strict=True))
    root = root / np.fmax(np.linalg.norm(root, axis=0), 1e-300)
    earlier, shared, found = np.arange(len(root)) >= len(own.root), _basis(root), []
    for name, columns in terms.items():
        extra = root[:, columns] * earlier[:, None]
        if not (basis := _basis(extra - shared @ (shared.T @ extra))).size:
            continue
        step = basis @ (basis.T @ residual) / excess
        tail = float(special.chdtrc(basis.shape[1], step @ step))
        finding = Finding(float(step @ step), min(tests * tail, 1.0))
        if finding.p_value < CHANCE and (pull := np.linalg.norm(step[~earlier])) > _PULL:
            misfit = (
                f"Today's rows contradict {title_of(study.label)} on {name}, which is pooled. "
                f"That moves the fit {pull:.1f} standard errors from what they say alone."
            )
            remedy, advice = _cure(result, name, columns)
            finding = replace(finding, misfit=misfit, remedy=remedy, advice=advice)
        found.append(finding)
    return found


def _basis(matrix: Floats) -> Floats:
    if not np.isfinite(matrix).all():
        return matrix[:, :0]
    left, sizes, _ = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(left[:, sizes > _ROUNDING])


def _cure(result: Result, name: str, columns: list[int]) -> tuple[str, str]:
    """The remedy, and the same in a sentence."""
    if columns[0] in (*result.model.ancillary, *curved_places(result.design)):
        advice = f"All studies must share {name}. Leave this one out, or carry its slopes with"
        return "leave the study out", f"{advice} as_prior()."
    remedy = f'drift={{"{name}": {_WIDE if name.endswith("~Intercept") else "Flat()"}}}'
    return remedy, f"To stop borrowing on {name}, refit with {remedy}."


def _together(found: list[Finding]) -> Finding:
    """The strongest, with the words of all that failed."""
    failed = sorted((each for each in found if not each.passed), key=lambda each: each.p_value)
    return replace(
        strongest(*found),
        widening=found[0].widening,
        misfit=" ".join(each.misfit for each in failed[:_MOST_NAMED]),
        advice=" ".join(each.advice for each in failed[:_MOST_NAMED]),
    )
