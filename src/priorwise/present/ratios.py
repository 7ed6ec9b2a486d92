"""Estimates and beliefs as odds, rate and hazard ratios."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from priorwise.present.document import Paragraph, Table
from priorwise.present.words import beside, listing
from priorwise.results.intervals import percent
from priorwise.studies.conflicts import Conflict

_LEVELS = (0.5, 0.025, 0.975)
_LABELS = ("median", *map(percent, _LEVELS[1:]))
_NORMAL = special.ndtri(np.array(_LEVELS))


def ratio_cells(logs: Sequence[float]) -> tuple[str, str]:
    """From the logarithm's median and interval: as in "0.731" and "0.600 to 0.891"."""
    median, low, high = (beside(value, value * (logs[2] - logs[1])) for value in _exp(logs))
    return median, f"{low} to {high}"


def ratio_phrase(logs: Sequence[float]) -> str:
    """As in "0.731 (0.600 to 0.891)"."""
    return "{} ({})".format(*ratio_cells(logs))


def ratio_record(logs: Sequence[float]) -> dict[str, float]:
    return dict(zip(_LABELS, _exp(logs), strict=True))


def estimate_records(summary: pd.DataFrame, names: Mapping[str, str]) -> dict[str, Any]:
    """For JSON, by coefficient."""
    logs = summary[list(_LABELS)]
    return {
        key: {"name": name, **ratio_record(logs.loc[key].tolist())} for key, name in names.items()
    }


def with_ratios(
    table: Table, logs: Mapping[str, Sequence[float]], names: Mapping[str, str]
) -> list[Table | Paragraph]:
    """A table of estimates with two more columns, and a legend if ratios differ in kind."""
    kinds = list(dict.fromkeys(names.values()))
    if not kinds:
        return [table]
    header = (*table.header, kinds[0] if len(kinds) == 1 else "ratio", "95% interval")
    rows = [
        (*row, *(ratio_cells(logs[row[0]]) if row[0] in names else ("", ""))) for row in table.rows
    ]
    phrases = [f"the {k} for {listing([n for n in names if names[n] == k], 3)}" for k in kinds]
    legend = [Paragraph(f"The ratio is {'; '.join(phrases)}.")] * (len(kinds) > 1)
    return [Table(header, rows), *legend]


def belief_ratios(shown: Sequence[tuple[str, Conflict]]) -> list[Table]:
    """A row for each belief on a ratio. `shown` pairs each with its title."""
    rows = [
        (title, each.ratio, ratio_phrase(_believed(each)), _otherwise(each))
        for title, each in shown
        if each.ratio
    ]
    header = ("", "as a ratio", "belief (95% interval)", "without it (about 95%)")
    return [Table(header, rows, 2)] if rows else []


def belief_record(conflict: Conflict) -> dict[str, Any] | None:
    """The same for JSON."""
    if not conflict.ratio:
        return None
    without = None if math.isnan(conflict.p_value) else ratio_record(_without(conflict))
    return {"name": conflict.ratio, "belief": ratio_record(_believed(conflict)), "without": without}


def _believed(conflict: Conflict) -> list[float]:
    """As `from_interval` takes it: an improper belief by its core."""
    belief = conflict.belief
    if not belief.shape.proper:
        return (belief.loc + conflict.scale * _NORMAL).tolist()
    return belief.ppf(_LEVELS, sigma=conflict.scale / belief.scale).tolist()


def _without(conflict: Conflict) -> list[float]:
    with np.errstate(invalid="ignore"):
        return (conflict.without_mean + np.nan_to_num(conflict.without_sd * _NORMAL)).tolist()


def _otherwise(conflict: Conflict) -> str:
    return "no posterior" if math.isnan(conflict.p_value) else ratio_phrase(_without(conflict))


def _exp(logs: Sequence[float]) -> list[float]:
    with np.errstate(over="ignore"):
        return np.exp(logs).tolist()
