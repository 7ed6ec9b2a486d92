"""A limit on the default where an arm has few events, as Jeffreys' prior sets with half an event.

By chance a small arm can have no event, and a wide prior would take that for a sure effect. So the
arm's mean linear predictor, against the other rows', also gets a normal prior. That fades as the
arm has more events, or expects more. Measured columns keep their width, as a slope can be steep.
`benchmarks.two_arms` gives the false-positive rates.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from priorwise.data.design.design import Design
from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.families.censoring import is_timed
from priorwise.families.levels import Ordered
from priorwise.model.defaults import JOINTLY, NARROWED
from priorwise.model.defaults.rare import DEVIATION
from priorwise.model.defaults.risks import censored_share, log_time_variance
from priorwise.model.defaults.weights import counts_events, outcome_counts
from priorwise.model.model import Site
from priorwise.numerics.arrays import Booleans, Floats, Integers, distinct_rows

ENOUGH = 5.0  # events. An arm that has these needs no limit, and one that expects more a wider one
NARROWEST = 1.8  # the sd that gives an arm with no event about the error rate of Jeffreys' prior
_MOST_VALUES = 12  # in a column of numbers that may stand for arms, as doses do
# With these events in all, an arm that expects few is under 1/600 of the rows. The limit has then
# widened to that on a rare level, so that large data need no search for arms.
_MOST_EVENTS = 3000.0
_HEAD = 200  # rows, in which most measured columns show too many values to be arms


@dataclass(frozen=True, eq=False)
class Arms:
    """The levels of each factor, and the cells of each interaction, that have their own rates."""

    members: sparse.csr_array  # (rows, arms), of ones

    @classmethod
    def of(cls, design: Design, rows: Rows, columns: Integers) -> Arms:
        used = np.flatnonzero(rows.frequency * rows.size)
        found: list[tuple[set[int], Integers]] = []
        for own in sorted(_candidates(design, rows, used, columns), key=len, reverse=True):
            if not any(own <= wider for wider, _ in found):
                arm = _arm_of_rows(rows.matrix, used, np.array(sorted(own), int))
                found += [] if arm is None else [(own, arm)]
        distinct = {arm.tobytes(): arm for _, arm in found}.values()
        starts = np.cumsum([0, *(arm.max() + 1 for arm in distinct)])
        arms = np.concatenate([used[:0], *map(np.add, distinct, starts)])
        places, shape = (np.tile(used, len(distinct)), arms), (len(rows.size), starts[-1])
        return cls(sparse.csr_array((np.ones(len(arms)), places), shape))

    def shortfall(self, counts: Floats) -> Floats:
        """From 1 to 0, as the least cell of each arm's table against the rest goes to ENOUGH.

        The counts are (outcomes, ..., rows), and the result is (..., arms).
        """
        own = counts.reshape(-1, counts.shape[-1]) @ self.members
        own = own.reshape(*counts.shape[:-1], own.shape[-1])
        least = np.minimum(own, counts.sum(axis=-1, keepdims=True) - own).min(axis=0)
        return np.asarray(np.maximum(1 - least / ENOUGH, 0))

    def effects(self, matrix: Floats, share: Floats) -> Floats:
        """Each arm's part in the regression of every column on all the factors at once.

        Of the solutions it is the shortest, in which each factor's parts have a mean of zero.
        """
        length = np.sqrt(np.fmax(share @ self.members, np.finfo(float).tiny))
        weighted = self.members.T.multiply(share).multiply(1 / length[:, None]).tocsr()
        products = (weighted @ self.members).toarray() / length - np.outer(length, length)
        inverse = linalg.pinvh(products, rtol=1e-10)
        return np.asarray(inverse @ (weighted @ (matrix - share @ matrix)) / length[:, None])


def arm_contrasts(
    design: Design, rows: Rows, family: Family, share: Floats, columns: Integers
) -> Floats:
    """`outcome_contrasts` for the family's own events, if it has any."""
    if not (family.discrete or isinstance(family, Ordered) or counts_events(rows, family)):
        return np.zeros((0, len(design.names)))
    censored = partial(censored_share, rows) if is_timed(family) else None
    found = outcome_contrasts(design, rows, outcome_counts(rows, family), share, columns, censored)
    if family.has_sigma and len(found):  # its effects are log time ratios
        return found / log_time_variance(rows) ** 0.5
    return found


