"""Curves within curves, worked out for many values of their parameters at once."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorwise.curves.base import Curve
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import kernel
from priorwise.numerics.foreign import call
from priorwise.numerics.rows import plain

_SETTLED = 1e-10  # the relative change in a step, below which a carried value is steady
_ITERATIONS = 100  # at most, in solving for it
_SHORTEST_STRETCH, _MOST_STOCKS = 8, 2**22  # points; and the numbers kept for a term, 32 MB


@dataclass(frozen=True, eq=False)
class CurveInput:
    """What one curve term is applied to. Its points may be more than the rows, or fewer.

    If the term carries, they are all the times of one series after another, with those that no row
    has. If not, they are the distinct values, as one series.
    """

    term: int  # its number among the model's curves, or -1 if it learns nothing
    values: Floats  # (points,)
    bounds: Integers  # where each series starts among them, and where the last one ends
    point: Integers  # (rows,)
    resumes: Integers | None = None  # for each series, the stock that it starts from, or -1
    steady: bool = False  # each value is held until the term settles, so they have no order

    @classmethod
    def of(cls, term: int, x: Floats, steady: bool = False) -> CurveInput:
        """For a term that does not carry, or is steady."""
        values, point = np.unique(x, return_inverse=True)
        return cls(term, values, np.array([0, len(values)]), point.astype(np.int64), None, steady)


@dataclass(frozen=True, eq=False)
class Chain:
    """One term's curves, the innermost first, and all their parameters in that order."""

    label: str
    curves: tuple[Curve, ...]
    firsts: tuple[int, ...]  # where each curve's parameters start
    names: tuple[str, ...]
    reference: tuple[float, ...]  # each one's known value, or else its prior's mode

    @property
    def carries(self) -> bool:
        return any(curve.carries for curve in self.curves)

    @property
    def carrying(self) -> Chain:
        """With only the curves that carry. It takes the same parameters."""
        kept = [at for at, curve in enumerate(self.curves) if curve.carries]
        curves, firsts = (tuple(own[at] for at in kept) for own in (self.curves, self.firsts))
        return replace(self, curves=curves, firsts=firsts)  # type: ignore[arg-type]

    def apply(self, given: CurveInput, theta: Floats, stocks: Floats | None = None) -> Floats:
        """The column (draws, rows) at theta (draws, parameters).

        Only series that resume need the `stocks` (draws, stocks, curves).
        """
        values, point, count = given.values, given.point, len(theta)
        if given.steady or not self.curves:
            return self.steady(values[point], theta)
        if self.carries:
            series = np.searchsorted(given.bounds, point, "right") - 1
            ends = np.zeros(len(given.bounds) - 1, np.int64)
            np.maximum.at(ends, series, point + 1)
            resumes = np.full(len(ends), -1) if given.resumes is None else given.resumes
            runs = np.column_stack([given.bounds[:-1], ends, resumes])[ends > 0]
        else:
            used, point = np.unique(point, return_inverse=True)
            values, runs = values[used], np.array([[0, len(used), -1]])
        if stocks is None:
            assert (runs[:, 2] < 0).all()
            stocks = np.zeros((count, 0, 0))
        out = np.empty((count, len(point)))
        stages = np.array([[c.address for c in self.curves], self.firsts], np.int64)
        runs, point = (np.array(each, np.int64, order="C") for each in (runs, point))
        x, scratch = plain(values), np.empty(len(values))
        _run(stages, plain(theta), x, plain(stocks), runs, point, scratch, out)
        return out

    def stocks(
        self, given: CurveInput, theta: Floats, points: Integers, stocks: Floats | None = None
    ) -> Floats:
        """(draws, points, curves): what each curve gives at these points, to resume from."""
        assert ((points >= 0) & (points < len(given.values))).all()
        given, ends = replace(given, point=points), range(1, len(self.curves) + 1)
        inner = (replace(self, curves=self.curves[:end], firsts=self.firsts[:end]) for end in ends)
        return np.stack([own.apply(given, theta, stocks) for own in inner], axis=-1)

    def in_stretches(
        self, given: CurveInput, theta: Floats, stocks: Floats | None
    ) -> tuple[CurveInput, Floats]:
        """The same input with its series cut short, and the stocks from which the stretches resume.

        A few rows then cost their own stretches, and not all that came before them.
        """
        size, count = len(given.values), len(theta) * len(self.curves)
        step = max(_SHORTEST_STRETCH, size * count // _MOST_STOCKS)
        cuts = np.setdiff1d(np.arange(0, size, step), given.bounds)
        found, bounds = self.stocks(given, theta, cuts - 1, stocks), np.union1d(given.bounds, cuts)
        resumes = np.full(len(bounds) - 1, -1)
        resumes[np.searchsorted(bounds, cuts)] = np.arange(len(cuts))
        if given.resumes is not None and stocks is not None:
            own = np.where(given.resumes < 0, -1, given.resumes + len(cuts))
            resumes[np.searchsorted(bounds, given.bounds[:-1])] = own
            found = np.concatenate([found, stocks], axis=1)
        return replace(given, bounds=bounds, resumes=resumes), found

    def steady(self, x: Floats, theta: Floats) -> Floats:
        """(draws, values): where the column settles if its input stays at each of these values."""
        if not self.curves:
            return np.tile(x, (len(theta), 1))
        if not self.carries:
            return self.apply(CurveInput.of(-1, x), theta)
        found, stages = np.empty((len(theta), len(x))), [c.address for c in self.curves]
        _settle(np.array([stages, self.firsts], np.int64), plain(theta), plain(x), found)
        return found


@kernel
def _run(
    stages: Integers, theta: Floats, x: Floats, stocks: Floats, runs: Integers, point: Integers,
    y: Floats, out: Floats,
) -> None:  # fmt: skip
    for draw in range(len(theta)):
        for run in range(len(runs)):
            start, end, stock = runs[run, 0], runs[run, 1], runs[run, 2]
            for stage in range(stages.shape[1]):
                before = stocks[draw, stock, stage] if stock >= 0 else 0.0
                source, own = y[start:] if stage else x[start:], theta[draw][stages[1, stage] :]
                call(stages[0, stage], (end - start, source, before, own, y[start:]))
        for row in range(len(point)):
            out[draw, row] = y[point[row]]


@kernel
def _settle(stages: Integers, theta: Floats, x: Floats, out: Floats) -> None:
    """Solve y = f(x, y) for one curve after another, by Steffensen's method from y = x.

    That is exact in one step for a curve that is linear in its last value.
    """
    for draw in range(len(theta)):
        for at in range(len(x)):
            cell, value = out[draw][at:], x[at]
            for stage in range(stages.shape[1]):
                own, y = theta[draw][stages[1, stage] :], value
                for _ in range(_ITERATIONS):
                    call(stages[0, stage], (1, (value,), y, own, cell))
                    once = cell[0]
                    call(stages[0, stage], (1, (value,), once, own, cell))
                    step, bend = once - y, cell[0] - 2 * once + y
                    if abs(cell[0] - once) <= _SETTLED * abs(once) or bend == 0:
                        break
                    y -= step * step / bend
                value = cell[0]
            cell[0] = value
