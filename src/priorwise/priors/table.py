"""Priors from a table, with a row for each belief and its source."""

from __future__ import annotations

import re
from typing import Any

import pandas as pd

from priorwise.errors import PriorwiseError
from priorwise.priors.base import Belief, Prior
from priorwise.priors.beliefs import LPTN
from priorwise.priors.checks import suggestion
from priorwise.priors.parse import parse_prior, prior_classes
from priorwise.priors.spreads import Flat

_OPTIONS = ("prob", "on", "df", "rho", "weight", "wide_scale", "per_sigma", "correct_trace")
_HEADERS = {
    **dict.fromkeys(["key", "coefficient", "parameter", "term"], "key"),
    **dict.fromkeys(["prior", "belief", "distribution"], "prior"),
    **dict.fromkeys(["source", "label"], "source"),
    **dict.fromkeys(["loc", "location", "mean", "estimate"], "loc"),
    **dict.fromkeys(["scale", "sd", "se"], "scale"),
    **dict.fromkeys(["low", "lower"], "low"),
    **dict.fromkeys(["high", "upper"], "high"),
    **{option: option for option in _OPTIONS},
}


def priors_from_table(frame: pd.DataFrame) -> dict[str, Any]:
    """The `priors` mapping that a table describes. Several rows of a key are several sources.

    A row has a `key`, and either a whole `prior` or a belief's name (LPTN if blank) with `loc` and
    `scale`, or with `low` and `high`. `source` labels it. Other columns are ignored.
    """
    frame = pd.DataFrame(frame)
    headers = _headers([str(header) for header in frame.columns])
    found: dict[str, list[Any]] = {}
    for place, row in enumerate(frame.itertuples(index=False, name=None), start=1):
        cells = {name: _cell(row[column]) for name, column in headers.items()}
        cells = {name: cell for name, cell in cells.items() if cell is not None}
        if not cells:
            continue
        try:
            if "key" not in cells:
                raise PriorwiseError("It has no key. Name the coefficient in every row.")
            found.setdefault(_text(cells.pop("key")), []).extend(_sources(cells))
        except PriorwiseError as error:
            raise PriorwiseError(f"Row {place} of the table of priors: {error}") from None
    if not found:
        raise PriorwiseError("The table of priors has no rows. Add one for each belief.")
    return {key: sources[0] if len(sources) == 1 else sources for key, sources in found.items()}


def _headers(written: list[str]) -> dict[str, int]:
    """Where each column that matters is."""
    places: dict[str, int] = {}
    for place, header in enumerate(written):
        word = re.sub(r"[\s_-]+", "_", header.strip().casefold())
        if word not in _HEADERS:
            if near := suggestion(word, _HEADERS, likeness=0.8):
                raise PriorwiseError(
                    f"The table of priors has an unknown column {header!r}.{near} "
                    "Correct it, or call it 'notes' to have it ignored."
                )
        elif places.setdefault(_HEADERS[word], place) != place:
            raise PriorwiseError(
                f"The columns {written[places[_HEADERS[word]]]!r} and {header!r} of the table of "
                "priors mean the same. Keep one."
            )
    if "key" not in places:
        raise PriorwiseError(
            "The table of priors needs a column 'key', with 'prior', or 'loc' and 'scale', or "
            f"'low' and 'high'. Its columns are: {', '.join(written[:20])}."
        )
    return places


def _cell(value: Any) -> Any:
    """A cell's content, or None if it is blank."""
    if isinstance(value, str):
        return value.strip() or None
    return None if pd.isna(value) is True else value


def _text(cell: Any) -> str:
    """A year in a column with blanks is read as a float, and is written back without the point."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _sources(cells: dict[str, Any]) -> list[Any]:
    source, written = cells.pop("source", None), cells.pop("prior", None)
    if cells:
        sources: list[Any] = [_from_numbers(written, cells)]
    elif written is None:
        raise PriorwiseError("It has no prior. Write one, or give loc and scale, or low and high.")
    else:
        parsed = written if isinstance(written, Prior) else parse_prior(str(written))
        sources = parsed if isinstance(parsed, list) else [parsed]
    if source is None:
        return sources
    return [
        item.replace(label=item.label or _text(source)) if isinstance(item, Belief | Flat) else item
        for item in sources
    ]


def _from_numbers(name: Any, numbers: dict[str, Any]) -> Belief:
    kind = LPTN if name is None else prior_classes().get(str(name).lower())
    if kind is None or not issubclass(kind, Belief):
        raise PriorwiseError(
            f"It fills in {' and '.join(numbers)}, so its prior must be the bare name of a belief, "
            f"such as LPTN or Normal, not {str(name)[:80]!r}."
        )
    if "on" in numbers and not numbers.keys() & {"low", "high"}:
        raise PriorwiseError("Its column `on` is for an interval. Give low and high, or empty it.")
    if not numbers.keys() & {"low", "high"}:
        return kind(**numbers)
    if not numbers.keys() >= {"low", "high"}:
        raise PriorwiseError("It has one end of an interval. Give both low and high.")
    return kind.from_interval(**numbers)
