"""A stream's sample, with whichever other rows it needs to set the same limits as all of them.

What the sample limits, all the rows do. For a direction that it leaves open, a pass looks for rows
whose likelihood falls along it, and the worst of those join the sample: a cutting-plane method.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows, stacked
from priorwise.data.sampling import WeightedRows
from priorwise.errors import PriorwiseError
from priorwise.families.levels import Levelled
from priorwise.model.existence.directions import Freedom, open_directions, rising_change
from priorwise.model.existence.further import each_predictor
from priorwise.model.existence.levels import as_binary
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats
from priorwise.numerics.slices import slices

_MOST_PASSES = 60
_ADDED = 20  # rows from each block
_BLOCK_ROWS = 20_000  # whose differences between categories are held at once
_MOVED = 1e-7  # of the sum of its terms' sizes, by which a row's predictor counts as changed


def streaming(prepared: Prepared, model: Model) -> tuple[Prepared, Model]:
    """If the model was built on a stream's sample, both with the stream in that one's place."""
    if (stream := prepared.stream) is None:
        return prepared, model
    bare, sample = replace(model, rows=None, sites=(), blocks=(), bounds=()), stream.sample
    for choose in _parts(model):
        for _ in range(_MOST_PASSES):
            rising, level = _open(choose(replace(bare, rows=sample.weighted)))
            if not level.size:
                break
            more = stacked([*stream.chunks.map(partial(_objecting, bare, choose, rising, level))])
            more = more.take(np.flatnonzero(~np.isin(more.position, sample.rows.position)))
            if not len(more.size):
                break
            sample = WeightedRows.joined([sample, WeightedRows(more, np.ones(len(more.size)))])
        else:
            raise PriorwiseError(
                f"{_MOST_PASSES} passes over the streamed rows could not tell whether they are "
                "separated. Pass a data frame, which priorwise.read() makes from a file."
            )
    stream = replace(stream, sample=sample)
    return replace(prepared, rows=None, stream=stream), replace(model, rows=None, stream=stream)


def _parts(model: Model) -> Iterator[Callable[[Model], Model]]:
    """How to get each model of one predictor that the checks for existence look at."""
    if isinstance(model.family, Levelled):
        yield as_binary
        return
    for number in range(len(model.predictors)):
        for rising in (False, True)[: 1 + bool(model.family.role(number).plateau)]:
            yield partial(_predictor, number, rising)


def _predictor(number: int, rising: bool, model: Model) -> Model:
    return each_predictor(model, rising)[number]


def _open(part: Model) -> tuple[list[Floats], Floats]:
    """Rising changes, each among the rows that those before it left; and all the open ones."""
    freedom, rising = Freedom.under(part, (), ()), []
    level = open_directions(part, freedom)
    while level.size and (found := rising_change(part, freedom)):
        assert part.rows is not None
        frequency = part.rows.frequency.copy()
        frequency[found[1]] = 0
        part = replace(part, rows=replace(part.rows, frequency=frequency))
        rising.append(found[0])
    return rising, level


def _objecting(
    model: Model, choose: Callable[[Model], Model], rising: list[Floats], level: Floats,
    rows: Rows, _: int,
) -> Rows:  # fmt: skip
    """Rows that fall along a rising change, or that none of those lifts and yet `level` moves."""
    numbered, chosen = replace(rows, position=np.arange(len(rows.size))), []
    for block in slices(len(rows.size), _BLOCK_ROWS):
        part = choose(replace(model, rows=numbered.take(block)))
        own = part.rows
        assert own is not None
        side, left = part.family.open_side(own.response, own.size), own.frequency * own.size > 0
        worst = np.zeros(len(side))
        for change in _relative(own.matrix, np.reshape(rising, (-1, len(level))).T).T:
            fall = np.where(side == 0, np.abs(change), -side * change) * left
            worst, left = np.fmax(worst, fall), left & (np.abs(change) <= _MOVED)
        worst = np.fmax(worst, np.abs(_relative(own.matrix, level)).max(axis=1) * left)
        top = np.argsort(-worst)[:_ADDED]
        chosen.append(own.position[top[worst[top] > _MOVED]])
    return rows.take(np.unique(np.concatenate(chosen)))


def _relative(matrix: Floats, changes: Floats) -> Floats:
    return matrix @ changes / (np.abs(matrix) @ np.abs(changes) + 1e-300)
