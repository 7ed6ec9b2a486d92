"""The cells below a header become a table, less the rows that are empty, footnotes or totals."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from priorwise.data.columns import Labels, clean, gaps, listing, shown
from priorwise.data.files.cells import Notation, Reader, is_missing, narrowed, text_columns
from priorwise.data.files.totals import find_totals, refuse_final_sums, summary_labels
from priorwise.data.source import Source
from priorwise.data.table import Table
from priorwise.errors import warn
from priorwise.numerics.arrays import Booleans

SUMMED_COLUMNS = 10  # so many tell whether the last row is a total
_CREDIT = re.compile(r"(sources?|notes?) ?:", re.I)  # a footnote, even if commas split it
_REMARK = re.compile(r"[*†‡©`]|\(?\w\) |.*[a-z]:|([^\d ]\S* ){2}", re.I)  # one if alone in its row


class Sheet(Source):
    """A text file or a worksheet."""

    def __init__(self, columns: list[str], marks: set[str], doubtful: bool = False) -> None:
        self.columns, self.marks, self.doubtful = columns, marks, doubtful
        self._warned: set[str] = set()
        self._totals: list[str] | None = None  # their labels, once they have been looked for
        self._settled: dict[str, list[Reader]] = {}  # by `_look_ahead`

    @abstractmethod
    def cells(
        self, names: Sequence[str], notation: Notation, whole: bool
    ) -> Iterator[pd.DataFrame]:
        """Every column, at once or in parts. Plain numbers may be parsed already."""

    def check(self, frame: pd.DataFrame) -> None:
        """Refuse a row of data that does not fit the header."""

    def parts(self, names: Sequence[str], whole: bool = False) -> Iterator[pd.DataFrame]:
        """The first part settles each column's type, for all the others."""
        notation = Notation(self.marks, self.doubtful, None if whole else self._look_ahead)
        wanted, sums, end = set(names), pd.Series(dtype=float), pd.DataFrame()
        for frame in self._rows(names, notation, whole):
            if ((labels := summary_labels(frame)) != "").any():
                if self._totals is None:  # in a streamed file, this takes a pass of its own
                    self._totals = self._find_totals([frame] if whole else self._as_written())
                frame = frame[~labels.isin(self._totals)] if self._totals else frame
            self.check(frame.set_axis(range(notation.rows, notation.rows + len(frame))))
            frame, used = frame.reset_index(drop=True), frame.columns.isin(wanted)
            frame, as_written = frame.loc[:, used], frame.loc[:, ~used]
            notation.convert(frame)
            if len(frame):
                end = frame.iloc[:, :SUMMED_COLUMNS]
                end = end.set_axis(range(end.shape[1]), axis=1)  # as names may repeat
                sums = sums.add(end.sum(numeric_only=True), fill_value=0)
            yield pd.concat([frame, as_written], axis=1)
        refuse_final_sums(end, sums, notation.rows)

    def typed(self, sample: Table, names: Sequence[str]) -> Table:
        """Missing cells have no type, so a column that starts late needs a later part."""
        return next(filter(_has_values, chain([sample], self.tables(names))), sample)

    def _look_ahead(self, name: str, readers: list[Reader]) -> list[Reader]:
        """In a file that is sorted by date, only a later part may tell the day from the month."""
        for frame in self._as_written() if name not in self._settled else ():
            cells = text_columns(frame).get(self.columns.index(name), pd.Categorical([]))
            if len(readers := narrowed(readers, map(str, cells.categories))) == 1:
                break
        return self._settled.setdefault(name, readers)

    def _as_written(self) -> Iterator[pd.DataFrame]:
        return self._rows((), Notation(self.marks, self.doubtful), whole=False)

    def _rows(
        self, names: Sequence[str], notation: Notation, whole: bool
    ) -> Iterator[pd.DataFrame]:
        """The rows that are neither empty nor footnotes, with their text as categories."""
        for frame in self.cells(names, notation, whole):
            for at in np.flatnonzero([dtype.kind == "O" for dtype in frame.dtypes]):
                frame.isetitem(at, _cleaned(frame.iloc[:, at]))
            kept = frame.notna().any(axis=1) & ~self._footnotes(frame)
            yield frame if frame.shape[1] == 1 or kept.all() else frame[kept]

    def _footnotes(self, frame: pd.DataFrame) -> Booleans:
        """Remarks below the table, and comments within it."""
        filled = frame.notna().to_numpy()
        alone, first = filled.sum(axis=1) == 1, filled.argmax(axis=1)
        credit, remark, comment = np.zeros((3, len(frame)), dtype=bool)
        for at, cells in text_columns(frame).items():
            for found, pattern in (credit, _CREDIT), (remark, _REMARK), (comment, "# "):
                rows = (first == at) & (alone | (found is credit))
                if notes := [text for text in cells[rows].unique() if re.match(pattern, str(text))]:
                    found |= rows & cells.isin(notes)
            if at == 0:  # a row that was commented out: its label is another's, behind a #
                texts = cells.categories
                hashed = [t for t in texts if str(t)[0] == "#" and t.lstrip("# ") in texts]
                comment |= cells.isin(hashed)
        last = np.flatnonzero(filled.any(axis=1) & ~alone & ~credit)[-1:]
        below = np.arange(len(frame)) > (last[0] if len(last) else len(frame))
        found = ((credit | remark) & below) | (comment & bool(len(last)))
        if notes := [shown(frame.iat[row, first[row]]) for row in np.flatnonzero(found)]:
            self._warn(f"Left out the footnote {listing(notes, 2)}.")
        return found

    def _find_totals(self, parts: Iterable[pd.DataFrame]) -> list[str]:
        found, others = find_totals(parts, "," if self.marks == {","} else ".")
        if found:
            self._warn(f"Left out the rows of totals, labelled {listing(map(shown, found), 4)}.")
        if data := listing(map(shown, others), 4):
            self.notes += (f"Rows labelled {data} are data: they hold no totals or means.",)
        return found

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)


def _has_values(table: Table) -> bool:
    return not any(
        all(map(is_missing, column.values)) if isinstance(column, Labels) else gaps(column).all()
        for column in table.columns.values()
    )


def _cleaned(cells: pd.Series) -> pd.Categorical:
    codes, distinct = pd.factorize(cells)
    values = [(clean(v) or None) if isinstance(v, str) else v for v in distinct.tolist()]
    merged, values = pd.factorize(np.array(values, dtype=object))
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], pd.Index(values, dtype=object))
