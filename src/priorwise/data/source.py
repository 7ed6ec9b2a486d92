"""What every source of rows can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from priorwise.data.table import Table, as_table


class Source(ABC):
    """Each method takes the names of the columns wanted, and may give others too."""

    columns: Sequence[str]

    @abstractmethod
    def load(self, names: Sequence[str]) -> pd.DataFrame:
        """All the rows at once."""

    def is_large(self, names: Sequence[str]) -> bool:
        """Whether the rows are better streamed than loaded."""
        return False

    def parts(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        yield self.load(names)

    def sample(self, names: Sequence[str]) -> pd.DataFrame:
        """The first rows, which show each column's type."""
        return next(self.parts(names))

    def map(self, function: Callable[[Table], Any], names: Sequence[str]) -> Iterable[Any]:
        """The function's result on each part, in order."""
        start = 0
        for frame in self.parts(names):
            yield function(as_table(frame, names, start))
            start += len(frame)


class FrameSource(Source):
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.columns = [str(name) for name in frame.columns.tolist()]

    def load(self, names: Sequence[str]) -> pd.DataFrame:
        return self.frame
