"""A table's rows as numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from priorwise.data.curved import CurveRows, one_after_another
from priorwise.numerics.arrays import Booleans, Floats, Integers

_SHARED = ("response", "size", "frequency", "position")  # by all the formulas of a model


@dataclass(frozen=True, eq=False)
class GroupRows:
    """One group term, such as `(0 + x | g)`: row i gets value[i] × effect[level[i]]."""

    level: Integers  # in new data, -1, -2, ... number the groups that the fit has not seen
    value: Floats


@dataclass(frozen=True, eq=False)
class SeriesRows:
    """The term `ar(time | series)` or `unstructured(visit | patient)`: where each row is in it."""

    level: Integers  # of its series; as for groups, those that the fit has not seen are negative
    time: Floats  # in steps, of which only whole differences count; or its visit's number

    @cached_property
    def in_order(self) -> tuple[Integers, Booleans]:
        """The rows by series and time, and whether each of those follows one of its own series."""
        order = np.lexsort((self.time, self.level))
        return order, np.diff(self.level[order], prepend=np.nan) == 0

    @cached_property
    def keys(self) -> np.ndarray:
        """level + i × time, in that order, which is how complex numbers sort."""
        return (self.level + 1j * self.time)[self.in_order[0]]

    def take(self, part: Integers | slice) -> SeriesRows:
        return SeriesRows(self.level[part], self.time[part])


@dataclass(frozen=True, eq=False)
class Rows:
    """Complete rows, on the scales on which results are reported."""

    matrix: Floats  # (rows, columns); an intercept, if any, is column 0
    response: Floats  # NaN where it was not asked for. If censored, see `design.censored`
    offset: Floats
    size: Floats  # binomial trials or variance weights, else 1
    frequency: Floats  # the power on each row's likelihood, else 1
    position: Integers  # each row's place in the table that it came from, from 0
    groups: tuple[GroupRows, ...] = ()
    further: tuple[Rows, ...] = ()  # one for each further formula, such as `sigma ~ z`
    series: SeriesRows | None = None  # where the errors have a structure
    curved: CurveRows | None = None  # the columns that the matrix holds only at reference values

    def __post_init__(self) -> None:
        """The further rows follow these in all that they share, also through `replace`."""
        if self.further:
            shared = {name: getattr(self, name) for name in _SHARED}
            object.__setattr__(self, "further", tuple(replace(r, **shared) for r in self.further))

    @property
    def censored(self) -> bool:
        """Whether the response is from `Surv` or `Interval`, so that it has several columns."""
        return self.response.ndim > 1

    @property
    def values(self) -> Floats:
        """One number for each row's response: the middle of its finite ends, if it is censored."""
        if not self.censored:
            return self.response
        low, high = self.response.T[:2]
        low, high = np.where(np.isinf(low), high, low), np.where(np.isinf(high), low, high)
        return low / 2 + high / 2

    @property
    def all_groups(self) -> tuple[GroupRows, ...]:
        """The group terms of the main formula, then those of each further one."""
        return tuple(group for rows in (self, *self.further) for group in rows.groups)

    def with_groups(self, all_groups: Iterable[GroupRows]) -> Rows:
        """The same rows with other group terms, in the order of `all_groups`."""
        rest = iter(all_groups)
        own = tuple(islice(rest, len(self.groups)))
        return replace(self, groups=own, further=tuple(r.with_groups(rest) for r in self.further))

    def take(self, part: Integers | slice) -> Rows:
        """Some of the rows."""
        arrays = {name: getattr(self, name)[part] for name in ("matrix", "offset", *_SHARED)}
        groups = tuple(GroupRows(group.level[part], group.value[part]) for group in self.groups)
        further, series = (
            tuple(r.take(part) for r in self.further),
            self.series and self.series.take(part),
        )
        curved = self.curved and self.curved.take(part)
        return Rows(**arrays, groups=groups, further=further, series=series, curved=curved)


def stacked(parts: Sequence[Rows]) -> Rows:
    """One set of rows after another."""
    names = ("matrix", "response", "offset", "size", "frequency", "position")
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in names
    }
    arrays["matrix"] = np.asfortranarray(arrays["matrix"])
    groups = tuple(
        GroupRows(np.concatenate([g.level for g in each]), np.concatenate([g.value for g in each]))
        for each in zip(*(part.groups for part in parts), strict=True)
    )
    further = tuple(map(stacked, zip(*(part.further for part in parts), strict=True)))
    curved = parts[0].curved and one_after_another([part.curved for part in parts if part.curved])
    return replace(parts[0], **arrays, groups=groups, further=further, curved=curved)
