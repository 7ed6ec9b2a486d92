"""A partial likelihood never falls along a direction that puts every event first in its risk set.

So it has the open directions of a logistic regression, with a success for each difference between
an event and a row that is then at risk. Most of those follow from the others, and are left out.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.data.rows import Rows
from priorwise.families.binomial import Binomial
from priorwise.model.model import Model
from priorwise.model.risk_sets import RiskSets


def as_differences(model: Model) -> Model:
    """One event leads each time. A row is compared at its last time, and before any at which the
    leader was not at risk the time before: elsewhere the chain of leaders implies the comparison.
    """
    rows = model.rows
    assert rows is not None
    sets = RiskSets.within_strata(rows)
    events, leader = np.flatnonzero(sets.event), np.zeros(len(sets.times), np.int64)
    leader[sets.end[events] - 1] = events
    last = sets.end - 1 - np.isin(np.arange(len(sets.end)), leader)
    compared = np.flatnonzero(last >= sets.first)
    breaks = np.flatnonzero(sets.first[leader[1:]] > np.arange(len(leader) - 1))
    start, stop = (np.searchsorted(breaks, at[compared]) for at in (sets.first, last))
    places = np.repeat(stop - np.cumsum(stop - start), stop - start) + np.arange(sum(stop - start))
    tied = np.setdiff1d(events, leader)  # which are also compared the other way round
    ahead = np.concatenate([leader[last[compared]], leader[breaks[places]], tied])
    behind = np.concatenate([compared, compared.repeat(stop - start), leader[sets.end[tied] - 1]])
    matrix, ones = rows.matrix[ahead] - rows.matrix[behind], np.ones(len(ahead))
    differences = Rows(matrix, ones, 0 * ones, ones, ones, rows.position[behind])
    return replace(model, family=Binomial(), rows=differences)
