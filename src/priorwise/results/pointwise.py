"""Draws for each row of the fitted data: its log likelihood, and a replicate of its response."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.model.errors import new_responses
from priorwise.numerics.arrays import Floats, Integers
from priorwise.results.predictor import PredictorDraws
from priorwise.results.result import Result
from priorwise.results.series import given_the_rest


def fitted_rows(result: Result, advice: str = "") -> Rows:
    """The fitted rows, but for any history's. `advice` ends the refusal if they are gone."""
    if not result.design.has_formula:
        raise PriorwiseError(
            f"This needs the fitted rows, and the fit was made from estimates. Fit rows.{advice}"
        )
    if (rows := result.model.own_rows) is None and result.stored:
        raise PriorwiseError(
            "This needs the fitted rows, and the fit was saved without them. Fit again, and to "
            f"keep the rows, use save(path, rows=True) or --save-rows.{advice}"
        )
    if rows is None:
        raise PriorwiseError(
            "This needs the fitted rows, which were streamed and not kept. Fit a data frame in "
            f"memory.{advice}"
        )
    return rows


def can_refit(result: Result) -> bool:
    """Whether the likelihood is at hand. A fit that was saved without its rows may lack it."""
    model = result.model
    reduced = model.triangle is not None and not (model.groups or model.errors or model.curves)
    return model.rows is not None or model.stream is not None or reduced


def refittable(result: Result) -> Result:
    """The result, unless its likelihood is lost."""
    if not can_refit(result):
        fitted_rows(result)
    return result


def log_likelihoods(result: Result, rows: Rows) -> Iterator[tuple[slice, Floats]]:
    """Chunks of shape (draws, rows). Each is for one copy of a row, whatever its frequency."""
    predictor = PredictorDraws(result)
    for part in predictor.chunks(len(rows.matrix)):
        yield part, log_likelihood(result, predictor, rows, part)


def log_likelihood(
    result: Result, predictor: PredictorDraws, rows: Rows, part: slice | Integers
) -> Floats:
    """(draws, rows in the part). Where errors depend on each other, it is given the other rows."""
    if result.model.errors:
        return given_the_rest(result.model, predictor, rows, part)
    given = rows.response[part], rows.size[part], predictor.scale
    return result.model.family.log_likelihood(predictor(rows, part).T, *given)


def replicates(result: Result, rows: Rows) -> Iterator[tuple[slice, Floats]]:
    """Chunks of shape (draws, rows) from the posterior predictive distribution."""
    predictor, model = PredictorDraws(result), result.model
    generator = np.random.default_rng(result.stream("replicates"))
    for part in [slice(None)] if model.errors else predictor.chunks(len(rows.matrix)):
        eta = predictor(rows, part).T
        yield part, new_responses(model, rows.take(part), eta, predictor.values, generator)
