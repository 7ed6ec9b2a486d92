"""`Fit.update`: the same call again, with some of its arguments changed."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from priorwise.api.estimates import refit_estimates
from priorwise.api.fit import fit
from priorwise.api.fitted import Fit
from priorwise.api.fitted_data import Origin, kept_columns
from priorwise.api.options import refuse_unknown
from priorwise.data.formula.parsing import parse_formula, words_in
from priorwise.errors import PriorwiseError, warn
from priorwise.results.options import options_of
from priorwise.results.result import Result
from priorwise.results.syntax import split_outside

_DOT = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|(?P<dot>(?<![\w.])\.(?![\w.]))""")
_COLUMNS = ("trials", "freq_weights", "var_weights", "cluster")  # options that name one


def update(
    result: Result, origin: Origin | None, formula: Any, data: Any, changes: Mapping[str, Any]
) -> Fit:
    """None for the formula or the data keeps them."""
    options = {"seed": result.seed, **options_of(result)}
    if not result.design.has_formula:
        return _of_estimates(result, options, formula is not None or data is not None, changes)
    refuse_unknown(fit, changes.keys() - inspect.signature(fit).parameters.keys())
    options.pop("history", None)
    if origin and origin.has_history():
        options["history"] = origin.history
    elif origin and "history" not in changes:
        raise PriorwiseError("A history's file has changed since the fit. Name it with history=.")
    elif result.model.history:
        _need(changes, ["history"])
    _need(options | dict(changes), ["family", "priors", "sigma", "bounds"])
    text = _as_written(result) if formula is None else _merged(_as_written(result), formula)
    if data is None and origin and origin.is_unchanged(result) and not origin.widens_dot(result):
        return fit(text, origin.data, **(options | dict(changes)))
    options |= {"sheet": None, **changes}
    return fit(text, _kept_rows(result, origin, text, options) if data is None else data, **options)


def _kept_rows(
    result: Result, origin: Origin | None, text: str, options: Mapping[str, Any]
) -> pd.DataFrame:
    """The fitted rows, with a warning where the caller's data might have given another fit."""
    if (timeline := result.design.timeline) and len(timeline.table) > result.prepared.count:
        raise PriorwiseError(
            "What is carried over needs the rows that were not fitted too, and the data are "
            "gone or have changed. Name them with data=."
        )
    parsed, named = parse_formula(text), [*filter(None, map(options.get, _COLUMNS))]
    if (weights := result.design.recipe.weights).computed and weights.trials in named:
        named = [*weights.size_columns, *(name for name in named if name != weights.trials)]
    names = [*parsed.response.variables(), *parsed.variables(parsed.factors), *map(str, named)]
    kept = kept_columns(result, origin, names)
    if origin:
        warn(
            "The data have changed since the fit, so this is a fit of the rows as they were. For "
            "the data as they are now, name them with data=."
        )
    elif result.prepared.dropped and parsed.dot is None and set(kept.columns) - set(names):
        warn(
            f"The fit kept only its {len(kept):,} complete rows, and fewer columns may leave more "
            "complete. To use those too, name the data with data=."
        )
    return kept


def _of_estimates(
    result: Result, options: dict[str, Any], rows: bool, changes: Mapping[str, Any]
) -> Fit:
    known = ("priors", "bounds", "ratio", "draws", "chains", "seed")
    if rows or not changes.keys() <= set(known):
        raise PriorwiseError(
            f"This fit was made from estimates, so update can change only {', '.join(known)}. For "
            "anything else, call from_estimates again."
        )
    _need(options := options | dict(changes), ["priors", "bounds"])
    assert result.model.approximation is not None
    return refit_estimates(result.prepared, result.model.approximation, options)


def _need(options: Mapping[str, Any], names: list[str]) -> None:
    for name in names:
        if name not in options:
            raise PriorwiseError(
                f"This fit was saved or copied without what it was given as {name}=. Give that "
                f"again, or {name}=None to do without it."
            )


def _as_written(result: Result) -> str:
    """Without `zero ~ 1` and the like, which `fit` adds again if the family needs them."""
    main, *parts = split_outside(result.design.formula, ";")[0]
    implied = {f"{name}~1" for name in result.model.family.further}
    implied.discard(f"{result.model.family.scale_name}~1")
    return "; ".join([main, *(p for p in parts if p and "".join(p.split()) not in implied)])


def _merged(old: str, new: Any) -> str:
    """A dot is the same side of the old formula. With one, further formulas stay unless named."""
    words_in(new)
    if not any(found["dot"] for found in _DOT.finditer(new)):
        return new
    before, after = _sides(old), _sides(new)
    left, right = before[""]
    merged = {"": (left, right), **before}
    for name, (own_left, own_right) in after.items():
        own_left = name or _fill(own_left or ".", left)
        merged[name] = own_left, _right_side(own_right, before.get(name, ("", "1"))[1])
    return "; ".join(" ~ ".join(sides) for sides in merged.values())


def _sides(text: str) -> dict[str, tuple[str, str]]:
    """By the parameter that each formula is for; the main one's name is empty."""
    found = {}
    for at, part in enumerate(split_outside(text, ";")[0]):
        if part and len(sides := split_outside(part, "~")[0]) != 2:
            raise PriorwiseError(f"Cannot read `{part[:60]}`. Write a change as in `. ~ . + z`.")
        if part:
            found[sides[0] if at else ""] = sides[0], sides[1]
    return found


def _fill(text: str, old: str) -> str:
    return _DOT.sub(lambda found: old if found["dot"] else found[0], text)


def _right_side(text: str, old: str) -> str:
    """A leading dot needs no brackets, within which `0 +` would mean nothing."""
    if leading := re.match(r"\.\s*(?=[+-]|$)", text):
        return _tidied(f"{old} {_fill(text[leading.end() :], f'({old})')}".strip())
    return _fill(text, f"({old})")


def _tidied(text: str) -> str:
    """Without a term that is added and then removed, so that its column is no longer needed."""
    terms, signs = split_outside(text, "[+-]")
    signed = [pair for pair in zip(["+", *signs], terms, strict=True) if pair[1]]
    gone = {term for sign, term in signed if sign == "-" and ("+", term) in signed}
    short = " ".join(f"{sign} {term}" for sign, term in signed if term not in gone)
    short = short.removeprefix("+ ") or "1"
    with suppress(PriorwiseError):  # which `fit` will raise in its own words
        one, other = (parse_formula(f"y ~ {side}") for side in (text, short))
        parts = ("terms", "offsets", "groupings", "series", "dot")
        if one.dot is None and all(getattr(one, p) == getattr(other, p) for p in parts):
            return short
    return text
