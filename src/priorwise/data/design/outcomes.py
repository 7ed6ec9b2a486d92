"""The levels of a response that is a category, and their order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from priorwise.data.columns import Column, Labels, Level, listing, number_in, shown
from priorwise.data.design.levels import translate
from priorwise.data.formula.expressions import CENSORED, Node
from priorwise.data.formula.parts import Formula
from priorwise.data.limits import RESPONSE_LEVELS
from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.levels import Levelled


def subject(response: Node) -> Node:
    """The response without any C() around it."""
    return response.arguments[0] if response.operation == "C" else response


def check_formula(formula: Formula, family: Levelled) -> None:
    """Refuse the parts of a formula that have no meaning for these categories."""
    if formula.response.operation in CENSORED:
        raise PriorwiseError(f"The {family.name} family needs a column of levels left of ~.")
    for name in formula.further:
        raise PriorwiseError(
            f"The {family.name} family takes one formula, which serves every level. Remove the one "
            f"for `{name}`."
        )
    if formula.offsets and not family.ordered:
        raise PriorwiseError(
            f"`{formula.offsets[0]}` has no meaning for the categorical family: what is added to "
            "every level cancels. Make it a predictor, or leave it out."
        )


def count_levels(name: str, levels: Sequence[str], rows: Rows) -> str:
    """A sentence for the printout."""
    counts = np.bincount(rows.response.astype(np.int64), rows.frequency, len(levels))
    each = (f"{level} ({count:,.10g})" for level, count in zip(levels, counts, strict=True))
    return f"The levels of `{name}`, with their rows: {listing(each, RESPONSE_LEVELS)}."


def response_levels(
    response: Node, family: Levelled, column: Column | None, seen: list[Level]
) -> list[Level]:
    """`seen` are those that have rows, in their usual order. `column` is the data's, if it is one.

    Levels that the user listed, and the steps of an ordered scale, stay even if they have no rows.
    """
    name = subject(response).label
    if stated := _stated(response, family):
        levels = translate(stated, seen)
    elif not family.ordered:
        levels = seen
    elif isinstance(column, Labels) and column.ordered:
        levels = column.values
    else:
        levels = _by_size(name, seen)
    if len(levels) > RESPONSE_LEVELS:
        cure = "Merge some levels. If it is a measurement, use another family."
        raise PriorwiseError(
            f"`{name}` has {len(levels):,} levels, and the {family.name} family takes "
            f"{RESPONSE_LEVELS} at most. {cure}"
        )
    if all(isinstance(level, float) and level.is_integer() for level in levels):
        levels = [int(level) for level in levels]  # a blank cell makes floats of them
    for texts in (levels, map(str, levels)):
        if twice := [level for level, count in Counter(texts).items() if count > 1]:
            raise PriorwiseError(f"`{name}` has the level {shown(twice[0])} twice. List it once.")
    if len(levels) < 2:
        raise PriorwiseError(
            f"`{name}` has {f'only the level {shown(levels[0])}' if levels else 'no level'}, and "
            f"the {family.name} family needs two or more. If others can occur, list them all, as "
            f"in C({name}, levels=['a', 'b', 'c'])."
        )
    return levels


def _stated(response: Node, family: Levelled) -> list[Any]:
    written = response.options.get("levels") if response.operation == "C" else None
    if "contrasts" in response.options or not isinstance(written, list | None):
        raise PriorwiseError(
            f"On the left of ~, C() takes only a list of levels, as in C(y, levels=['a', 'b']). "
            f"Correct `{response.label}`."
        )
    if written and not all(isinstance(level, str | int | float) for level in written):
        raise PriorwiseError(f"In `{response.label}`, each level must be a label or a number.")
    if written and family.levels and list(map(str, written)) != list(map(str, family.levels)):
        raise PriorwiseError("The formula and the family list different levels. Keep one list.")
    return list(written or family.levels)


def _by_size(name: str, seen: list[Level]) -> list[Level]:
    numbers = {level: number_in(level) for level in seen}
    if all(number is not None and number == number for number in numbers.values()):
        return sorted(seen, key=lambda level: numbers[level] or 0)
    example = "['low', 'middle', 'high']"
    raise PriorwiseError(
        f"`{name}` holds text, which has no order: {listing(seen)}. List the levels from the "
        f"lowest, as in C({name}, levels={example}) on the left of ~. Or use "
        f"families.Ordinal(levels={example}), or a pandas Categorical with ordered=True. For "
        'levels that have no order, use family="categorical".'
    )
