"""What every source of rows can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from priorwise.data.chunks import map_chunks, with_progress
from priorwise.data.columns import respelled
from priorwise.data.table import Table, as_table
from priorwise.errors import PriorwiseError


class Source(ABC):
    """Each method takes the names of the columns wanted, and may give others too."""

    columns: Sequence[str]
    notes: tuple[str, ...] = ()  # on how it was read, for the printout

    @abstractmethod
    def parts(self, names: Sequence[str], whole: bool = False) -> Iterator[pd.DataFrame]:
        """The rows in order; if `whole`, as one part."""

    def load(self, names: Sequence[str]) -> pd.DataFrame:
        (frame,) = self.parts(names, whole=True)
        return frame

    def is_large(self, names: Sequence[str]) -> bool:
        """Whether the rows are better streamed than loaded."""
        return False

    def part_count(self, names: Sequence[str]) -> int | None:
        """Roughly, if that can be told without reading them."""
        return None

    def sample(self, names: Sequence[str]) -> pd.DataFrame:
        """The first rows."""
        return next(self.parts(names))

    def typed(self, sample: Table, names: Sequence[str]) -> Table:
        """Some rows that show each column's type: the sample's, if those do."""
        return sample

    def map(self, function: Callable[[Table], Any], names: Sequence[str]) -> Iterable[Any]:
        """The function's result on each part, in order. Several calls may run at once."""
        return with_progress(map_chunks(function, self.tables(names)), self.part_count(names))

    def tables(self, names: Sequence[str]) -> Iterator[Table]:
        start = 0
        for frame in self.parts(names):
            yield as_table(frame, names, start)
            start += len(frame)


class FrameSource(Source):
    def __init__(self, frame: pd.DataFrame, words: Collection[str] = ()) -> None:
        spellings = respelled(frame.columns.tolist(), words)
        self.frame = frame.rename(columns=spellings) if spellings else frame
        self.columns = [str(name) for name in self.frame.columns.tolist()]

    def parts(self, names: Sequence[str], whole: bool = False) -> Iterator[pd.DataFrame]:
        yield self.frame


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (PriorwiseError, MemoryError, Warning):
        raise
    except Exception as error:  # the libraries' errors have no other common base
        cure = "" if getattr(error, "errno", None) else "It may be damaged or cut short."
        if isinstance(error, UnicodeError):
            cure = (
                "It is not UTF-8, UTF-16 or Windows text. Save it as UTF-8, unpack it if it is an "
                "archive, or give a file of another format its usual ending."
            )
        raise PriorwiseError(f"Cannot read {path} as {kind}: {error}. {cure}".strip()) from error
