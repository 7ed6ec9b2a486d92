"""What a fit's draws say of its curves, beyond their columns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from priorwise.data.rows import Rows
from priorwise.inference.posterior import Posterior
from priorwise.model.curves import Stocks, key_values, per_sd, rows_with, sd_ratio
from priorwise.model.model import Model, Site
from priorwise.numerics.arrays import Floats
from priorwise.results.result import Result

_LONG_TAIL = 1.5  # the sd, over half the width of the middle 68%. A Student on 3 degrees has 1.45


def site_draws(result: Result, site: Site) -> Floats:
    """Draws (chains, draws) of a belief's key. A fit that was saved without rows kept them."""
    if (kept := result.stored.get("curved keys", {}).get(site.key)) is not None:
        return kept
    posterior = result.posterior
    given = posterior.coefficients, posterior.hyperparameters
    return key_values(result.model, site, *given) + site.offset


def has_long_tail(model: Model, values: Floats) -> bool:
    """As a curved coefficient has where the data allow a line. Its sd then says nothing."""
    return bool(model.curves) and bool(values.std() > _LONG_TAIL * _half_range(values))


def centre_and_spread(model: Model, values: Floats) -> tuple[float, float]:
    """The mean and sd of these draws; with a long tail, a normal's with the same middle."""
    if has_long_tail(model, values):
        return float(np.median(values)), _half_range(values)
    return float(values.mean()), float(values.std(ddof=1))


def _half_range(values: Floats) -> float:
    return float(np.ptp(np.quantile(values, special.ndtr([-1, 1])))) / 2


def with_rises(result: Result) -> Posterior:
    """The draws as the defaults see them: each curved coefficient's, for its reference column."""
    model, posterior = result.model, result.posterior
    if not model.curves:
        return posterior
    found = result.stored.get("rises", posterior.coefficients).copy()
    for at in (per_sd(model, site) for site in model.sites):
        if at is not None:
            found[..., at] *= sd_ratio(model, at, posterior.hyperparameters)
    return replace(posterior, coefficients=found)


def typical_values(result: Result) -> Floats:
    """The hyperparameters' medians."""
    return np.median(result.posterior.hyperparameters, axis=(0, 1))


def with_typical_columns(result: Result, rows: Rows) -> Rows:
    """The same rows, for what reads their matrix: it then has the curves at those medians."""
    if not result.model.curves:
        return rows
    return rows_with(result.model, rows, typical_values(result), ordinary=False)


def final_stocks(result: Result) -> Stocks:
    """For each learned curve that carries, each draw's stocks where its series end."""
    model, states, found = result.model, result.design.recipe.states, {}
    if model.rows is None:
        return result.stored.get("stocks", {})
    values = np.concatenate(result.posterior.hyperparameters)
    for rows in (model.rows, *model.rows.further):
        for given in rows.curved.inputs if rows.curved else ():
            if (term := model.curves[given.term]).chain.carries:
                points = np.array([point for *_, point in states[term.chain.label]["ends"]])
                found[term.chain.label] = term.chain.stocks(given, term.parameters(values), points)
    return found
