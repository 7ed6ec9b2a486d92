"""The tables of `simulate`, `calibrate` and `sample_size`, for a terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from priorwise.numerics.arrays import Booleans
from priorwise.present.document import Paragraph, Section, Table
from priorwise.present.words import count, plus_minus


def design_sections(table: pd.DataFrame) -> list[Section]:
    """Of any of the three."""
    if "success_rate" in table:
        return simulation_sections(table)
    if "worst_rate" in table:
        title = "Thresholds that hold the false-positive rate to {alpha:g}".format(**table.attrs)
        header, rate = ("priors", "threshold", "worst rate"), "worst_rate"
        found = [_cuts(cuts) for cuts in table["threshold"]]
    else:
        title = "The smallest sizes with a power of {power:g}".format(**table.attrs)
        header, rate = ("priors", "size", "least power"), "power"
        found = [f"{size:,}" for size in table["size"]]
    rows = [
        (str(row["priors"]), own, f"{row[rate]:.2%} ± {row['mcse']:.2%}")
        for row, own in zip(table.to_dict("records"), found, strict=True)
    ]
    made = " {studies:,} studies for each scenario (seed {seed}).".format(**table.attrs)
    return [Section(title, [Table(header, rows), Paragraph(_rules(table.attrs) + made)])]


def truth_in(table: pd.DataFrame) -> pd.DataFrame:
    """The scenarios' columns, in a table of `simulate`."""
    return table.loc[:, :"priors"].iloc[:, :-1]


def null_rows(table: pd.DataFrame) -> Booleans | None:
    """Whether each row's scenario has no effect, if the table says."""
    if "null_scenarios" not in table.attrs:
        return None
    truth = truth_in(table)
    known = {tuple(str(row.get(name)) for name in truth) for row in table.attrs["null_scenarios"]}
    return np.array([tuple(map(str, row.values())) in known for row in truth.to_dict("records")])


def simulation_sections(table: pd.DataFrame) -> list[Section]:
    """Parts of the truth that every scenario shares are said once."""
    truth = truth_in(table)
    truth = truth.map(lambda cell: f"{cell:g}" if isinstance(cell, float) else str(cell))
    varied = truth.loc[:, truth.nunique() > 1]
    shared = [f"{name} = {truth[name].iloc[0]}" for name in truth if name not in varied]
    staged = "stopped_early" in table
    rows = [
        (
            str(row["priors"]),
            *scenario,
            f"{row['success_rate']:.1%} ± {row['mcse']:.1%}",
            plus_minus(row["bias"], row["bias_mcse"]),
            f"{row['coverage']:.1%} ± {row['coverage_mcse']:.1%}",
            *([f"{row['mean_size']:,.1f}", f"{row['stopped_early']:.1%}"] if staged else []),
            f"{row['failed']:,}",
        )
        for row, scenario in zip(table.to_dict("records"), varied.to_numpy(), strict=True)
    ]
    stopping = ("mean size", "stopped early") * staged
    header = "priors", *map(str, varied), "success rate", "bias", "coverage", *stopping, "failed"
    title = "{studies:,} simulated studies for each row (seed {seed})".format(**table.attrs)
    note = _rules(table.attrs) + (f" Throughout, {', '.join(shared)}." if shared else "")
    return [Section(title, [Table(header, rows), Paragraph(note)])]


def _rules(stated: Mapping[Any, Any]) -> str:
    success, common = stated["success"], stated.get("threshold")
    own = dict(success) if isinstance(success, Mapping) else {success: None}
    if "alpha" in stated:  # the first one's is what was found
        own[next(iter(own))] = "the threshold"
    criteria = (f"P({event}) > {_cuts(cuts or common)}" for event, cuts in own.items())
    note = f"Success: {' and '.join(criteria)}"
    note += f", at looks {_cuts(stated['looks'])}." if "looks" in stated else "."
    if stated.get("futility"):
        note += f" Futility: P({next(iter(own))}) < {_cuts(stated['futility'])}."
    if observed := stated["observed_rows"]:
        note += f" Every study keeps the observed response of {count(observed, 'row')}."
    return note + " ± is the Monte Carlo error."


def _cuts(cuts: Any) -> str:
    if isinstance(cuts, Mapping):
        return "; ".join(f"{_cuts(own)} ({label})" for label, own in cuts.items())
    if isinstance(cuts, list):
        return ", ".join(map(_cuts, cuts))
    return f"{cuts:g}" if isinstance(cuts, float) else cuts or "the default"
