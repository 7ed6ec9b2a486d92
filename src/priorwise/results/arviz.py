"""A fit as an ArviZ data tree."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError, require
from priorwise.families.partial import PartialCox
from priorwise.numerics.arrays import Floats
from priorwise.results.pointwise import fitted_rows, log_likelihoods, replicates
from priorwise.results.result import Result

if TYPE_CHECKING:
    from xarray import DataTree

MOST_VALUES = 250_000_000  # rows × draws: two arrays of 2 GB
_SAMPLE = ("chain", "draw")


def to_arviz(result: Result, pointwise: bool = True) -> DataTree:
    """The posterior and, if `pointwise`, the groups that have an entry for each row."""
    xarray = require("xarray", "arviz", "to_arviz")
    chains, draws = result.posterior.hyperparameters.shape[:2]
    sample = {"chain": np.arange(chains), "draw": np.arange(draws)}
    attributes = {"inference_library": "priorwise", "sample_dims": list(_SAMPLE)}
    variables, levels = _posterior(result)
    groups = {"posterior": xarray.Dataset(variables, sample | levels, attributes)}
    if pointwise and result.design.has_formula and not isinstance(result.model.family, PartialCox):
        kept = fitted_rows(result, " For the posterior alone, use pointwise=False.")
        rows, power = _observations(kept, chains * draws)
        name, places = _legal(result.design.response, {*_SAMPLE, "row"}), {"row": rows.position}
        shape = (chains, draws, len(power))
        kind = np.int64 if result.model.family.discrete or result.design.levels else np.float64
        densities = _gather(log_likelihoods(result, rows), np.empty(shape))
        densities *= power
        for group, values in (
            ("log_likelihood", densities),
            ("posterior_predictive", _gather(replicates(result, rows), np.empty(shape, kind))),
        ):
            variable = {name: ((*_SAMPLE, "row"), values)}
            groups[group] = xarray.Dataset(variable, sample | places, attributes)
        observed = {name: ("row", rows.values.astype(kind))}
        if rows.censored:  # its value is then the middle of its finite ends
            ends = zip(("low", "high", "entry"), rows.response.T, strict=False)
            observed |= {end: ("row", values.copy()) for end, values in ends}
        groups["observed_data"] = xarray.Dataset(observed, places)
        if result.design.levels:  # each response is a place among these, from 0
            groups["observed_data"].attrs["levels"] = list(result.design.levels)
    if result.model.approximation is not None:  # ArviZ would leave out rows, and weigh them wrongly
        groups.pop("log_likelihood", None)
    return xarray.DataTree.from_dict(groups)


def _legal(name: str, taken: set[str]) -> str:
    """A name that a tree allows: it has no slash, and nothing else has it."""
    name = name.replace("/", "÷")
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _posterior(result: Result) -> tuple[dict[str, Any], dict[str, Any]]:
    """The variables, and the levels along which group effects run."""
    taken = set(_SAMPLE)
    variables: dict[str, Any] = {
        _legal(name, taken): (_SAMPLE, values.copy()) for name, values in result.draws.items()
    }
    levels = {}
    for group, effects in zip(result.model.groups, result.posterior.effects, strict=True):
        name, axis = _legal(group.name, taken), _legal(f"{group.name}_level", taken)
        variables[name], levels[axis] = ((*_SAMPLE, axis), effects.copy()), list(group.levels)
    return variables, levels


def _observations(rows: Rows, draws: int) -> tuple[Rows, Floats]:
    """The rows, repeated if their frequencies are whole, and the power left on each likelihood."""
    whole = bool((rows.frequency % 1 == 0).all())
    total = int(rows.frequency.sum()) if whole else len(rows.frequency)
    if total * draws > MOST_VALUES:
        raise PriorwiseError(
            f"{total:,} rows times {draws:,} draws are more than the {MOST_VALUES:,} values that "
            "a group may hold. Use to_arviz(pointwise=False), or fit with fewer draws."
        )
    if not whole:
        return rows, rows.frequency
    copies = np.repeat(np.arange(len(rows.frequency)), rows.frequency.astype(np.int64))
    return rows.take(copies), np.ones(total)


def _gather(chunks: Iterator[tuple[slice, Floats]], values: np.ndarray) -> np.ndarray:
    for part, chunk in chunks:
        values[..., part] = chunk.reshape(*values.shape[:2], -1)
    return values
