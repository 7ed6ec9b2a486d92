"""The structure of a model's errors: from the formula's term, and at work on rows."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from priorwise.data.design.design import Design
from priorwise.data.design.series import SeriesTerm
from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows, SeriesRows
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.model.assign import Reader, as_correlation, as_spread
from priorwise.model.model import Hyperparameter, Model
from priorwise.numerics.arrays import Floats
from priorwise.priors import Belief, Flat, Prior, Spread
from priorwise.priors.checks import number
from priorwise.priors.correlations import HaarPartial, Truncated, Uniform
from priorwise.priors.lkj import LKJ
from priorwise.priors.parse import parse_prior
from priorwise.structures.autoregression import Autoregression, ContinuousAutoregression
from priorwise.structures.conditioning import Conditioning
from priorwise.structures.errors import Errors
from priorwise.structures.unstructured import Unstructured

if TYPE_CHECKING:
    from scipy import sparse


def error_parameters(design: Design) -> dict[str, Reader]:
    """The keys that its errors take priors under."""
    if (term := design.series) is None:
        return {}
    if term.decimals is not None:
        return {_range_key(term): as_spread}
    if not term.visits:
        return {"ar": _as_one_correlation}
    readers: dict[str, Reader] = {f"sigma({term.time.label})": as_spread}
    return readers | dict.fromkeys(_correlation_keys(design), as_correlation)


def _range_key(term: SeriesTerm) -> str:
    return f"range({term.time.label})"


def _correlation_keys(design: Design) -> list[str]:
    assert design.series is not None
    visit, patient = design.series.time.label, ":".join(design.series.written.keys)
    keys = [f"cor({visit})", f"cor({visit} | {patient})", f"cor({patient})"]
    return keys[:2] if any(group.factor == patient for group in design.groups) else keys


def _as_one_correlation(value: Any, what: str) -> Spread | float:
    value = parse_prior(value) if isinstance(value, str) else value
    if isinstance(value, Flat):
        return Uniform()
    if isinstance(value, LKJ):
        return value.partial(2, 0)
    if isinstance(value, Belief):
        return Truncated(value)
    if isinstance(value, Prior | list | tuple | type):
        raise PriorwiseError(
            f"{what} takes a known number, one belief such as Normal(0.5, 0.2), or LKJ(eta), not "
            f"{reprlib.repr(value)}."
        )
    return number(value, what, -1, 1)


def check_structure(prepared: Prepared, family: Family) -> None:
    """Refuse what has no meaning beside errors that have a structure."""
    design, rows = prepared.design, prepared.rows
    if (term := design.series) is None or rows is None:
        return
    name, unit = term.written.name, ":".join(term.written.keys)
    further = set(design.further).difference([] if term.visits else ["sigma"])
    if not family.gaussian or rows.censored or further:
        cause = f"the {family.name} family"
        if family.gaussian or rows.censored:
            cause = "a censored response" if rows.censored else f"a formula for {min(further)}"
        cure = (
            f'+ (1 | {unit}), or cluster="{unit}"' if unit else f"a smooth, + s({term.time.label})"
        )
        raise PriorwiseError(
            f"`{name}` describes Gaussian errors, and cannot stand beside {cause}. Drop one of "
            f"them. Rows that depend on each other can also have {cure}."
        )
    if design.recipe.weights.freq_weights:
        raise PriorwiseError(
            f"freq_weights has no meaning beside `{name}`: a copy of a row would repeat its time. "
            "For a row that is the mean of several, give their number as var_weights."
        )
    for group, members in zip(design.groups, rows.groups, strict=True):
        same = set(group.grouping.keys) == set(term.written.keys)
        if term.visits and same and not np.ptp(members.value):
            raise PriorwiseError(
                f"`{name}` already lets a patient's visits be alike in any way, so the data cannot "
                f"tell (1 | {unit}) from it. Drop that group term."
            )


def stated_sigma(
    design: Design, given: Mapping[str, Any], sigma: Any, brought: list[tuple[str, Spread]]
) -> Any:
    """The prior on sigma, which beside unstructured errors has a key and no option."""
    if (term := design.series) is None or not term.visits:
        return sigma
    key = f"sigma({term.time.label})"
    if sigma is not None or brought:
        cause = "sigma=" if sigma is not None else f"The prior on sigma in {brought[0][0]}"
        raise PriorwiseError(
            f"{cause} has no meaning beside `{term.written.name}`, where each visit has its own. "
            f"Give a prior to their geometric mean, as in priors={{{key!r}: HalfNormal(10)}}."
        )
    return given.get(key)


def errors_of(
    prepared: Prepared, given: Mapping[str, Any], first: int
) -> tuple[Errors | None, list[Hyperparameter]]:
    """The structure, and its hyperparameters, which will have their places from `first`."""
    if (term := prepared.design.series) is None or prepared.rows is None:
        return None, []
    name, series = term.written.name, series_of(prepared.rows)
    errors: Errors = Autoregression(name, first)
    if term.decimals is not None:
        errors = ContinuousAutoregression(name, first, _range_key(term), term.decimals)
    elif term.visits:
        counts = np.bincount(series.time.astype(np.int64))
        errors = Unstructured(name, first, term.time.label, term.visits, counts / counts.sum())
        keys = _correlation_keys(prepared.design)
        if len(stated := [given[key] for key in keys if key in given]) > 1:
            raise PriorwiseError(f"{keys[0]} has two priors. Keep one.")
        given = dict(zip(keys, stated, strict=False))
    own = errors.parameters(given, series, prepared.rows.matrix)
    return errors, [Hyperparameter(**each._asdict()) for each in own]


def proper_prior(model: Model, scale: Hyperparameter) -> str:
    """One that could replace an improper prior on this hyperparameter, as an entry of `priors`."""
    if isinstance(model.errors, Unstructured) and isinstance(scale.prior, HaarPartial):
        return f"{{'cor({model.errors.column})': LKJ(1)}}"
    return f"{{{scale.name!r}: HalfNormal(1)}}"


def series_of(rows: Rows) -> SeriesRows:
    assert rows.series is not None
    return rows.series


def innovations(model: Model, rows: Rows, values: Floats) -> Conditioning:
    """Each row on those before it, at these values (..., all) of the hyperparameters."""
    assert model.errors is not None
    return Conditioning.in_order(model.errors, values, series_of(rows))


def whitening(model: Model, rows: Rows, values: Floats) -> sparse.csr_array | None:
    """The matrix that makes errors independent, once they are times √size; None if they are.

    It leaves alone the rows of a formula for sigma, which follow them.
    """
    if model.errors is None:
        return None
    from scipy import sparse

    others = [sparse.eye_array(len(rows.size))] * len(rows.further)
    return sparse.block_diag([innovations(model, rows, values).matrix(), *others], "csr")


def _mean_and_sd(model: Model, rows: Rows, eta: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Each row's, (draws, rows), for draws of eta, and of the hyperparameters or one value."""
    sigma = model.family.row_scale(eta, values[:, :1])
    return eta if model.single else eta[:, 0], sigma / np.sqrt(rows.size)


