"""How much each row counts in a model of times, whatever their unit and however it is split."""

from __future__ import annotations

import numpy as np

from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.families.censoring import ends, middle
from priorwise.model.risk_sets import RiskSets
from priorwise.numerics.arrays import Floats

_SLIGHT = 1e-3  # of the rows' shares, which follows their time at risk and not the events


def _exposure(rows: Rows) -> Floats:
    low, high, entry = np.maximum(ends(rows.response), 0)
    return rows.frequency * (middle(low, high) - entry)


def risk_shares(rows: Rows) -> Floats:
    """Each row's share of the events that Nelson and Aalen's estimate expects."""
    sets, exposure = RiskSets.of(rows), _exposure(rows)
    expected = rows.frequency * sets.while_at_risk(sets.hazards())
    shares = expected / (expected.sum() or 1) + _SLIGHT * exposure / (exposure.sum() or 1)
    return shares / shares.sum() if shares.any() else rows.frequency / rows.frequency.sum()


def typical_time(rows: Rows) -> float:
    """The mean log time of the events, or else the last one."""
    sets = RiskSets.of(rows)
    if not len(sets.times):
        return float(np.log(ends(rows.response)[0].max()))
    return float(np.average(np.log(sets.times), weights=sets.events))


def censored_share(rows: Rows) -> float:
    """Roughly, of the patients: (1 - H)² for the events' mean cumulative hazard H, which is 1 if
    all have one. The last few at risk hardly move it, and how the rows are split does not.
    """
    sets = RiskSets.of(rows)
    return float(max(1 - np.average(np.cumsum(sets.hazards()), weights=sets.events), 0) ** 2)


def log_time_variance(rows: Rows) -> float:
    """Among the events, and one more at a distance of 1, which a single event leaves it.

    Where events are rare, its root is the log time ratio that goes with a log hazard ratio of 1.
    """
    sets = RiskSets.of(rows)
    squares = sets.events @ np.square(np.log(sets.times) - typical_time(rows))
    return float((1 + squares) / max(sets.events.sum(), 1))


def timed_level(rows: Rows, family: Family) -> float:
    """The linear predictor that suits a constant hazard. Half an event stands in for none."""
    events = rows.frequency @ np.isfinite(ends(rows.response)[1])
    level = family.link(np.array([(_exposure(rows).sum() or 1) / (events or 0.5)]))[0]
    if family.scale_name == "shape":  # which is known
        level -= (family.default_scale_prior() - 1) * typical_time(rows)  # type: ignore[operator]
    return float(level - risk_shares(rows) @ rows.offset)
