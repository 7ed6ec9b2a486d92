"""How a design grows or shrinks: by rows, or by whole groups that are like its own."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorwise.data.design.design import Design
from priorwise.data.prepare import Prepared
from priorwise.errors import PriorwiseError
from priorwise.model.layout import Layout
from priorwise.numerics.arrays import Integers, distinct_rows
from priorwise.studies.simulation.arms import Arms, places_in, with_rows

ROWS = "rows"
# A group with this many patients in every arm is a centre, which randomises within itself. With
# fewer it is a cluster, a matched pair, or one patient's visits.
CENTRE_ARM = 3


@dataclass(frozen=True, eq=False)
class Growth:
    """A size counts the groups of `factor` if `whole`, and otherwise patients."""

    units: Arms  # of those groups, or of the rows
    factor: str | None = None  # whose groups are reported, and multiplied if `whole`
    member: Integers | None = None  # each row's group in it
    whole: bool = False

    @classmethod
    def of(cls, prepared: Prepared, arms: Arms, grow: Any) -> Growth:
        """By default centres get more patients, and the widest of any other groups multiply."""
        assert prepared.rows is not None
        factors = dict(sorted(_factors(prepared), key=lambda pair: len(np.unique(pair[1]))))
        series = prepared.rows.series
        if grow is None:
            timed = [np.unique(series.level, return_inverse=True)[1]] if series else []
            whole = (
                name
                for name, member in factors.items()
                if not _are_centres(member, arms) or any(np.array_equal(member, t) for t in timed)
            )
            grow = next(whole, ROWS)
        if not isinstance(grow, str) or grow not in (*factors, ROWS):
            raise PriorwiseError(
                f"grow is {reprlib.repr(grow)}. It may be {ROWS!r}, for more patients in any groups"
                + (f", or one of {[*factors]}, for more of those groups." if factors else ".")
            )
        if series and not (grow in factors and _is_within(series.level, factors[grow])):
            raise PriorwiseError(
                "A series cannot repeat its times, so this study must grow by more series. Leave "
                "grow= out, or name their column."
            )
        if grow in factors:
            return cls(_of_groups(grow, factors[grow], arms), grow, factors[grow], whole=True)
        return cls(arms, *next(iter(factors.items()), (None, None)))

    def rows_at(self, size: int) -> Integers:
        """The place among the design's rows of each that a study of this size has."""
        counts = self.units.of_size(size)
        return self._copies(counts).kept if self.whole else self.units.rows_for(counts)

    def resized(self, prepared: Prepared, size: int) -> Prepared:
        counts = self.units.of_size(size)
        return (
            self._copies(counts).of(prepared)
            if self.whole
            else self.units.resized(prepared, counts)
        )

    def _copies(self, counts: Integers) -> _Copies:
        assert self.member is not None
        kept = np.repeat(np.arange(len(self.member)), counts[self.member])
        copy = places_in(kept, kept)
        order = np.lexsort((kept, copy))
        return _Copies(self.member, kept[order], copy[order])

    def groups(self, size: int) -> int:
        """How many a study of this size has, with any that are observed."""
        assert self.member is not None
        counts = self.units.of_size(size)
        return int(counts.sum()) if self.whole else len(np.unique(self.member[counts > 0]))


def _factors(prepared: Prepared) -> Iterator[tuple[str, Integers]]:
    """Each way of grouping the rows, with each row's group, numbered from 0."""
    rows, series, clusters = prepared.rows, prepared.design.series, prepared.clusters
    assert rows is not None
    terms = zip(Layout.of(prepared.design).groups, rows.all_groups, strict=True)
    found = [(term.factor, members.level) for term, members in terms]
    if series and rows.series:
        found.append((":".join(series.written.keys) or "series", rows.series.level))
    if clusters:
        found.append((clusters.name, clusters.member))
    return ((name, np.unique(level, return_inverse=True)[1]) for name, level in found)


