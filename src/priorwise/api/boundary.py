"""What every call of a user's passes through.

It sets the threads, begins a wait for a terminal's sake, and turns a numerical exception into an
error that a user can act on.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.numerics.threads import limited, one_thread
from priorwise.progress import stage

Entry = TypeVar("Entry", bound=Callable[..., Any])

# NumPy, SciPy and Python report a number that is out of range as a plain ValueError.
_OUT_OF_RANGE = re.compile(
    r"\b(nans?|infs?|infinity|finite|domain error|too large|overflow)\b|^\w+ <=? 0", re.IGNORECASE
)
_DISPLAYS = ("__repr__", "_repr_html_")


def public(entry: Entry) -> Entry:
    """Mark a function that users call, or a class whose methods and properties they do.

    Its option `jobs` limits the cores, or else the object's `_jobs` does.
    """
    if isinstance(entry, type):
        for name, member in list(vars(entry).items()):
            if isinstance(member, property) and member.fget:
                setattr(entry, name, member.getter(public(member.fget)))
            elif isinstance(member, FunctionType) and (name[0] != "_" or name in _DISPLAYS):
                setattr(entry, name, public(member))
        return entry

    label = "Fitting" if entry.__name__ == "fit" else "Working"
    is_method = "." in entry.__qualname__

    @functools.wraps(entry)
    def guarded(*values: Any, **options: Any) -> Any:
        if (jobs := options.get("jobs")) is None and is_method and values:
            jobs = getattr(values[0], "_jobs", None)
        try:
            floating = np.errstate(all="warn", under="ignore")  # whatever the caller's np.seterr
            with floating, one_thread(), limited(jobs), stage(label):
                return entry(*values, **options)
        except (ArithmeticError, ValueError) as error:
            if (cause := _likely_cause(error)) is None:
                raise
            failure = f"{entry.__name__.strip('_')} failed in its arithmetic ({error})."
            raise PriorwiseError(f"{failure} {cause}") from error

    return cast(Entry, guarded)


def _likely_cause(error: Exception) -> str | None:
    """With its cure; None unless the error is a numerical one."""
    if isinstance(error, PriorwiseError):
        return None
    if isinstance(error, np.linalg.LinAlgError):
        return (
            "The likely cause is columns that nearly repeat each other, or a column, offset, "
            "weight or prior of an extreme size. Remove or rescale it, as with scale(x), or give "
            "the coefficients priors of a moderate width."
        )
    if isinstance(error, ArithmeticError) or _OUT_OF_RANGE.search(str(error)):
        return (
            "The likely cause is a value of an extreme size in a column, offset, weight or prior. "
            "Look for a stray value, such as 999999 for a missing one, or change its units."
        )
    return None
