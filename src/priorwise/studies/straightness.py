"""Whether the data can tell each curve from a straight line.

The curve's term gives way to one that is straight in the same input, with any carry-over kept. The
score test of adding the fitted curve back to that model then says what the bend is worth. The
prior on the curve gives it only a direction, so a vague one cannot feign a bend.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.curves.chain import Chain
from priorwise.data.rows import Rows
from priorwise.model.curves import rows_with
from priorwise.numerics.arrays import Floats
from priorwise.results.curves import typical_values
from priorwise.results.predictor import PredictorDraws, mean_predictors
from priorwise.results.result import Result
from priorwise.studies.checks.sandwich import Sandwich

_CLEAR = 2.0  # standard errors by which a curve must beat the line
_DRAWS = 500  # whose mean is the fitted curve


def straight_terms(result: Result) -> list[tuple[str, list[str]]]:
    """The curves that a line fits as well, with the parameters that bend them."""
    model, rows = result.model, result.model.rows
    if rows is None or not model.curves:
        return []
    found, eta = [], mean_predictors(result, rows, _DRAWS)
    for number, term in enumerate(model.curves):
        names = [term.chain.names[at] for at in _bending(term.chain) if term.scales[at] >= 0]
        with np.errstate(all="ignore"):
            if names and not _score(result, rows, eta, number) > _CLEAR:
                found.append((term.chain.label, names))
    return found


def _bending(chain: Chain) -> list[int]:
    """The places of the parameters of the curves that do not carry."""
    spans = zip(chain.curves, chain.firsts, (*chain.firsts[1:], len(chain.names)), strict=True)
    return [at for curve, first, end in spans if not curve.carries for at in range(first, end)]


def _score(result: Result, rows: Rows, eta: Floats, term: int) -> float:
    predictor, formulas = PredictorDraws(result, _DRAWS), (rows, *rows.further)
    added = np.zeros((len(formulas), len(rows.size)))
    for number, curved in enumerate(own.curved for own in formulas):
        if curved and (alone := curved.of_term(term)).columns:
            added[number] = predictor.mean_curved(alone, number)
    terms = list(result.model.curves)
    terms[term] = replace(terms[term], chain=terms[term].chain.carrying)
    lines = rows_with(replace(result.model, curves=tuple(terms)), rows, typical_values(result))
    return Sandwich(result, lines, eta, result).score_of(added)
