"""Checks of the options that the public functions share."""

from __future__ import annotations

import inspect
import secrets
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any

from priorwise.errors import PriorwiseError

# What other libraries call things, where the spelling is no guide.
ELSEWHERE = {
    "weights": "Use freq_weights= for repeated rows, or var_weights= for their precision.",
    "offset": "Put it in the formula, as in y ~ x + offset(log(exposure)).",
    "link": 'Give it to the family, as in family=pw.families.Binomial(link="probit").',
    "random_seed": "Did you mean 'seed'?",
    "random_state": "Did you mean 'seed'?",
    "groups": "Put them in the formula, as in y ~ x + (1 | g), or use cluster=.",
    "cov_type": "For a cluster-robust covariance, name the column with cluster=.",
    "random": "Put group effects in the formula, as in y ~ x + (1 | g).",
    "re_formula": "Put group effects in the formula, as in y ~ x + (x || g).",
    "exposure": "Put it in the formula, as in y ~ x + offset(log(exposure)).",
    "subset": "Pass only those rows of the data.",
    "contrasts": "Put them in the formula, as in C(g, contr.sum).",
    "categorical": "Write C(x) in the formula.",
    "dropna": "Did you mean 'missing'?",
    "iter": "Did you mean 'draws'?",
    "tune": "The warm-up is automatic.",
    "warmup": "The warm-up is automatic.",
}


def refuse_unknown(
    function: Callable[..., Any], unknown: Iterable[str], *also: Callable[..., Any]
) -> None:
    """Name the nearest real option to the first unknown one. It takes those of `also` too."""
    for name in unknown:
        parameters = (
            p for f in (function, *also) for p in inspect.signature(f).parameters.values()
        )
        valid = [*{each.name: 0 for each in parameters if each.kind is each.KEYWORD_ONLY}]
        near = get_close_matches(name, [*valid, *ELSEWHERE], 1)
        hint = ELSEWHERE.get(near[0], f"Did you mean {near[0]!r}?") + " " if near else ""
        raise PriorwiseError(
            f"{function.__name__} has no option {name!r}. {hint}Its options are {', '.join(valid)}."
        )


def whole_number(name: str, value: Any, least: int) -> int:
    """The value as an int."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise PriorwiseError(f"{name} must be a whole number, {least} or more; it is {value!r}.")
    return int(value)


def choose_seed(seed: int | None) -> int:
    """The seed given, or a new one that is short enough to type."""
    return secrets.randbelow(10**9) if seed is None else whole_number("seed", seed, 0)
