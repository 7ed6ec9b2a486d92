"""Estimates and beliefs as odds, rate and hazard ratios."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from priorwise.present.document import Paragraph, Table
from priorwise.present.words import beside, listing
from priorwise.priors import LPTN, Belief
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


def core_share(belief: Belief) -> float:
    """That of the interval that shows a belief. An LPTN's would be vast once it left its core."""
    return min(belief.rho, 0.95) if isinstance(belief, LPTN) else 0.95


def core_levels(belief: Belief) -> Sequence[float]:
    """Of its median and that interval's ends."""
    return 0.5, (1 - core_share(belief)) / 2, (1 + core_share(belief)) / 2


def belief_ratios(shown: Sequence[tuple[str, Conflict]]) -> list[Table]:
    """A row for each belief on a ratio. `shown` pairs each with its title."""
    ratios = [(title, each) for title, each in shown if each.ratio]
    shares = [f"{core_share(each.belief):.0%}" for _, each in ratios]
    mixed, rows = len(set(shares)) > 1, []
    for (title, each), share in zip(ratios, shares, strict=True):
        believed = ratio_phrase(_believed(each, core_levels(each.belief)))
        believed = believed.replace("(", f"({share}: ") if mixed else believed
        rows.append((title, str(each.ratio), believed, _otherwise(each)))
    interval = "interval" if mixed or not shares else f"{shares[0]} interval"
    header = ("", "as a ratio", f"belief ({interval})", "without it (about 95%)")
    return [Table(header, rows, 2)] if rows else []


def belief_record(conflict: Conflict) -> dict[str, Any] | None:
    """The same for JSON."""
    if not conflict.ratio:
        return None
    without = None if conflict.rests_on_it else ratio_record(_without(conflict))
    return {"name": conflict.ratio, "belief": ratio_record(_believed(conflict)), "without": without}


def _believed(conflict: Conflict, levels: Sequence[float] = _LEVELS) -> list[float]:
    """As `from_interval` takes it: an improper belief by its core."""
    belief = conflict.belief
    if not belief.shape.proper:
        return (belief.loc + conflict.scale * _NORMAL).tolist()
    return belief.ppf(levels, sigma=conflict.scale / belief.scale).tolist()


def _without(conflict: Conflict) -> list[float]:
    with np.errstate(invalid="ignore"):
        return (conflict.without_mean + np.nan_to_num(conflict.without_sd * _NORMAL)).tolist()


def _otherwise(conflict: Conflict) -> str:
    return "no posterior" if conflict.rests_on_it else ratio_phrase(_without(conflict))


def _exp(logs: Sequence[float]) -> list[float]:
    with np.errstate(over="ignore"):
        return np.exp(logs).tolist()
