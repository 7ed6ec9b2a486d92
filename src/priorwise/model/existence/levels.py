"""Categories as yes/no outcomes that have the same open directions (Albert and Anderson 1984).

A row's likelihood never falls along a direction that lowers none of some differences: its level's
eta less each other level's; or its upper cutpoint less eta, and eta less its lower one.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.data.rows import Rows
from priorwise.errors import NoPosteriorError
from priorwise.families.binomial import Binomial
from priorwise.families.levels import Levelled
from priorwise.model.existence.span import listed
from priorwise.model.model import Model
from priorwise.model.predictors import whole_matrix
from priorwise.numerics.arrays import Booleans, Floats, Integers

_SOME_NUMBERS = 2_000_000  # in the differences of the rows that a first try takes


def as_binary(model: Model, part: Integers | slice = slice(None), empty: bool = True) -> Model:
    """A success for each difference in some rows. Without `empty`, levels with no rows are gone."""
    assert model.rows is not None
    rows, present = model.rows.take(part), _counts(model) > 0
    rows = rows.take(np.flatnonzero(rows.frequency > 0))
    differences = _of_cutpoints if model.ancillary else _of_categories
    matrix, places = differences(model, rows, present | empty)
    ones = np.ones(len(matrix))
    binary = Rows(matrix, ones, 0 * ones, ones, ones, rows.position[places])
    plain = replace(model, further=(), ancillary=(), groups=(), intercept=False)
    return replace(plain, family=Binomial(), rows=binary)


def some_rows(model: Model) -> Integers:
    """Rows of every level, few enough to try first: what they limit, all the rows do."""
    assert model.rows is not None
    response = model.rows.response
    most = max(_SOME_NUMBERS // (len(model.names) * (len(model.further) + 2)), 5 * len(model.names))
    levels = [np.flatnonzero(response == level) for level in np.unique(response)]
    return np.concatenate([own[:: -(-len(own) * len(levels) // most)] for own in levels])


def among_present(model: Model, part: Integers | slice = slice(None)) -> Model:
    """`as_binary` without the levels that have no rows. It has no priors, and no curves."""
    binary = as_binary(model, part, empty=False)
    assert binary.rows is not None
    curved = [at for block in model.blocks if block.default for at in block.columns]
    kept = np.setdiff1d(np.arange(len(model.names)), [*_idle_columns(model), *curved])
    names, rows = tuple(model.names[at] for at in kept), binary.rows
    rows = replace(rows, matrix=rows.matrix[:, kept])
    place = {column: at for at, column in enumerate(kept.tolist())}
    bounds = tuple(replace(b, column=place[b.column]) for b in model.bounds if b.column in place)
    return replace(binary, names=names, rows=rows, sites=(), blocks=(), bounds=bounds)


def with_flat_level(model: Model, part: Model) -> Model:
    """One predictor's model, with a last column of ones if no prior holds the cutpoints' level."""
    direction = np.isin(np.arange(len(model.names)), model.ancillary).astype(float)
    if not (model.ancillary and _is_free(model, direction)):
        return part
    assert part.rows is not None
    rows = replace(part.rows, matrix=np.column_stack([part.rows.matrix, part.rows.size]))
    sites = tuple(replace(site, weights=np.append(site.weights, 0)) for site in part.sites)
    return replace(part, names=(*part.names, "cut"), rows=rows, sites=sites)


def _idle_columns(model: Model) -> Integers:
    """The coefficients that move nothing once the levels with no rows are gone."""
    present = _counts(model) > 0
    if model.ancillary:
        used = present[:-1] & (np.arange(len(present) - 1) < np.flatnonzero(present)[-1])
        return np.array(model.ancillary)[~used]
    present[present.argmax()] = False  # the others are taken against it
    return np.flatnonzero(~present[(model.predictor_of + 1) % len(present)])


def unseen_levels(model: Model) -> list[str]:
    """A sentence for the printout, if any level has no rows."""
    assert isinstance(model.family, Levelled)
    if not (empty := [model.family.levels[at] for at in np.flatnonzero(_counts(model) == 0)]):
        return []
    return [
        f"No row has the level{'s' * (len(empty) > 1)} {listed(empty)}. The data say only that it "
        "is rare, and the prior says how rare. If it cannot occur, leave it out of the levels."
    ]


def check_levels(model: Model) -> None:
    """Refuse bounds that put cutpoints out of order, and a level with no rows and no prior."""
    assert isinstance(model.family, Levelled)
    limits = [bound for bound in model.bounds if bound.column in model.ancillary]
    for one, other in ((a, b) for a in limits for b in limits if a.column < b.column):
        if one.low >= other.high:
            raise NoPosteriorError(
                f"No posterior exists: the bounds keep {model.names[one.column]} above "
                f"{model.names[other.column]}, and cutpoints must rise. Correct the bounds."
            )
    for level in np.flatnonzero(_counts(model) == 0).tolist():
        direction = _emptying(model, level)
        if direction.any() and _is_free(model, direction):
            names = [model.names[at] for at in np.flatnonzero(direction)]
            raise NoPosteriorError(
                f"No posterior exists: no row has the level {model.family.levels[level]!r}, so the "
                f"data set no limit on {listed(names)}. Leave that level out, or leave the prior "
                f"to the default, or give a proper one, such as {{{names[0]!r}: Normal(0, 5)}}."
            )


def _counts(model: Model) -> Floats:
    assert model.rows is not None
    assert isinstance(model.family, Levelled)
    return model.family.counts(model.rows.response, model.rows.frequency)


def _of_categories(model: Model, rows: Rows, levels: Booleans) -> tuple[Floats, Integers]:
    """The differences, and the row that each comes from."""
    matrix, owner = whole_matrix(model, rows), (model.predictor_of + 1) % len(levels)
    own = 1.0 * (rows.response[:, None] == owner)
    places = {other: np.flatnonzero(rows.response != other) for other in np.flatnonzero(levels)}
    parts = [(matrix * (own - (owner == other)))[at] for other, at in places.items()]
    return np.vstack(parts), np.concatenate([*places.values()])


def _of_cutpoints(model: Model, rows: Rows, levels: Booleans) -> tuple[Floats, Integers]:
    """With a last row for each gap, which must not close."""
    eta, cuts = whole_matrix(model, rows), np.flatnonzero(levels)[:-1]
    eta[:, list(model.ancillary)] = 0
    unit = np.eye(len(model.names))[np.array(model.ancillary)[cuts]]
    place = np.searchsorted(cuts, rows.response)
    capped, floored = place < len(cuts), place > 0
    upper, lower = unit[place[capped]] - eta[capped], eta[floored] - unit[place[floored] - 1]
    gaps = np.diff(unit, axis=0)
    places = np.flatnonzero(capped), np.flatnonzero(floored), np.zeros(len(gaps), np.int64)
    return np.vstack([upper, lower, gaps]), np.concatenate(places)


def _emptying(model: Model, level: int) -> Floats:
    """A direction in which only this level grows less likely; zero if there is no plain one."""
    direction = np.zeros(len(model.names))
    if model.ancillary:
        direction[model.ancillary[0]] -= level == 0
        direction[model.ancillary[-1]] += level == len(model.ancillary)
        return direction
    intercepts = [each.columns[0] for each in model.predictors if each.intercept]
    direction[intercepts[level - 1 : level] if level else intercepts] = -1 if level else 1
    return direction


def _is_free(model: Model, direction: Floats) -> bool:
    ends = (
        (direction[b.column], b.high if direction[b.column] > 0 else b.low) for b in model.bounds
    )
    keys = (site.weights for site in model.sites if site.belief.shape.proper)
    return not (
        any(abs(key @ direction) > 1e-9 * np.abs(key) @ np.abs(direction) for key in keys)
        or any(direction[block.columns].any() for block in model.blocks)
        or any(moves and np.isfinite(end) for moves, end in ends)
    )
