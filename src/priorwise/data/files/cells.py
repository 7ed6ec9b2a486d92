"""Text cells become numbers, truth values, dates, codes or labels. Ambiguous ones are refused."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.columns import MISSING_MARKS, TRUTH, cell, shown, with_long_integers
from priorwise.errors import PriorwiseError

Reader = Callable[[str], Any]  # a cell's value, or None if it is not of the reader's kind

# Years of two digits run from 1969 to this year. The others are as often births as maturities.
UNSURE_YEARS = range(date.today().year % 100 + 1, 69)
_GAPS = " '’\u202f\u2009"  # noqa: RUF001, what else may stand between thousands
_NUMBER = {
    mark: re.compile(
        rf"(?P<sign>[-+−]?)[$€£]? ?(?P<digits>(?:[1-9]\d{{0,2}}(?:[{other}{_GAPS}]\d{{3}})+|\d+|"
        rf"(?=[{mark}]\d))(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?|[iI]nf) ?(?P<unit>[%$€£]?)",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_TO_PLAIN = {mark: str.maketrans(mark, ".", other + _GAPS) for mark, other in (".,", ",.")}
_MONTH = r"(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR = r"(?:\d{4}|\d\d)"
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?(?P<day>"
    rf"\d{{4}}([-/.])(?:\d\d?|{_MONTH})\2\d\d?"  # 2024-01-31
    rf"|\d\d?(?P<mark>[-/.])\d\d?(?P=mark){_YEAR}"  # 31/01/2024, or another order
    rf"|\d\d?(?:[-/ ][a-z]{{3,9}}\.?[-/ ]|{_MONTH}){_YEAR}"  # 31 Jan 2024, 31jan2024
    rf"|{_MONTH}[-/ ]\d\d?,?[-/ ]{_YEAR}"  # January 31, 2024
    r")(?:[ T:](?P<time>\d\d?:\d\d.{0,20}))?",
    re.IGNORECASE,
)
_FIELD = re.compile(r"\d+|[a-z]+", re.IGNORECASE)
# Missing even among labels: SAS and Stata's full stop, and a spreadsheet's errors.
_ABSENT = re.compile(r"\.?|#N/A|#NV|#[¡¿]?[A-Z][A-Z/0_]+[!?]|Err:5\d\d")
_UNLIKE = (
    "unlike the rows before it. Correct it, or leave it empty. If it is right, move its row to the "
    "top, since a large file's first rows settle how each column is read."
)


def is_missing(value: Any) -> bool:
    """Whether it is so among numbers, dates or truth values."""
    return str(value).lower() in MISSING_MARKS or bool(_ABSENT.fullmatch(str(value)))


def number(mark: str, text: str) -> float | None:
    if mark in text and (text[0] + text[-1] == "()" or text[-1] == "-"):  # as accountants write
        text = "-" + (text[1:-1] if text[-1] == ")" else text[:-1])
    if len(text) > 400 or not (found := _NUMBER[mark].fullmatch(text)):
        return None
    digits = found["digits"].translate(_TO_PLAIN[mark])
    value = int(digits) if digits.isdigit() and len(digits) < 20 else float(digits)
    value = -value if found["sign"] in ("-", "−") else value
    return value / 100 if found["unit"] == "%" else value


def _truth(text: str) -> bool | None:
    return TRUTH.get(text.lower())


def _code(text: str) -> str | None:
    return text if text.isdecimal() else None


def _are_codes(texts: Sequence[str]) -> bool:
    """Whether as numbers they would lose leading zeros, or digits beyond a float's precision."""
    return all(map(str.isdecimal, texts)) and (
        any(len(code) > 1 and code[0] == "0" for code in texts)
        or len(set(map(float, texts))) < len(texts)
    )


def _is_plain(text: str) -> bool:
    """Whether it is a number, and no code."""
    return any(read(text) is not None for read in NUMBERS.values()) and not re.match(r"0\d", text)


def _date(order: str, text: str) -> pd.Timestamp | None:
    """Points put the day first, and only dashes can follow a year of two digits."""
    if not (found := _DATE.fullmatch(text)):
        return None
    fields = _FIELD.findall(found["day"])
    if found["mark"] and order == "ymd" and (found["mark"] != "-" or len(fields[2]) == 4):
        return None
    if found["mark"] in (None, "."):  # the spelling settles the order
        order = "mdy" if fields[0].isalpha() else "ymd" if len(fields[0]) == 4 else "dmy"
    year, month, day = (fields[order.index(key)] for key in "ymd")
    if len(year) <= 2:
        year = int(year) + (1900 if int(year) >= UNSURE_YEARS.stop else 2000)
    try:
        return pd.Timestamp(f"{year}-{month:0>2}-{day:0>2} {found['time'] or '00:00'}")
    except (ValueError, OverflowError):
        return None


NUMBERS: dict[str, Reader] = {mark: partial(number, mark) for mark in ".,"}
_DATES: list[Reader] = [partial(_date, order) for order in ("dmy", "mdy", "ymd")]


def looks_like_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def unreadable_dates(texts: Sequence[str]) -> np.ndarray:
    """Which texts are not dates, in the order of day and month that reads the most."""
    return np.array(min(([read(text) is None for text in texts] for read in _DATES), key=sum))


def sure_dates(texts: Sequence[str]) -> tuple[pd.Timestamp, ...] | None:
    """The dates that they all spell, unless another order or century would read them otherwise."""
    readings = {tuple(map(read, texts)) for read in _DATES if all(map(read, texts))}
    if len(readings) != 1:
        return None
    dates = readings.pop()
    short = (d for d, text in zip(dates, texts, strict=True) if str(d.year) not in text)
    return None if any(each.year - 2000 in UNSURE_YEARS for each in short) else dates


