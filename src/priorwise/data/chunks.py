"""Rows in chunks, so that a pass is a sum over those wherever they are kept."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from priorwise.data.rows import Rows

Found = TypeVar("Found")

CHUNK_ROWS, CHUNK_CELLS = 1 << 17, 4_000_000  # the most in one chunk


def chunk_height(columns: int) -> int:
    """The rows in a chunk of so many columns."""
    return max(min(CHUNK_ROWS, CHUNK_CELLS // max(columns, 1)), 1)


def slices(count: int, height: int) -> Iterator[slice]:
    """Of about equal lengths, and none longer than `height`."""
    parts = -(-count // height)
    return (slice(at * count // parts, (at + 1) * count // parts) for at in range(parts))


class Chunks(ABC):
    count: int  # of all the rows

    @abstractmethod
    def map(self, function: Callable[[Rows, int], Found]) -> Iterable[Found]:
        """The function's result on each chunk and its number, which can seed it. In order."""


class HeldChunks(Chunks):
    """Views of rows that are in memory."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.count = rows, len(rows.size)

    def map(self, function: Callable[[Rows, int], Found]) -> Iterable[Found]:
        columns = sum(own.matrix.shape[1] for own in (self.rows, *self.rows.further))
        for number, part in enumerate(slices(self.count, chunk_height(columns))):
            yield function(self.rows.take(part), number)
