"""Draws for each row of the fitted data: its log likelihood, and a replicate of its response."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.results.predictor import Predictor
from priorwise.results.result import Result


def fitted_rows(result: Result) -> Rows:
    """The rows that the model was fitted to."""
    if result.model.rows is None:
        raise PriorwiseError(
            "This needs the fitted rows, which were streamed and not kept. Fit a data frame."
        )
    return result.model.rows


def log_likelihoods(result: Result, rows: Rows) -> Iterator[tuple[slice, Floats]]:
    """Chunks of shape (draws, rows). Each is for one copy of a row, whatever its frequency."""
    predictor, family = Predictor(result), result.model.family
    for part in predictor.chunks(len(rows.matrix)):
        eta = predictor(rows, part).T
        yield (
            part,
            family.log_likelihood(eta, rows.response[part], rows.size[part], predictor.scale),
        )


def replicates(result: Result, rows: Rows) -> Iterator[tuple[slice, Floats]]:
    """Chunks of shape (draws, rows) from the posterior predictive distribution."""
    predictor, family = Predictor(result), result.model.family
    generator = np.random.default_rng(result.stream("replicates"))
    for part in predictor.chunks(len(rows.matrix)):
        eta = predictor(rows, part).T
        yield part, family.sample(eta, rows.size[part], predictor.scale[:, None], generator)
