"""One column of a table: an array of numbers or dates, or coded labels."""

from __future__ import annotations

import numbers
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from priorwise.numerics.arrays import Booleans, Integers

Level = str | int | float | bool

# Among numbers or dates these mean "missing". Among labels they are labels: NA is North America.
MISSING_MARKS = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", ".", "-"})
TRUTH = {"true": True, "false": False}
EXACT_INTEGERS = 2**53  # beyond this, floats merge neighbouring whole numbers


@dataclass(frozen=True, eq=False)
class Labels:
    """Row i holds values[codes[i]], or is missing where its code is -1."""

    codes: Integers
    values: list[Level]
    declared: bool = False  # the frame calls it categorical, and gives the order of its values
    ordered: bool = False  # and says that they are a scale, from the lowest

    def __getitem__(self, rows: Any) -> Labels:
        return Labels(self.codes[rows], self.values, self.declared, self.ordered)

    def __len__(self) -> int:
        return len(self.codes)

    def holds(self, marked: Any) -> Booleans:
        """The rows whose value is marked. `marked` has an entry for each of the values."""
        return np.array([*marked, False], dtype=bool)[self.codes]


Column = np.ndarray | Labels


def as_column(cells: Any) -> Column:
    """Convert a pandas Series or a NumPy array. The result may share its memory."""
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "fiubmM":
        return np.ascontiguousarray(cells if isinstance(cells, np.ndarray) else cells.to_numpy())
    if isinstance(cells.dtype, pd.CategoricalDtype):
        values = [_plain(value) for value in cells.cat.categories.tolist()]
        return Labels(cells.cat.codes.to_numpy(np.int64), values, True, bool(cells.cat.ordered))
    if cells.dtype.kind == "f":
        return cells.to_numpy(float, na_value=np.nan)
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        return _zoned(cells.dt.tz_convert(None).to_numpy(), {cells.dtype.tz})
    codes, distinct = pd.factorize(cells)
    values = distinct.tolist()
    kind = pd.api.types.infer_dtype(values)
    if kind in ("date", "datetime", "datetime64"):
        dates = pd.to_datetime([*values, None], utc=True).tz_convert(None).to_numpy()[codes]
        return _zoned(dates, {getattr(value, "tzinfo", None) for value in values})
    if kind in ("timedelta", "timedelta64"):
        return pd.to_timedelta([*values, None]).to_numpy()[codes]
    if kind != "string":
        values = [_plain(value) for value in values]
    for blank in {"", "."}.intersection(values):  # SAS and Stata write a full stop
        codes[codes == values.index(blank)] = -1
    return Labels(codes, values)


def _zoned(dates: np.ndarray, zones: set[Any]) -> np.ndarray:
    """Dates in UTC whose type remembers the zones that they came in, through any indexing."""
    return dates.view(np.dtype(dates.dtype, metadata={"zones": zones})) if any(zones) else dates


def zones_of(column: Column) -> set[Any]:
    metadata = None if isinstance(column, Labels) else column.dtype.metadata
    return metadata["zones"] if metadata else set()


def with_long_integers(cells: pd.Series, original: Callable[[], Sequence[Any]]) -> pd.Series:
    """The cells, or their original values if a null made floats of long whole numbers."""
    long = cells.dtype.kind == "f" and cells.abs().max() >= EXACT_INTEGERS
    merged = long and pd.api.types.infer_dtype(original()) == "integer"
    return pd.Series(original(), cells.index, dtype=object) if merged else cells


def _plain(value: Any) -> Level:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, Decimal) and abs(float(value)) >= EXACT_INTEGERS and value.is_finite():
        return int(value)
    if isinstance(value, numbers.Real | Decimal):
        return float(value)
    return str(value)


def is_text(column: Column) -> bool:
    """Whether the column is a factor when it stands alone in a formula."""
    if not isinstance(column, Labels):
        return False
    return column.declared or not column.values or any(isinstance(v, str) for v in column.values)


def is_date(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind == "M"


def gaps(column: Column) -> Booleans:
    """The missing cells."""
    return column.codes < 0 if isinstance(column, Labels) else np.isnan(column)


def as_labels(column: Column) -> Labels:
    if isinstance(column, Labels):
        return column
    codes, distinct = pd.factorize(column)
    if column.dtype.kind in "mM":
        return Labels(codes, [str(value).removesuffix(" 00:00:00") for value in pd.Index(distinct)])
    return Labels(codes, distinct.tolist())


def concatenated(parts: Sequence[Column]) -> Column:
    """One column after another. A stream's parts may differ in their labels, and even in type."""
    filled = [part for part in parts if not gaps(part).all()] or parts
    arrays = [part for part in filled if isinstance(part, np.ndarray)]
    if len(arrays) == len(filled):
        whole = np.concatenate([*map(partial(_as_array, np.result_type(*arrays)), parts)])
        return _zoned(whole, set().union(*map(zones_of, arrays)))
    labelled, place = [*map(as_labels, parts)], dict[Level, int]()
    codes = [
        np.array([*(place.setdefault(v, len(place)) for v in part.values), -1])[part.codes]
        for part in labelled
    ]
    return replace(as_labels(filled[0]), codes=np.concatenate(codes), values=[*place])


def _as_array(dtype: np.dtype, part: Column) -> np.ndarray:
    """A part that is all gaps has no type of its own."""
    if isinstance(part, np.ndarray) and not gaps(part).all():
        return part
    return np.full(len(part), None, dtype if dtype.kind in "mM" else float)


def number_in(value: Level) -> float | None:
    """The number that a label spells, if any."""
    if not isinstance(value, str):
        return value
    try:
        return TRUTH[value.lower()] if value.lower() in TRUTH else float(value.replace("_", "?"))
    except ValueError:
        return None


def numbers_in(column: Labels) -> list[float | None]:
    """For each of its values: the number, NaN for a mark such as NA, or None for a word."""
    return [
        np.nan if str(value).strip().lower() in MISSING_MARKS else number_in(value)
        for value in column.values
    ]


def cell(name: str, position: int) -> str:
    """Name a cell. Rows count from 1, below the header."""
    return f"Row {position + 1} of `{name}`"


def shown(value: Level) -> str:
    """A cell's value, short enough for a message."""
    text = str(value)
    return repr(value) if len(text) <= 80 else f"{text[:40]!r}... ({len(text):,} characters long)"


def clean(text: str) -> str:
    """Text as it looks: one code for each accented letter, and no blanks around it."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip().strip("\ufeff\u200b")


def fold(name: str) -> str:
    """A name whatever its letter case, and without the # that may open a header."""
    return clean(name).casefold().lstrip("# ")


def look(level: Level) -> str:
    """The same for labels that differ only in case, width, spaces around or a final full stop."""
    return clean(unicodedata.normalize("NFKC", str(level))).rstrip(".").casefold()


def respelled(columns: Sequence[Any], words: Collection[str]) -> dict[str, str]:
    """The columns that some word names in another letter case, where only one can be meant."""
    absent = {word for word in set(words).difference(columns) if any(map(str.isalpha, str(word)))}
    asked = {fold(word): word for word in sorted(map(str, absent))}
    alike = {c: fold(c) for c in columns if asked and isinstance(c, str) and fold(c) in asked}
    uses = Counter(alike.values())
    return {c: asked[key] for c, key in alike.items() if uses[key] == 1 and c not in words}


def listing(values: Any, most: int = 12) -> str:
    """A list that is short enough for a message."""
    texts = [str(value) for value in values]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" * (len(texts) > most))
