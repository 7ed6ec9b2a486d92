"""Delimited text as people save it."""

from __future__ import annotations

import csv
import gzip
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import pandas as pd

from priorwise.data.chunks import map_chunks
from priorwise.data.columns import EXACT_INTEGERS
from priorwise.data.files.cells import NUMBERS, Notation, decimal_marks, looks_like_date
from priorwise.data.files.header import HEAD_ROWS, Records, column_names, find_header, is_numeric
from priorwise.data.files.sheet import Sheet
from priorwise.data.source import reading
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Booleans, Integers

STREAM_BYTES = 64 << 20  # a larger file is streamed
PART_CELLS = 1_000_000
QUOTED_LINES = 10_000  # in one cell, where it spans two parts
_HEAD_CHARACTERS = 1 << 20
_CACHED = 1 << 18  # characters that stay in a core's cache
_SEPARATORS = "\t;|,"  # in a tie the comma loses, as it may be a decimal mark
_NO_SEPARATOR, _NO_MARK = "\x1f", "\x1e"
_BARE_WORD = re.compile(r"\b(?!(?:NA|NaN|Inf|TRUE|FALSE)\b)[^\W\d]")
# Before 3.1, pandas rounds numbers carelessly unless told otherwise.
_PANDAS = tuple(int(part) for part in pd.__version__.split(".")[:2])
_EXACT = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


