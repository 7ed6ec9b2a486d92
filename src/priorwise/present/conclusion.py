"""An event's probability in words: with the beliefs and without, each with its error."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from priorwise.present.document import Paragraph, Section
from priorwise.present.words import number
from priorwise.studies.conclusion import TOO_CLOSE, WITH, WITHOUT

_MOST_DECIMALS = 6  # of a percentage


def conclusion_section(
    table: pd.DataFrame, given: str = "Given the data and the priors", without: str = ""
) -> Section:
    """What `conclude` found."""
    event, threshold = table.attrs["event"], table.attrs["threshold"]
    rows: dict[Any, Any] = table.to_dict("index")
    own, other = rows[WITH], rows.get(WITHOUT)
    parts = [Paragraph(f"{given}, the probability that {event} is {_stated(own, threshold)}")]
    without = without or (
        "Without the history or any belief" if "history" in table.attrs else "Without the beliefs"
    )
    if other and other["note"]:
        parts.append(Paragraph(f"{without} it cannot be given: {other['note']}."))
    elif other:
        parts.append(Paragraph(f"{without} it is {_stated(other, threshold)}"))
    warning = "The draws {} did not converge, so do not rely on that probability. Use more draws."
    for row, which in ((own, "with all priors"), (other, "without the beliefs")):
        if row and not row["converged"]:
            parts.append(Paragraph(warning.format(which), warning=True))
    return Section("Conclusion", parts)


def conclusion_record(table: pd.DataFrame) -> dict[str, Any]:
    """The same as plain values."""
    rows: dict[Any, Any] = table.to_dict("index")
    return {**table.attrs, **rows[WITH], "without_beliefs": rows.get(WITHOUT)}


def chance(value: float, decimals: int = 1) -> str:
    """A probability, which never reads as a certainty."""
    least = 10.0 ** -(decimals + 2)
    if value < least:
        return f"under {least:.{decimals}%}"
    return f"over {1 - least:.{decimals}%}" if value > 1 - least else f"{value:.{decimals}%}"


def as_percent(threshold: float) -> str:
    """With four digits of its distance from certainty, since a calibrated one has sixteen."""
    return f"{100 * threshold:.{3 + math.ceil(-math.log10(1 - threshold))}g}%"


def _stated(row: Mapping[str, Any], threshold: float | None) -> str:
    value, error = row["probability"], "exact, with no Monte Carlo error"
    if row["mcse"]:
        error = f"Monte Carlo error {number(100 * row['mcse'], 2)}%, from {row['draws']:,} draws"
    if threshold is None:
        return f"{chance(value)} ({error})."
    # Enough decimals to show which side it is on.
    gap = min(max(abs(value - threshold), row["mcse"]), threshold, 1 - threshold)
    decimals = max(math.ceil(-math.log10(max(100 * gap, 10.0**-_MOST_DECIMALS))), 1)
    shown, limit = f"{chance(value, decimals)} ({error})", f"threshold of {as_percent(threshold)}"
    if row["decision"] == TOO_CLOSE:
        return f"{shown}. That is {TOO_CLOSE} from the {limit}."
    return f"{shown}. That is {row['decision']} the {limit}."
