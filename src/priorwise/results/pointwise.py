"""Draws for each row of the fitted data: its log likelihood, and a replicate of its response."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from priorwise.data.design.design import Design
from priorwise.data.rows import Rows
from priorwise.data.table import Table
from priorwise.data.variables import with_matrix
from priorwise.errors import PriorwiseError
from priorwise.model.errors import new_responses
from priorwise.numerics.arrays import Floats, Integers
from priorwise.results.predictor import PredictorDraws
from priorwise.results.result import Result
from priorwise.results.series import given_the_rest


def in_memory(result: Result, advice: str = "") -> Result:
    """With its rows, which a stream is read in for. `advice` ends the refusal if they are gone."""
    if not result.design.has_formula:
        raise PriorwiseError(
            f"This needs the fitted rows, and the fit was made from estimates. Fit rows.{advice}"
        )
    if result.model.rows is not None:
        return result
    if result.prepared.stream is not None:
        prepared = result.prepared.in_memory()
        model = replace(result.model, rows=prepared.rows, stream=None)
        return replace(result, prepared=prepared, model=model)
    if result.stored:
        raise PriorwiseError(
            "This needs the fitted rows, and the fit was saved without them. Fit again, and to "
            f"keep the rows, use save(path, rows=True) or --save-rows.{advice}"
        )
    raise PriorwiseError(
        "This needs the fitted rows, which were streamed and not kept. Fit a data frame in "
        f"memory.{advice}"
    )


def fitted_rows(result: Result, advice: str = "") -> Rows:
    """Those rows, but for any history's."""
    rows = in_memory(result, advice).model.own_rows
    assert rows is not None
    return rows


def fitted_table(result: Result, advice: str = "") -> Table:
    """Their variables."""
    result = in_memory(result, advice)
    return with_matrix(result.design, fitted_rows(result), result.prepared.variables)


def observations(design: Design, rows: Rows) -> Floats:
    """How many each row stands for: its frequency, times any trials."""
    return rows.frequency * rows.size if design.recipe.weights.trials else rows.frequency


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
