"""How much each row counts, so that a table of totals weighs as its patients' rows would."""

from __future__ import annotations

import numpy as np
from scipy import special

from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.families.censoring import ends, is_timed
from priorwise.families.levels import Ordered
from priorwise.model.defaults.risks import risk_shares, timed_level
from priorwise.numerics.arrays import Floats


def counts_events(rows: Rows, family: Family) -> bool:
    """Whether the response is a time to an event, and not a plain amount with a sigma."""
    return is_timed(family) and (rows.censored or not family.has_sigma)


def row_shares(rows: Rows, family: Family) -> Floats:
    """Each row's share of the trials, of the variance weights, or of a count's exposure."""
    if counts_events(rows, family):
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
    total = outcome_counts(rows, family)[0].sum()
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


def outcome_counts(rows: Rows, family: Family, responses: Floats | None = None) -> Floats:
    """(outcomes, ..., rows): the events, and any trials without one; or those of other counts.

    Ordered levels have two outcomes: above the lowest level, and below the highest.
    """
    if is_timed(family):
        return (rows.frequency * np.isfinite(ends(rows.response)[1]))[None]
    responses = rows.response if responses is None else responses
    if isinstance(family, Ordered):
        return rows.frequency * np.array([responses > 0, responses < len(family.levels) - 1])
    if family.has_trials:
        return rows.frequency * np.array([responses, rows.size - responses])
    return (_weights(rows) * responses)[None]


def _weights(rows: Rows) -> Floats:
    """A trial that has no patients yet counts its rows alike."""
    return rows.frequency * rows.size if rows.size.any() else rows.frequency


def _has_exposure(family: Family) -> bool:
    """Whether the response is a count whose mean is in proportion to exp(offset)."""
    counts = family.discrete and not family.has_trials
    return counts and np.allclose(family.mean(np.log([0.5, 3.0])), [0.5, 3.0])
