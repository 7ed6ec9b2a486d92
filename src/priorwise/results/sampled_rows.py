"""Draws of an average over very many rows, from a sample of them and a control variate.

A few draws get all the rows. What the sample misses of those is nearly the same in each, so it is
added to every draw. If it varies too much, the sample grows, in the end to all the rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from priorwise.numerics.arrays import Floats
from priorwise.results.predictor import PredictorDraws
from priorwise.results.result import Result
from priorwise.results.splits import Split

FIRST_SAMPLE = 4000  # rows of each part: about half a second
WHOLE_DRAWS = 40  # they measure the error to a tenth of itself
TOLERANCE = 0.02  # for that error, in posterior sds. The Monte Carlo error of a 2.5% point is 0.04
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
        missed = known - found[:, ::step]
        allowed = TOLERANCE * known.std(axis=1) + 1e-12 * np.abs(known).max(axis=1)
        if np.all(missed.std(axis=1) <= allowed):
            return found + missed.mean(axis=1, keepdims=True)
        size *= _GROWTH
    return averages(predictor, split, shares)
