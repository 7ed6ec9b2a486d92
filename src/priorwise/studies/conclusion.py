"""An event's probability with the beliefs and without them, and its side of a threshold."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import pandas as pd

from priorwise.errors import PriorwiseError
from priorwise.inference.solve import solve
from priorwise.model.defaults.sites import with_default_priors
from priorwise.model.existence import check_existence, has_posterior
from priorwise.model.history import without_history
from priorwise.model.model import Model
from priorwise.results.borrowed import needs_history
from priorwise.results.events import Event
from priorwise.results.options import options_of
from priorwise.results.pointwise import can_refit
from priorwise.results.probability import event_of, probability_and_error
from priorwise.results.result import Result
from priorwise.studies.without import drop_sites, without_sites

WITH, WITHOUT = "with beliefs", "without beliefs"
ABOVE, BELOW, TOO_CLOSE = "above", "below", "too close to tell"
NEEDS_HISTORY = "today's rows alone cannot estimate that"
CLEAR = 3.0  # Monte Carlo errors from a threshold, beyond which a probability has taken a side
_MORE_DRAWS = (4, 16)  # times the fit's own: each halves the error
_MOST_VALUES = 250_000_000  # in a longer copy's draws: 2 GB
_COLUMNS = ["probability", "mcse", "decision", "draws", "converged", "note"]


def conclude(result: Result, event: str, threshold: float | None) -> pd.DataFrame:
    """A row for the fit as given and, if it has beliefs or a history, a row without any."""
    parsed = event_of(result, event)
    rows = {WITH: _decide(result, parsed, threshold)}
    if borrows(result.model):
        rows[WITHOUT] = _without(result, parsed, threshold)
    table = pd.DataFrame(list(rows.values()), list(rows), _COLUMNS)
    table = table if threshold is not None else table.drop(columns="decision")
    table.attrs = {"event": event, "threshold": threshold}
    table.attrs |= {"history": True} if result.model.history else {}
    return table


def borrows(model: Model) -> bool:
    """Whether it has beliefs or a history."""
    return bool(model.history) or not all(site.default for site in model.sites)


def without_borrowing(result: Result) -> Result | str:
    """The fit with default priors for its beliefs and no history, or why there is none."""
    if not can_refit(result):
        return "the fit was saved without its rows"
    beliefs = [number for number, site in enumerate(result.model.sites) if not site.default]
    model, priors = drop_sites(result.model, beliefs), options_of(result).get("priors")
    try:
        model = with_default_priors(result.prepared, model, priors) if beliefs else model
        model = without_history(result.prepared, model)
        check_existence(model)
        return _refit(result, model, 1, WITHOUT)
    except PriorwiseError as error:
        reason = str(error).partition(". ")[0].removesuffix(".")  # its cure is to state a prior
        return reason[0].lower() + reason[1:]


def needs_defaults(result: Result) -> bool:
    """Whether the fit without borrowing would have no posterior under flat priors."""
    flat = without_sites(result.model, range(len(result.model.sites)))
    return not has_posterior(without_history(result.prepared, flat))


def only_history_tells(result: Result, event: Event) -> bool:
    """Whether it is about something that the fit's own rows cannot estimate."""
    model = result.model
    if not (model.history and can_refit(result)):
        return False
    return needs_history(without_history(result.prepared, model), event)


def _without(result: Result, event: Event, threshold: float | None) -> dict[str, Any]:
    alone = NEEDS_HISTORY if only_history_tells(result, event) else without_borrowing(result)
    if not isinstance(alone, str):
        return _decide(alone, event, threshold)
    missing = {"probability": math.nan, "mcse": math.nan, "draws": 0, "converged": True}
    return missing | {"decision": None, "note": alone}


def _decide(result: Result, event: Event, threshold: float | None) -> dict[str, Any]:
    """The answer from the fit's own draws, or from a longer copy if they leave its side open."""
    answer, posterior = _answer(result, event, threshold), result.posterior
    values = sum(part.size for part in (posterior.coefficients, *posterior.effects))
    for times in _MORE_DRAWS:
        if answer["decision"] == TOO_CLOSE and can_refit(result) and times * values <= _MOST_VALUES:
            longer = _refit(result, result.model, times, f"{times} times the draws")
            answer = _answer(longer, event, threshold)
    return answer


def _refit(result: Result, model: Model, times: int, purpose: str) -> Result:
    chains, draws = result.posterior.hyperparameters.shape[:2]
    posterior = solve(model, times * draws, chains, result.stream(purpose))
    return replace(result, model=model, posterior=posterior)


def _answer(result: Result, event: Event, threshold: float | None) -> dict[str, Any]:
    value, error = probability_and_error(result, event)
    check, decision = result.posterior.convergence, None
    if threshold is not None:
        side = ABOVE if value > threshold else BELOW
        decision = side if abs(value - threshold) > CLEAR * error else TOO_CLOSE
    return {
        "probability": value,
        "mcse": error,
        "decision": decision,
        "draws": result.posterior.hyperparameters[..., 0].size if error else 0,
        "converged": check is None or bool(check.converged),
        "note": "",
    }
