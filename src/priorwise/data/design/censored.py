"""`Surv(...)` and `Interval(...)` as a response of three columns: low, high and entry.

The value lies above `low` and at or below `high`, or is exact if they are equal. It could be seen
only because it exceeded `entry`. An open end is infinite.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from priorwise.data import limits
from priorwise.data.columns import Level, cell, gaps, is_date, listing, look, number_in
from priorwise.data.design.evaluate import Evaluator
from priorwise.data.design.levels import places, translate
from priorwise.data.formula.expressions import Node
from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError, warn
from priorwise.numerics.arrays import Floats

_ROUNDING = 1e-13  # relative: ends that are this near are equal
_MOST_STATUSES = 10  # a column with more values is probably a time
_MARKS_CENSORING = re.compile(r"cnsr|(is[_. ]?)?(right[_. ]?)?censored", re.IGNORECASE)


def learn_event(status: Node, levels: Sequence[Level], event: Any) -> dict[str, Any]:
    """Which of the status's values is the event. All the others are censored."""
    name = status.label
    if event is None:
        if len(levels) > _MOST_STATUSES:
            raise PriorwiseError(
                f"`{name}` holds {listing(levels)}, but the last argument of Surv() says whether "
                "the event happened. Its arguments are (time, event), or (start, stop, event)."
            )
        if not all(number_in(level) in (0, 1) for level in levels):
            raise PriorwiseError(
                f"`{name}` holds {listing(levels)}, so it is not clear which rows had the event. "
                f"Name it, as in event={levels[-1]!r}, or write `{name} == {levels[-1]!r}` inside "
                "Surv(). Its arguments are (time, event), or (start, stop, event)."
            )
        if _MARKS_CENSORING.fullmatch(name):
            warn(
                f"Rows where `{name}` is 1 count as events, though its name suggests that they are "
                "censored. If so, give event=0; and if not, event=1."
            )
        return {}
    if np.ndim(event):
        raise PriorwiseError(f"event= takes one value. Write `{name} in [...]` inside Surv().")
    chosen = translate([np.asarray(event).item()], levels)[0]
    if chosen not in levels:
        raise PriorwiseError(f"event={event!r} is not in `{name}`, which has {listing(levels)}.")
    chosen = levels[levels.index(chosen)]
    others = [level for level in levels if level != chosen]
    for level in others:
        if look(level) == look(chosen):
            raise PriorwiseError(
                f"`{name}` holds both {chosen!r} and {level!r}, and only the first would count as "
                "the event. Spell them alike."
            )
    return {"status": chosen, "censored": others[: limits.LEVELS]}


def compared_labels(status: Node) -> dict[str, list[str]]:
    """The text that the status compares each column with, as in `state == 'dead'`."""
    found: dict[str, list[str]] = {}
    for node in status.walk():
        if node.operation in ("Eq", "NotEq", "In", "NotIn"):
            constants = [side.value for side in node.arguments if side.operation == "constant"]
            texts = [each for each in node.value or constants if isinstance(each, str)]
            for side in node.arguments:
                if texts and side.operation == "column":
                    found.setdefault(side.value, []).extend(texts)
    return found


def check_spellings(status: Node, name: str, texts: Sequence[str], levels: Sequence[Level]) -> None:
    """Refuse a comparison that misses a label of the column only by its spelling."""
    for level, text in product(levels, texts):
        if level not in texts and isinstance(level, str) and look(level) == look(text):
            cure = "Spell them alike." if text in levels else f"Write {level!r}."
            raise PriorwiseError(
                f"`{name}` holds {level!r}, which {text!r} in `{status.label}` does not match. "
                + cure
            )


