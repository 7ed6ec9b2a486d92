"""What each term adds to the fitted total, and what each unit of its column returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.design.curves import source
from priorwise.data.design.design import Design
from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.censoring import is_timed
from priorwise.model.predictors import is_plain
from priorwise.numerics.arrays import Floats, Integers
from priorwise.results.amount import Logarithm, to_amount
from priorwise.results.intervals import percent, select_quantiles, tails
from priorwise.results.pointwise import fitted_rows, fitted_table, observations
from priorwise.results.predictor import PredictorDraws
from priorwise.results.response_scale import logarithm_to_undo, mean_amounts, no_mean
from priorwise.results.result import Result
from priorwise.results.sampled_rows import average_draws
from priorwise.results.splits import Split, crossed, names_in

BASELINE = "Intercept"  # the row for what is left with every term at zero

Means = Callable[[Floats, Floats, Floats], Floats]  # of eta, the scale and each row's size


def contributions(
    result: Result, by: Any = None, scale: str = "response", prob: float = 0.95,
    columns: Callable[[list[str]], pd.DataFrame] | None = None,
) -> pd.DataFrame:  # fmt: skip
    """A row for each term, within each part of the rows. `columns` gives the fitted data's."""
    design, rows, ends = result.design, fitted_rows(result), tails(prob)
    means, units = amount_of(result, scale)
    terms, names = [term for term in design.terms if term != BASELINE], names_in(by)
    split = Split.whole(len(rows.size), "")
    if names and columns:
        split = Split.by(columns(names), np.ones(len(rows.size), bool))
    counts = observations(design, rows)
    coefficients = np.concatenate(result.posterior.coefficients)

    def values(predictor: PredictorDraws, at: Integers) -> Floats:
        own = rows.take(at)
        each = _without_each(result, predictor, coefficients[predictor.drawn], own, terms)
        found = np.stack([means(eta, predictor.scale, own.size) for eta in each], axis=1)
        found[:, 2:] = found[:, :1] - found[:, 2:]
        return found

    found = average_draws(result, split, counts, values, len(terms) + 2)
    whole, added = np.split(found.reshape(len(split.index), -1, result.draw_count), [1], axis=1)
    spent = split.totals(rows.frequency, _inputs(result, [BASELINE, *terms])).ravel()
    with np.errstate(all="ignore"):
        share = (added.mean(axis=-1) / whole.mean(axis=-1)).ravel()
        summary = np.array([added.mean(axis=-1), *select_quantiles(added, ends)]).reshape(3, -1)
        returns = summary / np.where(spent > 0, spent, np.nan)
    first, second = (
        [of, *(f"{of}_{percent(end)}" for end in ends)] for of in ("contribution", "return")
    )
    index = crossed(split.index, [BASELINE, *terms], "term" + "_" * ("term" in names))
    return pd.DataFrame(
        np.column_stack([*summary, share, spent, *returns]),
        index if names else index.droplevel(0),
        pd.Index([*first, "share", "units", *second], name=units),
    )


def adds_up(result: Result) -> bool:
    """Whether the response does so over the rows: categories and times to an event do not."""
    design, timed = result.design, is_timed(result.model.family)
    return not (design.levels or (timed and design.recipe.formula.response.operation == "Surv"))


def amount_of(result: Result, scale: str = "response") -> tuple[Means, str]:
    """The mean response, with any logarithm on the left side undone; and what it is the mean of."""
    design, family = result.design, result.model.family
    if not adds_up(result):
        raise PriorwiseError(
            "This needs a response that adds up over the rows, and categories and times to an "
            "event do not. Compare two tables with contrast(average=True)."
        )
    logged = isinstance(to_amount(design, family), Logarithm) and family.error_law is not None
    logarithm = logarithm_to_undo(result, scale) if logged or scale != "response" else None

    def means(eta: Floats, scale: Floats, size: Floats) -> Floats:
        if logarithm is None:
            return family.mean_response(eta, scale, size[:, None])
        if np.isinf(found := mean_amounts(result, logarithm, eta, scale, size)).any():
            raise PriorwiseError(f'{no_mean(result)} Or use scale="formula".')
        return found

    return means, f"the amount in {design.response}" if logarithm else design.response


def _without_each(
    result: Result, predictor: PredictorDraws, coefficients: Floats, rows: Rows, terms: list[str]
) -> Iterator[Floats]:
    """Draws of eta: as fitted, with all these terms at zero, and then with each alone at zero."""
    eta, plain = predictor(rows, slice(None)), is_plain(rows)
    parts = []
    for term in terms:
        places = result.design.terms[term]
        own = [at for at in places if plain[at]]
        parts.append(rows.matrix[:, own] @ coefficients[:, own].T)
        if rows.curved and not own:
            columns = (each for each in rows.curved.columns if each.column in places)
            parts[-1] = predictor.curved(replace(rows.curved, columns=tuple(columns)))
    yield eta
    for part in (sum(parts), *parts):
        less = eta.copy()
        main = less if result.model.single else less[:, 0]
        main -= part
        yield less


def _inputs(result: Result, terms: list[str]) -> Floats:
    """(rows, terms): the column that each is measured in, or NaN. It is never negative."""
    table = fitted_table(result)
    found = np.full((len(table), len(terms)), np.nan)
    for own, term in zip(found.T, terms, strict=True):
        if (name := _input_of(result.design, term)) in table.columns:
            values = table.numbers(str(name))
            own[:] = values if values.min() >= 0 else np.nan
    return found


def _input_of(design: Design, term: str) -> str | None:
    """The one variable of a term that is it, or a curve of it, times any factors.

    Of spend per head, as in `saturate(tv / people)`, it is the spend.
    """
    recipe = design.recipe
    labels = design.term_factors.get(term, ())
    nodes = [
        recipe.formula.factors[at] for at in labels if "levels" not in recipe.states.get(at, ())
    ]
    if len(nodes) != 1 or nodes[0].operation not in ("column", "curve"):
        return None
    node = source(nodes[0]) if nodes[0].operation == "curve" else nodes[0]
    names = set((node.arguments[0] if node.operation == "Div" else node).inputs())
    return names.pop() if len(names) == 1 else None