class TextSource(Sheet):
    def __init__(self, path: Path, words: Collection[str]) -> None:
        self.path = path
        with reading(path, "text"):
            self._piped = None if path.is_file() else path.read_bytes()
            self.encoding, self.large = self._encoding()
            with io.TextIOWrapper(self._bytes(), self.encoding) as file:
                lines = [file.readline().lstrip("\ufeff"), *file.readlines(_HEAD_CHARACTERS)]
                lines += islice(file, 3)
            # Of the opening comments only the last is kept, as it may be the header.
            start = max(next((at for at, s in enumerate(lines) if s[:1] not in "#\n"), 0) - 1, 0)
            _refuse_binary(lines[start])
        lines = lines[start:]
        lines[0] = lines[0].replace('"', "") if lines[0].startswith("#") else lines[0]
        self.separator = max([_NO_SEPARATOR, *_SEPARATORS, " "], key=partial(_merit, lines, words))
        records, ends = _records(lines, self.separator)
        header = find_header(records, words)
        if not header.width:
            raise PriorwiseError(f"{path} is empty. It needs a row of names, then the data.")
        names, *body = records[header.row :]
        # Where all text is quoted, as R writes it, only numbers and R's constants are left bare.
        bare = "".join(lines[ends[header.row] : ends[-1]]).split('"')[::2]
        self.quoted = not bare[0] and not _BARE_WORD.search(" ".join(bare))
        if _has_row_names(names, body, self.separator, self.quoted):
            names, self.notes = ["", *names], ("Each row's first cell is read as its name.",)
        self.skipped, self.named = start + ends[header.row + 1], len(names)
        self.part = PART_CELLS * sum(map(len, lines)) // (len(lines) * len(names))  # in characters
        marks = decimal_marks(cell for record in body for cell in record[:100])
        doubtful = "," in marks or (self.separator == ";" and not marks)
        self.decimal = "," if marks == {","} else _NO_MARK if doubtful else "."
        super().__init__(column_names([names, *body], words), marks, doubtful)

    def _bytes(self) -> IO[bytes]:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        return opener(self.path, "rb") if self._piped is None else io.BytesIO(self._piped)

    def _encoding(self) -> tuple[str | None, bool]:
        """The encoding, and whether the file is large."""
        with self._bytes() as file:
            start = file.read(STREAM_BYTES + 2) or b"\n"
        if large := len(start) > STREAM_BYTES:  # end on a whole character, of one byte or two
            ends = (at for at in range(STREAM_BYTES, 0, -2) if start[at - 2 : at].isascii())
            start = start[: next(ends, None)]
        if start.isascii():
            return "utf-8", large
        from bs4.dammit import UnicodeDammit  # which takes 50 ms

        # Latin-1 takes any bytes, so the library neither guesses further nor logs its failure.
        found = UnicodeDammit(start, user_encodings=["utf-8", "windows-1252", "latin-1"])
        if found.original_encoding == "latin-1":
            raise UnicodeError("it holds bytes that stand for no letter")
        return found.original_encoding, large

    def _blocks(self, size: int = _CACHED) -> Iterator[str]:
        """Whole rows below the header. R's bare NA becomes #N/A, which is never a label."""
        edge = re.escape(self.separator) + r"\n "
        bare = re.compile(rf"NA(?<![^{edge}]NA)(?![^{edge}])")
        with io.TextIOWrapper(self._bytes(), self.encoding) as file:
            for _ in range(self.skipped):
                file.readline()
            while block := file.read(size) + file.readline():
                rest, quotes = islice(file, QUOTED_LINES), block.count('"') if '"' in block else 0
                while quotes % 2 and (line := next(rest, "")):
                    block, quotes = block + line, quotes + line.count('"')
                _refuse_binary(block)
                if self.quoted and "NA" in block:
                    pieces = block.split('"')
                    pieces[::2] = bare.sub("#N/A", '"'.join(pieces[::2])).split('"')
                    block = '"'.join(pieces)
                yield block

    def cells(
        self, names: Sequence[str], notation: Notation, whole: bool
    ) -> Iterator[pd.DataFrame]:
        used = np.flatnonzero(pd.Index(self.columns).isin(names)).tolist()
        plain = NUMBERS["."], NUMBERS.get(self.decimal, NUMBERS["."])

        def spelled() -> list[int]:
            """The columns that the parts so far have shown to be more than plain numbers."""
            return [at for at in used if notation.reader(self.columns[at]) not in plain]

        def parse(part: tuple[str, int]) -> tuple[tuple[str, int], list[int], pd.DataFrame]:
            text = spelled()
            return part, text, self._frame(partial(iter, part[:1]), part[1], used, text)

        with reading(self.path, "text"):
            if whole:
                yield self._frame(self._blocks, self.skipped, used, [])
                return
            parts = self._numbered_blocks()
            yield from (parse(part)[-1] for part in islice(parts, 1))
            for part, text, frame in map_chunks(parse, parts):
                # A part that was parsed ahead may have missed what those before it settled.
                yield frame if text == spelled() else parse(part)[-1]

    def _numbered_blocks(self) -> Iterator[tuple[str, int]]:
        """Each part's text, and the line that precedes it."""
        line = self.skipped
        for block in self._blocks(self.part):
            yield block, line
            line += block.count("\n")

    def _frame(
        self, blocks: Callable[[], Iterator[str]], line: int, used: list[int], text: list[int]
    ) -> pd.DataFrame:
        frame = self._parse(blocks(), text, line)
        if codes := self._codes(frame, used, blocks()):
            del frame
            frame = self._parse(blocks(), text + codes, line)
        return frame

    def _parse(self, blocks: Iterator[str], text: list[int], line: int) -> pd.DataFrame:
        """pandas parses plain numbers, except in the `text` columns. `line` precedes the rows."""
        try:
            frame = pd.read_csv(
                SimpleNamespace(read=lambda size: next(blocks, ""), __iter__=None),  # a file
                sep=r"\s+" if self.separator == " " else self.separator,
                decimal=self.decimal,
                names=range(len(self.columns)),
                dtype=dict.fromkeys(text, str) or None,
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                low_memory=False,
                **_EXACT,
            )
        except pd.errors.ParserError as error:
            found = re.search(r"(line|row) (\d+)", str(error))
            line += int(found[2]) + (found[1] == "row") if found else 1
            fault = "opens a quote that is never closed" if "EOF" in str(error) else self._too_wide
            raise PriorwiseError(f"Line {line} of {self.path} {fault}.") from error
        if len(frame) and not pd.RangeIndex(len(frame)).identical(frame.index):
            # pandas takes a first row's extra cells for an index.
            raise PriorwiseError(f"Line {line + 1} of {self.path} {self._too_wide}.")
        return frame.set_axis(self.columns, axis=1)

    def _codes(self, frame: pd.DataFrame, used: list[int], blocks: Iterable[str]) -> list[int]:
        """The columns of whole numbers, if parsing may have cost them digits, as it does 007."""
        kinds = [dtype.kind for dtype in frame.dtypes]
        places = np.array([at for at in used if kinds[at] in "iuf"], dtype=int)
        head = frame.iloc[:HEAD_ROWS].take(places, axis=1).to_numpy(float)
        places = places[~(head > np.floor(head)).any(axis=0)]
        lossy = (frame.take(places, axis=1).max() > EXACT_INTEGERS).to_numpy()
        for block in blocks if len(places) else ():
            lossy = lossy | _padded(block, self.separator, places)
        return places[lossy].tolist()

    @property
    def _too_wide(self) -> str:
        return (
            "has more cells than the header. Look there for a stray separator or a footnote, and "
            f"put quotes around any cell that holds {self.separator!r}"
        )

    def check(self, frame: pd.DataFrame) -> None:
        if (stray := frame.iloc[:, self.named :].notna().any(axis=1)).any():
            raise PriorwiseError(f"Row {stray.idxmax() + 1} of {self.path} {self._too_wide}.")
        if self.separator == " " and (short := frame.iloc[:, self.named - 1].isna()).any():
            raise PriorwiseError(
                f"Row {short.idxmax() + 1} of {self.path} has fewer cells than the header. Where "
                "spaces separate the cells, write NA for a missing one and quote names with spaces."
            )

    def is_large(self, names: Sequence[str]) -> bool:
        return self.large

    def part_count(self, names: Sequence[str]) -> int | None:
        if self._piped is not None or self.path.suffix.lower() == ".gz":
            return None
        return -(-self.path.stat().st_size // self.part)


def _padded(block: str, separator: str, places: Integers) -> Booleans:
    """Which of these columns may have a cell that starts as 007 does."""
    text, mark = np.frombuffer(f"\n{block}".encode(), np.uint8), ord(separator)

    def is_edge(cells: Any) -> Booleans:
        return (cells <= ord('"')) | (cells == mark)  # with white space

    def starts_in(at: int) -> Integers:
        own = text[at : at + _CACHED + 2]
        zero = (own[1:-1] == ord("0")) & (own[2:] - ord("0") < 10)  # the bytes wrap around
        return at + np.flatnonzero(zero & is_edge(own[:-2]))

    starts = np.concatenate([*map(starts_in, range(0, len(text), _CACHED))])
    if not len(starts):
        return np.zeros(len(places), bool)
    quotes, lines, marks = (np.flatnonzero(text == each) for each in (ord('"'), ord("\n"), mark))
    if (
        separator == " " or not is_edge(text[quotes[::2] - 1]).all()
    ):  # cells cannot simply be counted
        return np.ones(len(places), bool)
    lines, marks = (at[quotes.searchsorted(at) % 2 == 0] for at in (lines, marks))
    row_starts = lines[lines.searchsorted(starts, "right") - 1]
    return np.isin(places, marks.searchsorted(starts, "right") - marks.searchsorted(row_starts))


def _refuse_binary(text: str) -> None:
    if "\0" in text:
        raise UnicodeError("it holds null bytes")


def _records(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The first records, and the line on which each starts, and the next would."""
    if separator == " ":
        lines = [re.sub(r"^# +", "#", line.replace("\t", " ").strip()) for line in lines[:10_000]]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records, ends = [], [0]
    with suppress(csv.Error):  # at a very long cell, which pandas will read
        for record in islice(reader, HEAD_ROWS):
            records.append([cell.strip() for cell in record])
            ends.append(reader.line_num)
    return records, ends


def _has_row_names(names: list[str], body: Records, separator: str, quoted: bool) -> bool:
    """Whether each row starts with a name of its own that the header skips, as R writes them."""
    rows = [row for row in body if len(row) > 1]
    first = [row[0] for row in rows]
    if {len(row) for row in rows} != {len(names) + 1} or not any(row[-1] for row in rows):
        return False
    counted = all(map(str.isdecimal, first)) and first == sorted(first, key=float)
    worded = separator != "," and not any(map(is_numeric, first))
    split = (_are_values(separator.join(r[at : at + 2]) for r in rows) for at in range(len(names)))
    return len(set(first)) == len(first) and (quoted or ((counted or worded) and not any(split)))


def _are_values(texts: Iterable[str]) -> bool:
    """Whether these are single cells that a separator would split, as 1,234 or 1 234,5 is."""
    return all(NUMBERS["."](text) or NUMBERS[","](text) or looks_like_date(text) for text in texts)


def _merit(lines: list[str], words: Collection[str], separator: str) -> tuple[float, ...]:
    """Of a separator: its header has most of the expected words, and its rows are most alike."""
    absent = separator != _NO_SEPARATOR and not any(separator in s for s in lines[:HEAD_ROWS])
    records = [] if absent else _records(lines, separator)[0]
    header = find_header(records, words)
    if separator == _NO_SEPARATOR or header.width < 2:
        return header.matches if separator == _NO_SEPARATOR else -1, 0
    names, *body = (record for record in records[header.row :] if any(record))
    split_fully = not any(other in name for name in names for other in _SEPARATORS)
    sizes = [len(names), len(names) + _has_row_names(names, body, separator, quoted=True)]
    alike = round((1 + sum(len(record) in sizes for record in body)) / (1 + len(body)), 1)
    if separator == " ":  # any sentence has spaces, so ask for names above rows of numbers
        numbers = any(map(is_numeric, chain(*body))) and not all(map(is_numeric, names))
        if len(names) < 2 or not (numbers and split_fully):
            return -1, 0
        if alike < 0.5 or _are_values(map(" ".join, body)):
            return header.matches, -1
    elif header.row and all(map(is_numeric, names)):  # one column, with decimal commas
        return -1, 0
    return header.matches, alike, split_fully, not any(map(is_numeric, names))
