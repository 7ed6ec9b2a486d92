"""`Fit.update`: the same call again, with some of its arguments changed."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from priorwise.api.estimates import refit_estimates
from priorwise.api.fit import fit
from priorwise.api.fitted import Fit
from priorwise.api.fitted_data import Origin, kept_columns
from priorwise.api.options import refuse_unknown
from priorwise.data.formula.parsing import parse_formula, words_in
from priorwise.errors import PriorwiseError
from priorwise.results.result import Result
from priorwise.results.syntax import split_outside
from priorwise.storage.options import options_of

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
    if origin:
        options["history"] = origin.history
    elif result.model.history and not (
        "history" in options and all(study.data is not None for study in options["history"])
    ):
        options.pop("history", None)
        _need(changes, ["history"])
    _need(options | dict(changes), ["family", "priors", "sigma", "bounds"])
    text = _as_written(result) if formula is None else _merged(_as_written(result), formula)
    if data is None and origin and origin.is_unchanged(result):
        data = origin.data
    else:
        options["sheet"] = None
    options |= changes
    if data is None:
        if (timeline := result.design.timeline) and len(timeline.table) > result.prepared.count:
            raise PriorwiseError(
                "What is carried over needs the rows that were not fitted too, and the data are "
                "gone or have changed. Name them with data=."
            )
        parsed, named = parse_formula(text), filter(None, map(options.get, _COLUMNS))
        names = [*parsed.response.variables(), *parsed.variables(parsed.factors), *map(str, named)]
        data = kept_columns(result, origin, names)
    return fit(text, data, **options)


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
