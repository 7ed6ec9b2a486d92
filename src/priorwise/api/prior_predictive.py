"""`prior_predictive`: what the priors say of the data, before any are seen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priorwise.api.boundary import public
from priorwise.api.fit import check_applicable
from priorwise.api.formulas import completed
from priorwise.api.options import choose_seed, refuse_unknown, whole_number
from priorwise.api.planned import load, prepare_planned, response_columns, stand_in, with_triangle
from priorwise.data.columns import listing
from priorwise.data.history import History
from priorwise.data.prepare import prepare
from priorwise.errors import PriorwiseError, harmless
from priorwise.families import resolve
from priorwise.families.base import Family
from priorwise.families.hazards import LearnedBaseline
from priorwise.families.levels import Levelled
from priorwise.model.build import build_model
from priorwise.model.defaults import AT_MEANS
from priorwise.model.further import without_floors
from priorwise.model.model import Model
from priorwise.model.response import checked
from priorwise.model.times import for_times
from priorwise.priors import checks
from priorwise.priors.base import Spread
from priorwise.results.draws import Draws
from priorwise.results.levels import by_level
from priorwise.studies.prior.draw import draw_prior, draw_responses

MOST_VALUES = 10**8  # draws × (rows + parameters)


@public
@dataclass(frozen=True, eq=False, repr=False)
class PriorPredictive:
    """Tables with a row for each draw from the prior.

    For categories, `mean` has each row's probability of each level, and a `response` is a place
    among the levels, from 0.
    """

    parameters: pd.DataFrame  # a column for each coefficient, learned scale and group effect
    mean: pd.DataFrame  # a column for each row of the data: its expected response, per trial
    response: pd.DataFrame  # likewise: a simulated response
    seed: int

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """For each row of the data, the median and central interval of its mean and its response.

        They are quantiles because robust priors have no mean.
        """
        tail = (1 - checks.number(prob, "prob", 0, 1)) / 2
        levels = {"low": tail, "median": 0.5, "high": 1 - tail}
        columns: dict[str, Any] = {}
        tables = {"mean": self.mean, "response": self.response}
        if self.mean.shape != self.response.shape:
            tables = {"probability": self.mean}
        for name, draws in tables.items():
            found = np.quantile(draws, list(levels.values()), axis=0, method="inverted_cdf")
            columns.update(zip((f"{name}_{level}" for level in levels), found, strict=True))
        return pd.DataFrame(columns, index=self.mean.columns)

    def __repr__(self) -> str:
        table = self.summary().to_string(max_rows=20, float_format="{:.4g}".format)
        table = "\n".join(map(harmless, table.split("\n")))  # its index is the user's text
        return f"{len(self.mean):,} draws from the prior, with 95% intervals:\n{table}"


@public
def prior_predictive(
    formula: str,
    data: Any,
    *,
    family: str | Family = "gaussian",
    priors: Any = None,
    sigma: Spread | float | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    history: History | Sequence[History] | None = None,
    trials: str | None = None,
    event: Any = None,
    freq_weights: str | None = None,
    var_weights: str | None = None,
    cluster: str | None = None,
    missing: str = "drop",
    sheet: str | int | None = None,
    draws: int = 1000,
    seed: int | None = None,
    jobs: int | None = None,
    **unknown: Any,
) -> PriorPredictive:
    """Draw parameters from the prior, and responses from them. The arguments are those of `fit`.

    The data need a response only where a default prior follows it. `cluster` widens a likelihood,
    so it changes nothing here. A `history` is refused.

    Raises:
        PriorwiseError: If a prior is improper: flat, CTN or Jeffreys.
    """
    refuse_unknown(prior_predictive, unknown)
    if history is not None:
        raise PriorwiseError(
            "A history is data, and this draws from the priors alone. Leave history out. To see "
            "what it implies, fit its rows, and predict the planned ones from that fit."
        )
    draws, seed, law = whole_number("draws", draws, 1), choose_seed(seed), resolve(family)
    formula = completed(formula, law, priors)
    frame = load(data, formula, sheet, trials, freq_weights, var_weights)
    beliefs = {"priors": priors, "sigma": sigma, "bounds": bounds}
    weights = {"trials": trials, "freq_weights": freq_weights, "var_weights": var_weights}
    model = _model(formula, frame, law, beliefs, event, {**weights, "missing": missing})
    assert model.rows is not None
    width = len(model.rows.matrix) + len(model.names) + sum(len(g.levels) for g in model.groups)
    if draws * width > MOST_VALUES:
        raise PriorwiseError(
            f"{draws:,} draws of {width:,} rows and parameters are more than {MOST_VALUES:,} "
            "numbers. Ask for fewer draws, or pass fewer rows."
        )
    generator = np.random.default_rng(seed)
    found = draw_prior(model, draws, generator)
    mean, response = draw_responses(model, found, generator)
    named, rows = Draws(model, found), frame.index[model.rows.position]
    levels = model.family.levels if isinstance(model.family, Levelled) else ()
    return PriorPredictive(
        pd.DataFrame({name: named[name][0] for name in (*named, *named.effects)}),
        pd.DataFrame(mean, columns=by_level(rows, levels) if levels else rows),
        pd.DataFrame(response, columns=rows),
        seed,
    )


def _model(
    formula: str,
    frame: pd.DataFrame,
    family: Family,
    beliefs: Mapping[str, Any],
    event: Any,
    reading: Mapping[str, Any],
) -> Model:
    """The model that `fit` builds; or, with no response, one that needs none."""
    columns = frame.columns.intersection(response_columns(formula, frame))
    if frame[columns].notna().any(axis=None):
        check_applicable(family, {**reading, "event": event})
        kind: dict[str, Any] = {"binary": family.binary, "family": family, "event": event}
        prepared = prepare(formula, frame, priors=beliefs["priors"], **kind, **reading)
        prepared, family = for_times(prepared, family, beliefs["priors"])
        return build_model(with_triangle(prepared, family), family, **beliefs)
    if isinstance(family, LearnedBaseline):
        raise PriorwiseError(
            f"The {family.name} family lays its baseline out by the observed times. Include the "
            "response."
        )
    prepared = prepare_planned(formula, frame, family, priors=beliefs["priors"], **reading)
    prepared, family = for_times(prepared, family, beliefs["priors"])
    prepared = checked(prepared, family, observed=False)
    one, other = (build_model(stand_in(prepared, family, n), family, **beliefs) for n in (1, 2))
    sites = zip(one.sites, other.sites, strict=True)
    follow = [a.key.removesuffix(AT_MEANS) for a, b in sites if a.belief != b.belief]
    follow += [block.key for block in one.blocks if block.uses_response]
    follow += [
        a.name
        for a, b in zip(one.hyperparameters, other.hyperparameters, strict=True)
        if a.prior != b.prior
    ]
    if follow:
        raise PriorwiseError(
            f"The prior on {listing(follow)} follows the response, which the data do not have. "
            "Give a prior of your own for that, or include the response."
        )
    return without_floors(one)
