"""Draws of an average over very many rows, from a sample of them and a control variate.

A few draws get all the rows. What the sample misses of those is nearly linear in the parameters, so
that regression corrects every draw. If it errs too much, the sample grows, in the end to all rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from priorwise.numerics.arrays import Floats
from priorwise.results.predictor import PredictorDraws
from priorwise.results.result import Result
from priorwise.results.splits import Split

FIRST_SAMPLE = 1000  # rows of each part: about a tenth of a second
WHOLE_DRAWS = 40  # they measure the error to a tenth of itself
TOLERANCE = 0.02  # for that error, in posterior sds. The Monte Carlo error of a 2.5% point is 0.04
_MOST_REGRESSORS = 14  # past which so few draws fit only a constant
_GROWTH = 4  # of the sample, which must also be this many times smaller than the rows


def average_draws(
    result: Result, split: Split, shares: Floats,
    values: Callable[[PredictorDraws, Any], Floats], each: int,
    finish: Callable[[Floats], Floats] = np.positive,
) -> Floats:  # fmt: skip
    """`finish` of `Split.draws`. Its answer is what is held to the tolerance."""

    def averages(predictor: PredictorDraws, own: Split, shares: Floats) -> Floats:
        return finish(own.draws(predictor, shares, lambda at: values(predictor, at), each))

    predictor, size, known = PredictorDraws(result), FIRST_SAMPLE, None
    step, counts = -(-predictor.count // WHOLE_DRAWS), np.bincount(split.codes + 1)
    while _GROWTH * np.minimum(counts[1:], size).sum() < len(shares):
        if known is None:
            known = averages(PredictorDraws(result, WHOLE_DRAWS), split, shares)
        uniform = np.random.default_rng(result.stream("sampled rows")).random(len(shares))
        chosen = uniform * counts[split.codes + 1] < size
        some = Split(np.where(chosen, split.codes, -1), split.index)
        # In each part, the sample's shares add up to what all the rows' do.
        totals = np.append(0, split.totals(shares, np.ones((len(shares), 1))))
        found = averages(predictor, some, some.shares(shares) * totals[some.codes + 1])
        correction, errors = _regressed(result, known - found[:, ::step], step)
        allowed = TOLERANCE * known.std(axis=1) + 1e-12 * np.abs(known).max(axis=1)
        if np.all(errors <= allowed):
            return found + correction
        size *= _GROWTH
    return averages(predictor, split, shares)


def _regressed(result: Result, missed: Floats, step: int) -> tuple[Floats, Floats]:
    """What is missed in every draw, from each `step`th; and that one's leave-one-out error."""
    posterior, slopes = result.posterior, np.hstack([p.columns for p in result.model.predictors])
    draws = np.concatenate(
        [posterior.coefficients[..., slopes], posterior.hyperparameters], axis=-1
    )
    draws = draws.reshape(result.draw_count, -1)
    draws = draws[:, np.ptp(draws, axis=0) > 0]
    few = draws.shape[1] <= min(_MOST_REGRESSORS, missed.shape[1] // 2)
    standard = (draws - draws.mean(axis=0)) / draws.std(axis=0) if few else draws[:, :0]
    low, high = standard[::step].min(axis=0), standard[::step].max(axis=0)
    reach = (high - low) / 2  # a line is not followed far into a long tail
    columns = np.column_stack([np.ones(len(draws)), standard.clip(low - reach, high + reach)])
    weights = columns @ np.linalg.pinv(columns[::step])
    correction = missed @ weights.T
    errors = (missed - correction[:, ::step]) / (1 - np.diag(weights[::step])).clip(1e-12)
    return correction, np.sqrt(np.mean(errors**2, axis=1))