def whitened_rows(model: Model, rows: Rows, values: Floats) -> Rows:
    """Independent rows with the same likelihood, at these values. They must have no groups."""
    root = np.sqrt(rows.size)[:, None]
    table = root * np.column_stack([rows.matrix, rows.response - rows.offset])
    table, ones = innovations(model, rows, values).whiten(table), np.ones(len(root))
    return Rows(table[:, :-1], table[:, -1], 0 * ones, ones, ones, rows.position)


def log_innovations(model: Model, rows: Rows, eta: Floats, values: Floats) -> Floats:
    """Each row's log density given those before it, (draws, rows), for draws of eta and values."""
    own, (mean, sd) = innovations(model, rows, values), _mean_and_sd(model, rows, eta, values)
    z = own.whiten(((rows.response - mean) / sd).T).T
    return -0.5 * (z * z + np.log(2 * np.pi)) - np.log(sd * own.sd().T)


def new_responses(
    model: Model, rows: Rows, eta: Floats, values: Floats, generator: np.random.Generator
) -> Floats:
    """(draws, rows) in any model, for draws of eta, and of the hyperparameters or one value."""
    if model.errors is None:
        return model.family.sample(eta, rows.size, values[:, :1], generator)
    mean, sd = _mean_and_sd(model, rows, eta, values)
    noise = generator.standard_normal(mean.shape).T
    return mean + sd * innovations(model, rows, values).colour(noise, series_of(rows)).T


def given_observed(
    model: Model, values: Floats, eta: Floats, drawn: Floats, observed: Floats
) -> Floats:
    """Responses (draws, rows) made conditional on those observed, which are NaN in other rows.

    Each moves by the regression of its error on the observed rows' misses (Hoffman and Ribak 1991).
    """
    from scipy.sparse.linalg import splu

    rows, seen = model.rows, ~np.isnan(observed)
    found = np.where(seen, observed, drawn)
    assert rows is not None
    if model.errors:
        matrix = innovations(model, rows, values).matrix().tocsc()
        sd = _mean_and_sd(model, rows, eta, values[None])[1]
        own, misses = matrix[:, ~seen], matrix[:, seen] @ ((found - drawn) / sd)[:, seen].T
        found[:, ~seen] -= sd[:, ~seen] * splu((own.T @ own).tocsc()).solve(own.T @ misses).T
    return found


def with_known_errors(model: Model, values: Floats, other: Model) -> Model:
    """Another model of some of the same rows, with this one's errors fixed at these values."""
    if (errors := model.errors) is None:
        return other
    known = (replace(model.hyperparameters[at], prior=float(values[at])) for at in errors.scales)
    moved = replace(errors, first=len(other.hyperparameters))
    return replace(other, errors=moved, hyperparameters=(*other.hyperparameters, *known))