def censored_response(node: Node, evaluator: Evaluator, event: Mapping[str, Any]) -> Floats:
    """(rows, 3)."""
    if node.operation == "Interval":
        return _interval(node, evaluator)
    *times, status = node.arguments
    start, stop = np.zeros(len(evaluator.table)), _times(times[-1], evaluator)
    if "status" in event:
        happened = places(evaluator.labels(status), [event["status"]]) == 0
    else:
        flags = evaluator.finite(status)
        happened = flags == 1
        evaluator.table.refuse(status.label, flags, ~happened & (flags != 0), "not 0 or 1.")
    if len(times) == 2:
        start = _times(times[0], evaluator)
        wrong = (stop < start) | ((stop == start) & happened & (stop > 0))
        if wrong.any():
            row = wrong.argmax()
            raise PriorwiseError(
                f"{cell(times[1].label, evaluator.table.position[row])} is {stop[row]:.12g}, which "
                f"is not after its start, {start[row]:.12g} in `{times[0].label}`. Correct or drop "
                "the row. The order is Surv(start, stop, event)."
            )
    entry = np.where(start > 0, start, -np.inf)
    return np.column_stack([stop, np.where(happened, stop, np.inf), entry])


def _times(node: Node, evaluator: Evaluator) -> Floats:
    _refuse_date(node, evaluator)
    times = evaluator.finite(node)
    why = "but a time counts from zero, and cannot be negative. Correct or drop the row."
    evaluator.table.refuse(node.label, times, times < 0, why)
    return times


def _refuse_date(node: Node, evaluator: Evaluator) -> None:
    if is_date(evaluator.value(node)):
        raise PriorwiseError(
            f"`{node.label}` is a date, and the left side needs the time since some origin. "
            f"Subtract that, as in `{node.label} - enrolled`, which gives days."
        )


def _interval(node: Node, evaluator: Evaluator) -> Floats:
    first, second = node.arguments
    low, high = _end(first, evaluator, -np.inf), _end(second, evaluator, np.inf)
    high = np.where(np.isclose(high, low, _ROUNDING, 0), low, high)
    if (wrong := high < low).any():
        row = wrong.argmax()
        raise PriorwiseError(
            f"{cell(second.label, evaluator.table.position[row])} is {high[row]:.12g}, which is "
            f"below its low end, {low[row]:.12g} in `{first.label}`. Correct the row, or leave an "
            "end empty if it is open."
        )
    why = "and its other end is open too, so the row says nothing. Empty both ends, or drop it."
    evaluator.table.refuse(first.label, low, np.isinf(low) & np.isinf(high), why)
    return np.column_stack([low, high, np.full(len(low), -np.inf)])


def _end(node: Node, evaluator: Evaluator, open_end: float) -> Floats:
    table = evaluator.table
    ends, given = np.full(len(table), open_end), np.ones(len(table), bool)
    for name in node.variables():
        given &= ~gaps(table.columns[name])
    if given.any():
        evaluator = evaluator.on(table[np.flatnonzero(given)])
        _refuse_date(node, evaluator)
        ends[given] = evaluator.numbers(node)
    why = "which cannot be that end of an interval. Leave it empty if the end is open."
    table.refuse(node.label, ends, np.isnan(ends) | (ends == -open_end), why)
    return ends


def count_outcomes(node: Node, rows: Rows, event: Mapping[str, Any]) -> Iterator[str]:
    """Sentences for the printout."""
    if not rows.censored:
        return
    low, high, entry = rows.response.T[:3]

    def total(chosen: Any) -> str:
        return f"{rows.frequency[chosen].sum():,.10g}"

    if node.operation == "Interval":
        below, above = np.isinf(low), np.isinf(high)
        kinds = {
            "exact": low == high,
            "left-censored": below & ~above,
            "right-censored": above,
            "interval-censored": (low < high) & ~below & ~above,
        }
        counts = (f"{total(chosen)} {kind}" for kind, chosen in kinds.items() if chosen.any())
        yield f"Of the responses, {', '.join(counts)}."
        return
    status, late = node.arguments[-1].label, entry > 0
    if "status" in event:
        status += f" is {event['status']!r}"
    elif node.arguments[-1].operation == "column":
        status += " is 1"
    events = total(low == high)
    yield (
        f"{events} event{'s' * (events != '1')}, where {status}; {total(low < high)} censored"
        + f"; {total(late)} with late entry" * bool(late.any())
        + "."
    )
    if len(others := event.get("censored", ())) > 1:
        yield f"These all count as censored: {listing(map(repr, others))}."
