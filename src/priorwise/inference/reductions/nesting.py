"""Which group terms can be integrated out of errors that have a structure.

Those of one factor can, if every series lies within one of its levels: the levels' rows are then
independent of each other, and Woodbury's identity (1950) applies to each level alone.
"""

from __future__ import annotations

import numpy as np

from priorwise.model.model import Model


def nested_terms(model: Model) -> list[int]:
    """All the terms of that factor which has the most effects."""
    rows = model.rows
    assert rows is not None
    assert rows.series is not None
    order, follows = rows.series.in_order
    factors: dict[bytes, list[int]] = {}
    for term, members in enumerate(rows.groups):
        if not np.diff(members.level[order])[follows[1:]].any():
            factors.setdefault(members.level.tobytes(), []).append(term)

    def effects(terms: list[int]) -> int:
        return sum(len(model.groups[term].levels) for term in terms)

    return max(factors.values(), key=effects, default=[])
