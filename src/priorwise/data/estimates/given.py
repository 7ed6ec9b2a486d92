"""Estimates and their covariance, matched by name and checked."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data import limits
from priorwise.data.columns import clean, listing
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats

INTERCEPTS = ("Intercept", "(Intercept)", "intercept", "const", "_cons")
_ASYMMETRY = 1e-3  # in a correlation, which numerical derivatives and rounding may leave
_SINGULAR = 1e-14  # of the correlations' largest eigenvalue


@dataclass(frozen=True, eq=False)
class Given:
    """An intercept, if there is one, is first."""

    names: tuple[str, ...]
    values: Floats
    se: Floats
    correlation: Floats


def aligned(estimates: Any, covariance: Any, se: Any) -> Given:
    """Whatever has labels is matched by them. The covariance may have more names than are used."""
    values = _estimates(estimates)
    names = list(values.index)
    if (covariance is None) == (se is None):
        raise PriorwiseError(
            "Give either the estimates' covariance, or their standard errors as se=."
            + " The covariance holds those already." * (se is not None)
        )
    if covariance is None:
        errors, correlation = _errors(se, names), np.eye(len(names))
    else:
        errors, correlation = _split(_square(covariance, names), names)
    order = np.argsort(
        [name != next((n for n in INTERCEPTS if n in names), None) for name in names], kind="stable"
    )
    return Given(
        tuple(names[at] for at in order),
        values.to_numpy()[order],
        errors[order],
        correlation[np.ix_(order, order)],
    )


def names_in(index: pd.Index, what: str) -> list[str] | None:
    """Labels as text, with "~" between their levels; None for the numbers 0, 1, 2 of no labels."""
    if index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index))):
        return None
    parts = (label if isinstance(label, tuple) else (label,) for label in index)
    names = ["~".join("" if pd.isna(part) else clean(str(part)) for part in each) for each in parts]
    if "" in names:
        raise PriorwiseError(f"Entry {names.index('') + 1} of {what} has no name. Give it one.")
    if (twice := pd.Index(names).duplicated()).any():
        raise PriorwiseError(f"{names[twice.argmax()]!r} is named twice in {what}. Rename one.")
    return names


def _estimates(estimates: Any) -> pd.Series:
    series = (
        pd.Series(dict(estimates), dtype=object) if isinstance(estimates, Mapping) else estimates
    )
    if not isinstance(series, pd.Series) or not (names := names_in(series.index, "the estimates")):
        raise PriorwiseError(
            "The estimates need names: give a Series, a mapping such as {'dose': 0.4}, a table, or "
            f"a fitted statsmodels or lifelines model, not {reprlib.repr(estimates)}."
        )
    limits.enforce(len(names), limits.ESTIMATES, "estimates")
    values = _numbers(series, "estimates")
    wrong = ~(np.abs(values) <= limits.MAGNITUDE)
    _refuse(wrong, values, names, "The estimate", "a finite number. Correct it, or leave it out.")
    return pd.Series(values, names)


def _errors(se: Any, names: list[str]) -> Floats:
    se = pd.Series(dict(se), dtype=object) if isinstance(se, Mapping) else se
    values = np.atleast_1d(_numbers(se, "standard errors"))
    labels = names_in(se.index, "the standard errors") if isinstance(se, pd.Series) else None
    if labels:
        values = values[_places(names, labels, "The standard errors")]
    if values.shape != (len(names),):
        raise PriorwiseError(
            f"se= has {values.size:,} numbers for {len(names):,} estimates. Give one for each."
        )
    _refuse(~_in_reach(values), values, names, "The standard error", "finite and above 0.")
    return values


def _square(covariance: Any, names: list[str]) -> Floats:
    if isinstance(covariance, Mapping) and all(isinstance(v, Mapping) for v in covariance.values()):
        covariance = pd.DataFrame(dict(covariance))
    if isinstance(covariance, Mapping | pd.Series):
        raise PriorwiseError("The covariance must be a square table. Give standard errors as se=.")
    values = _numbers(covariance, "covariance")
    if isinstance(covariance, pd.DataFrame):
        rows, columns = (names_in(axis, "the covariance") for axis in covariance.axes)
        if len(values) == len(values.T):  # one axis may lend the other its labels
            rows, columns = rows or columns, columns or rows
        if rows and columns:
            at = (_places(names, own, "The covariance") for own in (rows, columns))
            return values[np.ix_(*at)]
    if values.shape != (len(names), len(names)):
        raise PriorwiseError(
            f"The covariance has the shape {values.shape}, and {len(names):,} estimates need "
            f"{(len(names), len(names))}. Standard errors go in se=."
        )
    return values


def _split(covariance: Floats, names: list[str]) -> tuple[Floats, Floats]:
    """The standard errors and the correlations."""
    variances = np.diag(covariance)
    errors = np.sqrt(np.fmax(variances, 0))
    _refuse(~_in_reach(errors), variances, names, "The variance", "finite and above 0.")
    correlation = covariance / errors / errors[:, None]
    for wrong, fault in (
        (~np.isfinite(correlation), "is not a finite number. Fill in the whole matrix"),
        (
            np.abs(correlation - correlation.T) > _ASYMMETRY,
            "differs across the diagonal. Make the matrix symmetric",
        ),
        (np.abs(correlation) > 1 + _ASYMMETRY, "gives a correlation beyond ±1. Check the matrix"),
    ):
        for row, column in np.argwhere(wrong)[:1]:
            raise PriorwiseError(f"The covariance of {names[row]!r} and {names[column]!r} {fault}.")
    correlation = (correlation + correlation.T) / 2
    sizes, turn = np.linalg.eigh(correlation)
    if sizes[0] <= _SINGULAR * sizes[-1]:
        involved = [names[at] for at in np.flatnonzero(np.abs(turn[:, 0]) > 1e-3)]
        cause = "collinear columns, or more coefficients than clusters"
        raise PriorwiseError(
            f"The covariance is not positive definite: it gives a combination of "
            f"{listing(involved, 6)} no variance above 0. That comes of "
            f"{'rounding, or a wrong entry' if sizes[0] < -1e-8 else cause}. Give all its digits"
            ", or give only the estimates that matter, as in "
            f"from_estimates(result.params[{names[-2:]!r}], result.cov_params())."
        )
    return errors, correlation


def _places(names: list[str], labels: list[str], what: str) -> list[int]:
    place = {label: at for at, label in enumerate(labels)}
    if missing := [name for name in names if name not in place]:
        raise PriorwiseError(
            f"{what} must have the estimates' names, and {listing(missing, 6)} cannot be found "
            f"among {listing(labels, 12)}. Spell them alike."
        )
    return [place[name] for name in names]


def _numbers(values: Any, what: str) -> Floats:
    try:
        if isinstance(values, pd.Series | pd.DataFrame):
            values = values.astype(object).where(values.notna(), np.nan)
        return np.array(values, float)
    except (TypeError, ValueError) as error:
        raise PriorwiseError(f"The {what} must hold only numbers ({error}).") from None


def _in_reach(errors: Floats) -> Any:
    return (errors >= 1 / limits.MAGNITUDE) & (errors <= limits.MAGNITUDE)


def _refuse(wrong: Any, values: Floats, names: list[str], what: str, need: str) -> None:
    for at in np.flatnonzero(wrong)[:1]:
        raise PriorwiseError(f"{what} of {names[at]!r} is {values[at]:g}, but it must be {need}")