def _by_arm(member: Integers, arms: Arms) -> Integers:
    """(groups, arms): the patients still to come."""
    counts = (
        np.bincount(member[own], arms.patients[own], member.max() + 1) for own in arms.members
    )
    return np.column_stack([*counts]).astype(np.int64)


def _are_centres(member: Integers, arms: Arms) -> bool:
    """Whether most patients are in groups that hold several of every arm."""
    table = _by_arm(member, arms)
    mixed = (table >= CENTRE_ARM).all(axis=1) & (table.shape[1] > 1)
    return bool(2 * table[mixed].sum() > table.sum())


def _is_within(level: Integers, wider: Integers) -> bool:
    return len(np.unique(level + 1j * wider)) == len(np.unique(level))


def _of_groups(name: str, member: Integers, arms: Arms) -> Arms:
    """Groups that hold the same arms are one arm of groups. One with an observed row stays."""
    observed = np.bincount(member, arms.observed) > 0
    if observed.all():
        raise PriorwiseError(
            f"Every `{name}` has observed rows, so none can stand for a new one. Add one whose "
            f"responses are all blank, or give them more patients with grow={ROWS!r}."
        )
    kind = distinct_rows(_by_arm(member, arms)[~observed] > 0)[1]
    return Arms.among(kind, kind, np.ones(len(observed), np.int64), observed)


@dataclass(frozen=True, eq=False)
class _Copies:
    """Row i is the design's row kept[i], in copy[i] of its group."""

    member: Integers
    kept: Integers
    copy: Integers

    def of(self, prepared: Prepared) -> Prepared:
        own, clusters, history = prepared.rows, prepared.clusters, prepared.history
        assert own is not None
        rows, terms, members = own.take(self.kept), [], []
        for at, term in enumerate(Layout.of(prepared.design).groups):
            earlier = [study.rows.all_groups[at].level for study in history]
            labels, levels = self._renumbered(term.levels, own.all_groups[at].level, *earlier)
            terms.append(labels)
            every = (rows, *(study.rows for study in history))
            members.append(
                [
                    replace(each.all_groups[at], level=level)
                    for each, level in zip(every, levels, strict=True)
                ]
            )
        rows = rows.with_groups(each[0] for each in members)
        history = tuple(
            replace(study, rows=study.rows.with_groups(each[at] for each in members))
            for at, study in enumerate(history, 1)
        )
        if own.series and rows.series:
            (level,) = self._renumbered(("",) * (own.series.level.max() + 1), own.series.level)[1]
            rows = replace(rows, series=replace(rows.series, level=level))
        if clusters:
            labels, (level,) = self._renumbered(clusters.labels, clusters.member)
            clusters = replace(clusters, labels=labels, member=level)
        design = _with_levels(prepared.design, iter(terms))
        resized = with_rows(prepared, rows, self.kept)
        return replace(resized, design=design, clusters=clusters, history=history)

    def _renumbered(
        self, labels: tuple[str, ...], level: Integers, *earlier: Integers
    ) -> tuple[tuple[str, ...], list[Integers]]:
        """Levels within the groups are new in each copy. Wider and crossed ones are shared."""
        keys = [
            level[self.kept] + len(labels) * self.copy * _is_within(level, self.member),
            *earlier,
        ]
        present = np.unique(np.concatenate(keys))
        names = (
            labels[at] + f" (copy {copy})" * bool(copy)
            for copy, at in zip(*np.divmod(present, len(labels)), strict=True)
        )
        return tuple(names), [np.searchsorted(present, each) for each in keys]


def _with_levels(design: Design, labels: Iterator[tuple[str, ...]]) -> Design:
    """Each group term takes the next labels, and then those of any further formulas do."""
    groups = tuple(replace(term, levels=next(labels)) for term in design.groups)
    further = {name: _with_levels(own, labels) for name, own in design.further.items()}
    return replace(design, groups=groups, further=further)
