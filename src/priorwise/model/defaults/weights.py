"""How much each row counts, so that a table of totals weighs as its patients' rows would."""

from __future__ import annotations

import numpy as np
from scipy import special

from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.families.censoring import is_timed
from priorwise.model.defaults.risks import risk_shares, timed_level
from priorwise.numerics.arrays import Floats


def row_shares(rows: Rows, family: Family) -> Floats:
    """Each row's share of the trials, of the variance weights, or of a count's exposure."""
    if is_timed(family) and (rows.censored or not family.has_sigma):
        return risk_shares(rows)
    weight = _weights(rows)
    if _has_exposure(family) and rows.offset.any():
        with np.errstate(divide="ignore"):
            return special.softmax(np.log(weight) + rows.offset)
    return weight / weight.sum()


def weighs_by_frequency(rows: Rows, family: Family) -> bool:
    """Whether no row has trials, a variance weight, an exposure or a time at risk."""
    exposed = is_timed(family) or (rows.offset.any() and _has_exposure(family))
    return bool((rows.size == 1).all() and not exposed)


def overall_level(rows: Rows, family: Family) -> float:
    """The link of the mean response, net of the offset. Half an event stands in for none."""
    if is_timed(family):
        return timed_level(rows, family)
    weight = _weights(rows)
    if not rows.size.any():
        return -float(np.average(rows.offset, weights=weight))
    total = _total(rows, family)
    if _has_exposure(family):
        log_exposure = (
            special.logsumexp(rows.offset, b=weight) if rows.offset.any() else np.log(weight.sum())
        )
        return float(np.log(total or 0.5) - log_exposure)
    with np.errstate(divide="ignore"):
        eta = family.link(np.array([total / weight.sum()]))[0]
    if not np.isfinite(eta):
        eta = family.start(np.array([total]), np.array([weight.sum()]))[0]
    return float(eta - np.average(rows.offset, weights=weight))


def rarer_events(rows: Rows, family: Family) -> float:
    """The sum of the counts; or, of trials, the successes or the failures if those are fewer."""
    total = _total(rows, family)
    return min(total, float(rows.frequency @ rows.size) - total) if family.has_trials else total


def _total(rows: Rows, family: Family) -> float:
    return float((rows.frequency if family.has_trials else _weights(rows)) @ rows.response)


def _weights(rows: Rows) -> Floats:
    """A trial that has no patients yet counts its rows alike."""
    return rows.frequency * rows.size if rows.size.any() else rows.frequency


def _has_exposure(family: Family) -> bool:
    """Whether the response is a count whose mean is in proportion to exp(offset)."""
    counts = family.discrete and not family.has_trials
    return counts and np.allclose(family.mean(np.log([0.5, 3.0])), [0.5, 3.0])