def decimal_marks(cells: Iterable[Any]) -> set[str]:
    """The marks in cells that are numbers with one decimal mark, and not with the other."""
    texts = {text for text in cells if isinstance(text, str)}
    return {
        mark
        for mark, other in (".,", ",.")
        if any(mark in t and _NUMBER[mark].fullmatch(t) and not number(other, t) for t in texts)
    }


def text_columns(frame: pd.DataFrame) -> dict[int, pd.Categorical]:
    """By position, in a frame whose text has become categories."""
    return {at: frame.iloc[:, at].array for at, t in enumerate(frame.dtypes) if t.kind == "O"}


def narrowed(readers: list[Reader], texts: Iterable[str]) -> list[Reader]:
    """Those that read all the texts, but for any that none of them reads."""
    for text in texts:
        if len(readers) < 2:
            break
        readers = [read for read in readers if read(text) is not None] or readers
    return readers


def _readers_of(texts: Sequence[str]) -> list[Reader]:
    """Those that read every text. There are none for labels."""
    if _are_codes(texts):
        return [_code]
    orders = _DATES if any(not {"-", "/"}.isdisjoint(text[1:3]) for text in texts) else _DATES[:1]
    readers = [_truth, *NUMBERS.values(), *orders]
    return [read for read in readers if all(read(text) is not None for text in texts)]


def _ambiguous(readers: list[Reader], texts: Iterable[str]) -> str | None:
    """The first text on which they disagree."""
    texts = texts if len(readers) > 1 else ()
    return next((text for text in texts if len({read(text) for read in readers}) > 1), None)


@dataclass
class Notation:
    """How a file spells its values, as far as its rows so far have shown."""

    marks: set[str]  # the decimal marks that are beyond doubt
    doubtful: bool  # whether a point alone may separate thousands
    # Of a column's readers, those that suit the rest of a streamed file too.
    look_ahead: Callable[[str, list[Reader]], list[Reader]] | None = None
    readers: dict[str, list[Reader]] = field(default_factory=dict)  # that agree so far, by column
    numeric: set[str] = field(default_factory=set)  # the columns that came as plain numbers
    rows: int = 0

    def reader(self, name: str) -> Reader | None:
        """None for labels. Until a column shows otherwise, it has plain numbers."""
        return next(iter(self.readers.get(name, NUMBERS.values())), None)

    def convert(self, frame: pd.DataFrame) -> None:
        """Replace the text of the file's next rows by its values."""
        texts = {at: cells.remove_unused_categories() for at, cells in text_columns(frame).items()}
        spelled = (text for cells in texts.values() for text in cells.categories[:10_000])
        self.marks = self.marks or decimal_marks(spelled)
        for at, cells in texts.items():
            frame.isetitem(at, self.read(frame.columns[at], cells))
        filled = frame.columns[frame.notna().any()]
        self.numeric.update(name for name in filled if self.reader(name) in NUMBERS.values())
        self.rows += len(frame)

    def read(self, name: str, cells: pd.Categorical) -> Any:
        """A column's values. A workbook's cells may be numbers or dates already."""

        def refusal(text: str, reason: str) -> PriorwiseError:
            row = self.rows + int((cells == text).argmax())
            return PriorwiseError(f"{cell(name, row)} holds {shown(text)}, {reason}")

        values = cells.categories.tolist()
        filled = [value for value in values if not is_missing(value)]
        texts = [value for value in filled if isinstance(value, str)]
        if filled and name not in self.readers:
            self.readers[name] = _readers_of(texts) if texts else [NUMBERS["."]]
        if name in self.numeric and texts and (not self.readers[name] or _are_codes(texts)):
            raise refusal(min(texts, key=_is_plain), _UNLIKE)
        if len(self.readers.get(name, ())) > 1:
            self.readers[name] = self._agreeing(name, texts, refusal)
        if (reader := self.reader(name)) is None or name not in self.readers:
            labels = [None if _ABSENT.fullmatch(text) else text for text in map(str, values)]
            return pd.Series([*labels, None]).array.take(cells.codes)
        found = {value: reader(value) if isinstance(value, str) else value for value in filled}
        for text in texts:
            if found[text] is None:
                raise refusal(text, _UNLIKE)
            unsure = reader in _DATES and found[text].year - 2000 in UNSURE_YEARS
            if unsure and str(found[text].year) not in text:
                raise refusal(text, "whose century is ambiguous. Write years with four digits.")
        distinct = [*map(found.get, values), *[None] * int(cells.isna().any())]
        return with_long_integers(pd.Series(distinct), lambda: distinct).array.take(cells.codes)

    def _agreeing(
        self, name: str, texts: list[str], refusal: Callable[[str, str], Exception]
    ) -> list[Reader]:
        """The column's readers that suit these texts too. If they are several, they must agree."""
        readers, cure = narrowed(self.readers[name], texts), "Write the dates as 2024-01-31."
        if readers == list(NUMBERS.values()):
            if len(self.marks) == 1:
                return [NUMBERS[min(self.marks)]]
            if not (self.doubtful or any("," in text for text in texts)):
                return readers[:1] if any("." in text for text in texts) else readers
            texts = [text for text in texts if "," in text or self.doubtful]
            cure = "Save the file with decimal points and no thousands separators."
        if self.look_ahead and _ambiguous(readers, texts):
            readers = self.look_ahead(name, readers)
        if text := _ambiguous(readers, texts):
            either = " or ".join(sorted({str(read(text)) for read in readers}))
            either = either.replace(" 00:00:00", "")
            raise refusal(text, f"which is ambiguous: it could be {either}. {cure}")
        return readers
