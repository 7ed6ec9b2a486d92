"""`at(...)` and `mean(...)` where they stand in text, and the weights that `at(...)` stands for.

Each call is read as one more name of a linear combination, and only then worked out.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from priorwise.data.averages import Settings, average_at, curved_at
from priorwise.data.columns import listing
from priorwise.data.curved import CurveRows, added_up
from priorwise.data.design.curves import is_learned
from priorwise.data.design.design import Design
from priorwise.data.formula.expressions import QUOTED, parse_settings
from priorwise.data.prepare import Prepared
from priorwise.errors import PriorwiseError
from priorwise.model.keys import CONSTANT, Names, Weights, read_combination
from priorwise.model.layout import Layout
from priorwise.numerics.arrays import Integers

MOST_CALLS = 200  # in one key or event. Each takes a pass over the rows
_CANCELLED = 1e-13  # of the terms that were added up: what is left is rounding

_OPENING = r"(?:at|mean)\s*\("
_BRACKET = re.compile(rf"{QUOTED}|[()]")


class Call(NamedTuple):
    """One `at(...)` or `mean(...)`. A further formula's name may lead, as in `sigma~at(x=1)`."""

    predictor: str
    is_mean: bool
    settings: Settings


def has_calls(text: object) -> bool:
    """Whether the text may hold one."""
    return isinstance(text, str) and bool(re.search(rf"(?<![\w.]){_OPENING}", text))


def calls_in(text: object, design: Design, names: Iterable[str] = ()) -> list[str]:
    """The calls as they are written, but for those that are the names of something else."""
    if not (isinstance(text, str) and has_calls(text)):
        return []
    leads = [re.escape(name) + r"\s*~\s*" for name in (design.title, *design.further) if name]
    opening = re.compile(rf"(?<![\w.])(?:{'|'.join([*leads, ''])}){_OPENING}")
    found, start = dict[str, None](), 0
    while (call := opening.search(text, start)) and (start := _closed(text, call.end())):
        found[text[call.start() : start]] = None
    if len(found) > MOST_CALLS:
        raise PriorwiseError(f"Write at most {MOST_CALLS} different at(...) and mean(...) in one.")
    taken = set(names)
    return [call for call in found if call not in taken]


def _closed(text: str, start: int) -> int:
    """The place after the bracket that closes one just before `start`, or 0."""
    depth = 1
    for mark in _BRACKET.finditer(text, start):
        depth += (mark[0] == "(") - (mark[0] == ")")
        if not depth:
            return mark.end()
    return 0


def read_call(text: str) -> Call:
    opening = re.search(rf"(?<![\w.]){_OPENING}", text)
    assert opening is not None
    predictor = text[: opening.start()].rpartition("~")[0].strip()
    return Call(predictor, opening[0].startswith("mean"), parse_settings(text[opening.start() :]))


@contextmanager
def about(text: str) -> Iterator[None]:
    """Say which call an error is about."""
    try:
        yield
    except PriorwiseError as error:
        raise PriorwiseError(f"Cannot work out {text[:200]}. {error}") from None


def weights_at(prepared: Prepared, call: Call) -> Weights:
    """The average linear predictor, with curves at reference. Its constant is the offset."""
    number, columns = _predictor(prepared, call)
    averages = average_at(prepared, number, call.settings).tolist()
    return dict(zip([*columns.tolist(), CONSTANT], averages, strict=True))


def curved_weights(prepared: Prepared, calls: Iterable[tuple[float, str]]) -> CurveRows | None:
    """The part of these multiples of at(...) that follows curves, unless all of it cancels."""
    parts, makers = [], list[tuple[str, Callable[[], CurveRows], Integers]]()
    places: dict[tuple[int, int, str], int] = {}
    for multiple, written in calls if prepared.design.curves else ():
        number, columns = _predictor(prepared, call := read_call(written))
        for key, make in curved_at(prepared, number, call.settings).items():
            if places.setdefault((number, *key), len(makers)) == len(makers):
                makers.append((written, make, columns))
            parts.append((multiple, {places[number, *key]: 1.0}))
    found = []
    for place, multiple in added(parts).items():
        written, make, columns = makers[place]
        with about(written):
            found.append((multiple, make().moved(columns)))
    return added_up(found) if found else None


def curved_places(design: Design) -> set[int]:
    """The coefficients whose columns follow a learned curve."""
    if not design.curves:
        return set()
    formulas = zip((design, *design.further.values()), Layout.of(design).predictors, strict=True)
    return {
        int(predictor.columns[at])
        for own, predictor in formulas
        for at, parts in enumerate(own.products)
        if any(is_learned(part.node, design.recipe.states) for part in parts)
    }


def curved_key(prepared: Prepared, names: Names, text: str) -> CurveRows | None:
    """The same for a key that `read_key` has accepted."""
    calls, width = calls_in(text, prepared.design, names.names), len(names.names)
    if not (calls and prepared.design.curves):
        return None
    terms = read_combination(Names([*names.names, *calls]), text)
    return curved_weights(
        prepared, [(w, calls[at - width]) for at, w in terms.items() if at >= width]
    )


def _predictor(prepared: Prepared, call: Call) -> tuple[int, Integers]:
    """The number of the formula that a call is about, and its coefficients."""
    predictors = Layout.of(prepared.design).predictors
    names = [each.name for each in predictors]
    if call.predictor not in names:
        raise PriorwiseError(
            f"Each level has a predictor of its own. Name one of {listing(names)}, as in "
            f"{names[0]}~at(...)."
        )
    number = names.index(call.predictor)
    return number, predictors[number].columns


def added(parts: Iterable[tuple[float, Mapping[int, float]]]) -> Weights:
    """The sum of these multiples, without the weights that cancel."""
    total, size = defaultdict[int, float](float), defaultdict[int, float](float)
    for multiple, weights in parts:
        for place, weight in weights.items():
            total[place] += multiple * weight
            size[place] += abs(multiple * weight)
    return {at: weight for at, weight in total.items() if abs(weight) > _CANCELLED * size[at]}


def read_key(
    prepared: Prepared, names: Names, text: str, valid: Names | None = None
) -> tuple[Weights, float]:
    """A combination that may hold `at(...)`, and the part of its constant that offsets bring."""
    calls, width = calls_in(text, prepared.design, names.names), len(names.names)
    terms = read_combination(Names([*names.names, *calls]), text, valid or names)
    parts: list[tuple[float, Weights]] = []
    for place in [place for place in terms if place >= width]:
        with about(written := calls[place - width]):
            if (call := read_call(written)).is_mean:
                raise PriorwiseError(
                    "A belief is about the linear predictor, so write at(...) in its key. "
                    "mean(...) stands in events, estimands and sensitivity curves."
                )
            parts.append((terms.pop(place), weights_at(prepared, call)))
    offset = added(parts).get(CONSTANT, 0.0)
    slopes = [(times, {at: w for at, w in own.items() if at != CONSTANT}) for times, own in parts]
    return added([(1.0, terms), *slopes]), offset
