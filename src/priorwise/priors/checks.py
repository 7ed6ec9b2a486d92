"""Checks on the arguments of priors. Each returns the value in one plain form."""

from __future__ import annotations

import difflib
import math
import reprlib
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats

LARGEST = 1e100  # of any number, and 1/LARGEST of a positive one: their squares stay finite


def number(value: object, what: str, low: float = -math.inf, high: float = math.inf) -> float:
    """A float strictly between low and high."""
    if isinstance(value, Real) and not isinstance(value, bool):
        try:
            if low < float(value) < high:
                return _in_reach(float(value), what, low)
        except OverflowError:
            value = math.inf
    limits = [f" above {low:.4g}"] * (low > -math.inf) + [f" below {high:.4g}"] * (high < math.inf)
    raise PriorwiseError(
        f"{what} must be a finite number{' and'.join(limits)}, not {reprlib.repr(value)}."
    )


def _in_reach(value: float, what: str, low: float) -> float:
    if abs(value) > LARGEST or (low == 0 and value < 1 / LARGEST):
        raise PriorwiseError(
            f"{what} is {value:g}, beyond the sizes that can be computed with: {1 / LARGEST:g} to "
            f"{LARGEST:g}. Change the units."
        )
    return value


def interval(low: object, high: object, on: object) -> tuple[float, float]:
    """An interval's ends, or `on` "log" or "logit" that function of them."""
    kind = on.lower() if isinstance(on, str) else on
    if kind not in (None, "log", "logit"):
        raise PriorwiseError(
            f'on= takes "log" for ratios, or "logit" for probabilities, not {reprlib.repr(on)}.'
        )
    what = {"log": 'As a ratio (on="log"), the', "logit": 'As a probability (on="logit"), the'}
    start, most = what.get(str(kind), "The"), 1 if kind == "logit" else math.inf
    first = number(low, f"{start} interval's low end", 0 if kind else -math.inf, most)
    ends = np.array([first, number(high, f"{start} interval's high end", first, most)])
    if kind:
        ends = np.log(ends / (1 - ends) if kind == "logit" else ends)
    return float(ends[0]), float(ends[1])


def positive(value: object, what: str) -> float:
    return number(value, what, low=0)


def share(value: object, what: str) -> float:
    """A float from 0 to 1, ends included."""
    if not 0 <= (found := number(value, what)) <= 1:
        raise PriorwiseError(f"{what} must be from 0 to 1, not {found}.")
    return found


def flag(value: object, what: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise PriorwiseError(f"{what} must be True or False, not {reprlib.repr(value)}.")
    return bool(value)


def text(value: object, what: str) -> str | None:
    if not isinstance(value, str | None):
        raise PriorwiseError(f"{what} must be text, not {reprlib.repr(value)}.")
    return None if value is None else str(value)


def numbers(value: Any, what: str, dimensions: int = 1) -> Any:
    """A float or nested tuples of them, which unlike arrays can be hashed and compared."""
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        array = np.empty(0)
    real = array.dtype.kind in "iuf" and np.isfinite(array).all()
    if not (real and array.size and array.ndim <= dimensions):
        forms = "a list of them" if dimensions == 1 else "a list or matrix of them"
        raise PriorwiseError(
            f"{what} must be a finite number or {forms}, not {reprlib.repr(value)}."
        )
    plain = array.astype(float).tolist()
    if array.ndim == 2:
        return tuple(map(tuple, plain))
    return tuple(plain) if array.ndim else plain


def floats(value: Any) -> Floats:
    """An array of any shape, which may hold infinities and NaNs."""
    try:
        return np.asarray(value, float)
    except (OverflowError, TypeError, ValueError):
        raise PriorwiseError(
            f"Give numbers that a float can hold, not {reprlib.repr(value)}."
        ) from None


def probabilities(value: Any) -> Floats:
    if not np.all(((levels := floats(value)) >= 0) & (levels <= 1)):
        raise PriorwiseError("ppf takes probabilities, from 0 to 1.")
    return levels


def suggestion(word: str, choices: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence, with a space before it, that offers the nearest choice if any is near."""
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word[:200].casefold(), folded, n=1, cutoff=likeness)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