def yes_or_no_contrasts(
    design: Design, rows: Rows, happened: Booleans, columns: Integers
) -> Floats:
    """`outcome_contrasts` for the log odds of one outcome among several, such as a zero."""
    counts = rows.frequency * np.array([happened, ~happened])
    return outcome_contrasts(design, rows, counts, rows.frequency / rows.frequency.sum(), columns)


def outcome_contrasts(
    design: Design, rows: Rows, counts: Floats, share: Floats, columns: Integers,
    censored: Callable[[], float] | None = None,
) -> Floats:  # fmt: skip
    """Combinations of the coefficients, each N(0, 1). There are none unless an arm falls short."""
    none = np.zeros((0, len(design.names)))
    if not 0 < (events := counts.sum(axis=1).min()) < _MOST_EVENTS:
        return none  # with no event at all, a narrow prior would feign an answer
    arms = Arms.of(design, rows, columns)
    rest = np.clip(1 - share @ arms.members, 1e-12, 1 - 1e-12)
    expected = events * np.minimum(rest, 1 - rest) / ENOUGH
    reach = -np.log(expected)  # the effect that would give it enough, which must stay plausible
    if censored:  # the more have had the event, the less is an arm short of it by chance
        expected /= max(censored(), 1 / _MOST_EVENTS)
    least = max(NARROWEST, DEVIATION * (events / _MOST_EVENTS) ** 2)
    sd = np.fmax(np.fmax(NARROWEST * expected, reach), least)
    precision = arms.shortfall(counts) * (sd**-2 - DEVIATION**-2)
    if not (short := precision > 0).any():
        return none
    # An arm's contrast with the rest is its effect / rest. It weighs as the rest does, so that two
    # arms, which have one contrast between them, count it once.
    return arms.effects(rows.matrix, share)[short] * np.sqrt((precision / rest)[short, None])


def marked(sites: list[Site], contrasts: Floats) -> list[Site]:
    """With keys that say so, if these contrasts have narrowed the joint default."""
    ending = NARROWED if len(contrasts) else JOINTLY
    return [replace(site, key=site.key.replace(JOINTLY, ending)) for site in sites]


def _candidates(
    design: Design, rows: Rows, used: Integers, columns: Integers
) -> Iterator[set[int]]:
    """All the columns that have few values; and each such term's, with those of terms within it."""

    def has_few_values(at: int) -> bool:
        parts = (rows.matrix[part, at] for part in (used[:_HEAD], used))
        return all(len(pd.unique(values)) <= _MOST_VALUES for values in parts)

    few = set(filter(has_few_values, columns.tolist()))
    if len(few) < _MOST_VALUES:  # enough unrelated columns would make each row an arm
        yield few
    terms = [
        (factors, design.terms[term])
        for term, factors in design.term_factors.items()
        if few.issuperset(design.terms[term])
    ]
    for factors, _ in terms:
        yield {at for others, its in terms if others <= factors for at in its}


def _arm_of_rows(matrix: Floats, used: Integers, columns: Integers) -> Integers | None:
    """Each row's number, if the columns give each kind of row its own rate. A trend does not."""
    for part in (used[:_HEAD], used):
        first, kind = distinct_rows(table := matrix[np.ix_(part, columns)])
        if len(first) > len(columns) + 1:
            return None
    if len(first) < 2:
        return None
    gaps = table[first[1:]] - table[first[0]]
    gaps /= np.fmax(np.abs(gaps).max(axis=0), np.finfo(float).tiny)
    return pd.factorize(kind)[0] if np.linalg.matrix_rank(gaps, 1e-12) == len(gaps) else None
