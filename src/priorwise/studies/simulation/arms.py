"""A design at another size: the share that an interim look sees, or a larger or smaller study."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows
from priorwise.data.summaries import Moments
from priorwise.data.triangle import reduce_rows
from priorwise.model.model import Model
from priorwise.model.predictors import whole_matrix
from priorwise.numerics.arrays import Booleans, Integers, distinct_rows
from priorwise.results.events import Event

MOST_SETTINGS = 10  # a column with more values is a measurement, and defines no arm
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over (0, 1), and fit no cycle


@dataclass(frozen=True, eq=False)
class Arms:
    """The rows still to come, by arm. Observed rows belong to none, and are always kept whole."""

    members: tuple[Integers, ...]  # each arm's rows, in the order in which they enter
    scattered: tuple[Integers, ...]  # the same, so that any first few stand for them all
    patients: Integers  # in each row
    observed: Booleans

    @classmethod
    def of(cls, model: Model, events: Iterable[Event], observed: Booleans) -> Arms:
        """Arms differ in the columns that the events are about.

        Within an arm, each combination of the other columns with few values enters at an even
        pace, and its own rows in the design's order.
        """
        assert model.rows is not None
        matrix, waiting = whole_matrix(model, model.rows), np.flatnonzero(~observed)
        matrix, most = matrix[waiting], min(MOST_SETTINGS, max(len(waiting) // 2, 2))
        few = np.array([len(np.unique(column)) <= most for column in matrix.T])
        parts = [part for event in events for part in event.comparisons()]
        named = np.isin(model.names, [name for part in parts for name in part.weights])
        arm = distinct_rows(matrix[:, few & (named | any(part.means for part in parts))])[1]
        return cls.among(arm, distinct_rows(matrix[:, few])[1], patients_in(model), observed)

    @classmethod
    def among(cls, arm: Integers, cell: Integers, patients: Integers, observed: Booleans) -> Arms:
        """From the arm of each row that is not observed, and its cell within that."""
        waiting = np.flatnonzero(~observed)
        place = places_in(cell, waiting)

        def in_order(places: Integers) -> tuple[Integers, ...]:
            order = np.lexsort(((places + 0.5) / np.bincount(cell)[cell], arm))
            return tuple(np.split(waiting[order], np.bincount(arm).cumsum()[:-1]))

        scattered = in_order(places_in(cell, (0.5 + place * _GOLDEN) % 1))
        return cls(in_order(place), scattered, patients, observed)

    @property
    def has_totals(self) -> bool:
        """Whether rows are totals of several patients, so that each row takes its own share."""
        return bool((self.patients[~self.observed] != 1).any())

    def sizes(self, counts: Integers) -> Integers:
        """Each arm's, when the rows have these counts of patients."""
        return np.array([counts[rows].sum() for rows in self.members])

    def at_look(self, share: float) -> Integers:
        """Each row's patients, when every arm has the nearest number to this share of its own."""
        return self._filled(self.members, _nearest(share * self.sizes(self.patients)))

    def of_size(self, size: int) -> Integers:
        """Each row's patients, when the arms have this many in all."""
        return self._filled(self.scattered, _apportion(size, self.sizes(self.patients)))

    def _filled(self, members: tuple[Integers, ...], sizes: Integers) -> Integers:
        counts = self.patients.copy()
        for rows, size in zip(members, sizes.tolist(), strict=True):
            if self.has_totals:
                counts[rows] = _apportion(size, self.patients[rows])
            else:
                counts[rows] = size // len(rows) + (np.arange(len(rows)) < size % len(rows))
        return counts

    def rows_for(self, counts: Integers) -> Integers:
        """The design's rows that hold these patients, some of them perhaps more than once."""
        copies = counts > 0 if self.has_totals else np.where(self.observed, 1, counts)
        return np.repeat(np.arange(len(counts)), copies)

    def resized(self, prepared: Prepared, counts: Integers) -> Prepared:
        """The design with these patients. Its columns stay; default priors follow its rows."""
        assert prepared.rows is not None
        kept = self.rows_for(counts)
        rows = prepared.rows.take(kept)
        if self.has_totals:
            size = counts[kept].astype(float)
            rows = replace(rows, size=size, response=np.minimum(rows.response, size))
        return with_rows(prepared, rows, kept)


def patients_in(model: Model) -> Integers:
    """Each row's: its trials, or 1."""
    assert model.rows is not None
    size = model.rows.size
    return (size if model.family.has_trials else np.ones(len(size))).astype(np.int64)


def with_rows(prepared: Prepared, rows: Rows, kept: Integers) -> Prepared:
    """With rows that were taken from these places among its own."""
    clusters = prepared.clusters
    if clusters is not None:
        present, member = np.unique(clusters.member[kept], return_inverse=True)
        labels = tuple(clusters.labels[at] for at in present)
        clusters = replace(clusters, labels=labels, member=member)
    moments = Moments.of(rows.matrix, rows.frequency)
    return replace(
        prepared,
        rows=rows,
        triangle=prepared.triangle and reduce_rows(rows),
        count=len(kept),
        column_mean=moments.mean,
        column_sd=moments.sd(),
        clusters=clusters,
        variables=None if prepared.variables is None else prepared.variables[kept],
    )


def places_in(cell: Integers, key: np.ndarray) -> Integers:
    """Each row's rank by the key, among those of its cell."""
    counts, places = np.bincount(cell), np.empty(len(cell), np.int64)
    starts = np.repeat(counts.cumsum() - counts, counts)
    places[np.lexsort((key, cell))] = np.arange(len(cell)) - starts
    return places


def _nearest(values: np.ndarray) -> Integers:
    """Halves go up, also where rounding has left one just below."""
    return np.floor(values + 0.5 + 1e-9).astype(np.int64)


def _apportion(total: int, weights: Integers) -> Integers:
    return np.diff(_nearest(total * (weights.cumsum() / max(weights.sum(), 1))), prepend=0)
