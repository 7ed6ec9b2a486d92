"""Rows in chunks, so that a pass is a sum over those wherever they are kept."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from priorwise.data.rows import Rows
from priorwise.numerics.slices import slices
from priorwise.numerics.threads import on_cores
from priorwise.progress import stage

Item = TypeVar("Item")
Found = TypeVar("Found")

CHUNK_ROWS, CHUNK_CELLS = 1 << 16, 4_000_000  # the most in one chunk
_MOST_AT_ONCE = 4  # chunks, as each takes some 100 MB of scratch, and part of its work is Python's


def chunk_height(columns: int) -> int:
    """The rows in a chunk of so many columns."""
    return max(min(CHUNK_ROWS, CHUNK_CELLS // max(columns, 1)), 1)


def map_chunks(function: Callable[[Item], Found], items: Iterable[Item]) -> Iterator[Found]:
    """`map` on the cores, for items as large as a chunk."""
    return on_cores(function, items, _MOST_AT_ONCE)


def map_columns(function: Callable[[Item], Found], items: Iterable[Item], rows: int) -> list[Found]:
    """`map` over columns of so many rows: on the cores if each is longer than a chunk."""
    return list((map_chunks if rows > CHUNK_ROWS else map)(function, items))


def with_progress(found: Iterable[Found], total: int | None) -> Iterator[Found]:
    """A pass's results, as a terminal counts them. The total may be an estimate."""
    with stage("Reading the rows", total) as progress:
        for done, each in enumerate(found, 1):
            progress.done = min(done, total or 0)
            yield each


class Chunks(ABC):
    count: int  # of all the rows

    @abstractmethod
    def map(self, function: Callable[[Rows, int], Found]) -> Iterable[Found]:
        """The function's result on each chunk and its number, which can seed it. In order.

        Several calls may run at once, so they must share no scratch.
        """


class HeldChunks(Chunks):
    """Views of rows that are in memory."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.count = rows, len(rows.size)

    def map(self, function: Callable[[Rows, int], Found]) -> Iterable[Found]:
        columns = sum(own.matrix.shape[1] for own in (self.rows, *self.rows.further))
        parts = [*slices(self.count, chunk_height(columns))]
        found = map_chunks(lambda at: function(self.rows.take(parts[at]), at), range(len(parts)))
        return with_progress(found, len(parts))
