"""A design's error rates, from the tables of `simulate`, `calibrate` and `sample_size`."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from priorwise.errors import PriorwiseError
from priorwise.present.document import Facts, Paragraph, Section, Table
from priorwise.present.page import Heading, Part
from priorwise.present.report import images
from priorwise.present.simulation import design_sections, null_rows, truth_in
from priorwise.present.words import listing

MOST_TABLES = 20
MOST_ROWS = 120  # of one table
_MOST_BYTES = 50_000_000
_ADVICE = (
    "design takes tables as simulate, calibrate and sample_size return them, or the files that "
    "their commands print with --json."
)


def read_design(given: Any) -> list[pd.DataFrame]:
    """One table or file, or a list of them."""
    items = [] if given is None else given if isinstance(given, list | tuple) else [given]
    if len(items) > MOST_TABLES:
        raise PriorwiseError(f"A report takes {MOST_TABLES} design tables, not {len(items):,}.")
    tables = []
    for place, item in enumerate(items, 1):
        is_file = isinstance(item, str | os.PathLike)
        name = os.fspath(item)[:200] if is_file else f"Table {place}"
        try:
            table = _from_file(Path(item).expanduser()) if is_file else item
            if not isinstance(table, pd.DataFrame) or table.empty:
                raise TypeError
            design_sections(table)
            null_rows(table)
        except OSError as error:
            raise PriorwiseError(f"Cannot read {name}: {error.strerror}. {_ADVICE}") from None
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
            raise PriorwiseError(
                f"{name} is no design table, or has lost columns or attrs. {_ADVICE}"
            ) from None
        tables.append(table)
    return tables


def _from_file(path: Path) -> pd.DataFrame:
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError
    record = json.loads(path.read_bytes())
    table = pd.DataFrame(record.pop("rows"))
    numbers = table.columns.intersection(["bias", "bias_mcse", "coverage", "coverage_mcse"])
    table = table.astype(dict.fromkeys(numbers, float))  # null stands for NaN
    if (null := record.pop("null_rows", None)) is not None:
        record["null_scenarios"] = truth_in(table).iloc[null].to_dict("records")
    table.attrs = record
    return table


def design_parts(
    tables: Sequence[pd.DataFrame], event: str | None, threshold: float | None, size: float | None
) -> Iterator[Part]:
    """The other arguments are the analysis's own, from which a design may differ."""
    for table in tables:
        simulated = "success_rate" in table
        ordered = table
        if simulated:
            labels = pd.factorize(table["priors"])[0]
            ordered = table.iloc[labels.argsort(kind="stable")]
        (section,) = design_sections(ordered)
        yield Heading("Error rates and power" if simulated else section.title)
        if stated := list(_stated(table)):
            yield Facts(stated)
        if simulated:
            if other := listing(list(_differences(table.attrs, event, threshold, size))):
                words = f"These rates are not those of this analysis: they are for {other}."
                yield Paragraph(words, warning=True)
            yield from _overview(table)
            yield Paragraph(f"{section.title}:")
        yield from _shortened(section)


def _differences(
    stated: Mapping[Any, Any], event: str | None, threshold: float | None, size: float | None
) -> Iterator[str]:
    """A study with looks may stop at a smaller size, and has a threshold for each."""
    if "looks" in stated:
        return
    if size and stated.get("size") and stated["size"] != size and not stated["observed_rows"]:
        yield f"a size of {stated['size']}"
    success, cut = stated["success"], stated.get("threshold")
    if isinstance(success, Mapping) or event is None:
        return
    if "".join(str(success).split()) != "".join(event.split()):
        yield f"the event {success}"
    cuts = cut.values() if isinstance(cut, Mapping) else [cut]
    if threshold and not any(isinstance(c, float) and abs(c - threshold) < 5e-4 for c in cuts):
        yield "another threshold"


def _stated(table: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """What was simulated, so that a reader can hold it against what was fitted."""
    stated, labels = table.attrs, set(map(str, table["priors"]))
    if "formula" in stated:
        yield "Model", str(stated["formula"])
    if "size" in stated and "power" not in stated:
        yield "Size", str(stated["size"])
    if "truth" in stated and "success_rate" not in table:
        yield "Scenarios", str(stated["truth"])
    if stated.get("history"):
        yield "History", str(stated["history"])
    for label, text in stated.get("priors", {}).items():
        if label in labels:
            yield f"Priors: {label}", str(text)


def _overview(table: pd.DataFrame) -> Iterator[Part]:
    """Each label's extremes, and the figure."""
    if (null := null_rows(table)) is not None:
        rows = []
        for label, own in table.assign(_null=null).groupby("priors", sort=False):
            errors, powers = own[own["_null"]], own[~own["_null"]]
            rates = _rate(errors, True), _rate(powers, False), _rate(powers, True)
            rows.append((str(label), *rates))
        yield Table(("priors", "worst false-positive rate", "least power", "most power"), rows)
    if table["priors"].duplicated().any():  # one scenario makes no curve
        words = "The rate of success in each scenario, for each set of priors."
        try:
            yield images.image(
                words, "table", "simulation", table, None, "all" if null is None else "drift"
            )
        except PriorwiseError as error:
            yield Paragraph(f"The rates cannot be drawn. {error}")


def _rate(rows: pd.DataFrame, highest: bool) -> str:
    if rows.empty:
        return "not simulated"
    row = rows.sort_values("success_rate").iloc[-1 if highest else 0]
    return f"{row['success_rate']:.1%} ± {row['mcse']:.1%}"


def _shortened(section: Section) -> Iterator[Part]:
    for part in section.parts:
        if isinstance(part, Table) and len(part.rows) > MOST_ROWS:
            yield Table(part.header, part.rows[:MOST_ROWS], part.words)
            yield Paragraph(f"These are the first {MOST_ROWS} of {len(part.rows):,} rows.")
        else:
            yield part
