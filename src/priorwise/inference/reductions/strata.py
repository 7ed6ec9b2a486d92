"""A partial likelihood as independent rows, one for each stratum: see `families.partial`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.data.rows import Rows
from priorwise.families.partial import Strata
from priorwise.model.model import Bound, Model
from priorwise.model.risk_sets import RiskSets, strata_of
from priorwise.numerics.arrays import Floats, Integers


def by_stratum(model: Model) -> tuple[Model, Floats]:
    """The same posterior for the slopes times their columns' sds within strata; and those sds."""
    rows = model.rows
    assert rows is not None
    stratum, table = strata_of(rows), np.column_stack([rows.offset, rows.matrix])
    sums = np.array([np.bincount(stratum, column) for column in table.T])
    table -= sums.T[stratum] / np.bincount(stratum)[stratum, None]
    units = table[:, 1:].std(axis=0)
    table[:, 1:] /= units
    row, records = _records(RiskSets.within_strata(rows), table)
    edges = np.flatnonzero(np.diff(stratum[row], prepend=-1, append=-1))
    spans, ones = np.column_stack([edges[:-1], edges[1:]]).astype(float), np.ones(len(edges) - 1)
    strata = Rows(spans[:, :0], spans, 0 * ones, ones, ones, np.arange(len(ones)))
    family, slopes = Strata(model.names, records, len(ones)), tuple(range(len(units)))
    return replace(_in_units(model, units), family=family, rows=strata, ancillary=slopes), units


def _records(sets: RiskSets, table: Floats) -> tuple[Integers, Floats]:
    """Each one's row, and the records. At each time the removals come first, and events last."""
    added, removed = np.flatnonzero(sets.ever), np.flatnonzero(sets.late)
    row, sign = np.append(removed, added), np.repeat([-1, 1], [len(removed), len(added)])
    time, event = np.append(sets.first[removed], sets.end[added]) - 1, sets.event[row] & (sign > 0)
    order = np.lexsort((sign + event, -time))
    row, sign, time, event = row[order], sign[order], time[order], event[order]
    tied = sets.events[time] * (np.diff(time, append=-1) < 0)
    return row, np.column_stack([sign * sets.frequency[row], event, tied, table[row]])


def _in_units(model: Model, units: Floats) -> Model:
    """With the priors restated for the coefficients times these."""
    blocks = (
        replace(block, root=block.root / unit, mean=block.mean * unit)
        for block in model.blocks
        for unit in [units[block.columns]]
    )
    bounds = (Bound(b.column, *units[b.column] * np.array([b.low, b.high])) for b in model.bounds)
    sites = (replace(site, weights=site.weights / units) for site in model.sites)
    return replace(model, sites=(*sites,), blocks=(*blocks,), bounds=(*bounds,))
