"""Proportional hazards with a learned baseline (Cox 1972), by its full likelihood.

One call of the kernel lays each baseline out on its cells, with cumulative sums. A row then costs
one exponential and a look-up for each of its times, however many cells it spans.
"""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.families.base import Observed
from priorwise.families.baseline import (
    ALL_BUT_FLAT,
    CELLS_PER_KNOT,
    JUMP,
    MANY_STRATA,
    STEP,
    Baseline,
    has_few_events,
    piecewise,
    smooth,
    stepwise,
)
from priorwise.families.censoring import between, last_time, members
from priorwise.families.hazards import MOST_STRATA, LearnedBaseline
from priorwise.families.weibull import Exponential
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.numerics.compiler import inlined, kernel, routine
from priorwise.numerics.elementary import exp
from priorwise.numerics.pointers import ahead, scratch_of
from priorwise.numerics.rows import plain
from priorwise.priors import checks

MOST_PIECES = 500  # in all the strata
_CELLS = 2 * CELLS_PER_KNOT * MOST_STRATA  # in all the strata
_LEVEL, _RATE, _BEFORE, _PASSED, _BY_LEVEL, _WORK = (_CELLS * line for line in range(6))
_LOW, _HIGH, _ENTRY, _EVENT, _COLUMNS = 0, 2, 4, 6, 7  # a time is a cell, or -1, and a way into it
_work = scratch_of(_WORK)


@routine
def _lay_out(options: Floats, own: Floats, work: Floats) -> None:
    """Fill in each cell's log hazard, hazard and H. A stratum's options are its sizes, then these:
    its cells' widths, and its basis.
    """
    strata, options = int(options[0]), ahead(options, 1)
    for _ in range(strata):
        cells, terms, widths = int(options[0]), int(options[1]), ahead(options, 2)
        for cell in range(cells):
            work[_LEVEL + cell] = work[_PASSED + cell] = work[_BY_LEVEL + cell] = 0.0
        for term in range(terms):
            basis, value = ahead(widths, (term + 1) * cells), own[term]
            for cell in range(cells):
                work[_LEVEL + cell] += value * basis[cell]
        for cell in range(cells):
            work[_RATE + cell] = exp(work[_LEVEL + cell])
        total = 0.0
        for cell in range(cells):
            work[_BEFORE + cell] = total
            total += work[_RATE + cell] * widths[cell]
        options = ahead(widths, (terms + 1) * cells)
        own, work = ahead(own, terms), ahead(work, cells)


@routine
def _gather(options: Floats, work: Floats, slope: Floats) -> None:
    """The derivatives by the coefficients, from those by each cell's log hazard and by its H."""
    strata, options = int(options[0]), ahead(options, 1)
    for _ in range(strata):
        cells, terms, widths = int(options[0]), int(options[1]), ahead(options, 2)
        later = 0.0
        for cell in range(cells - 1, -1, -1):
            work[_BY_LEVEL + cell] += later * work[_RATE + cell] * widths[cell]
            later += work[_PASSED + cell]
        for term in range(terms):
            basis, total = ahead(widths, (term + 1) * cells), 0.0
            for cell in range(cells):
                total += work[_BY_LEVEL + cell] * basis[cell]
            slope[term] = total
        options = ahead(widths, (terms + 1) * cells)
        slope, work = ahead(slope, terms), ahead(work, cells)


@inlined
def _cumulative(work: Floats, time: Floats) -> float:
    return work[_BEFORE + int(time[0])] + work[_RATE + int(time[0])] * time[1]


@inlined
def _pull(work: Floats, time: Floats, derivative: float) -> None:
    """Add a derivative by the baseline's H at this time."""
    cell = ahead(work, int(time[0]))
    cell[_PASSED] += derivative
    cell[_BY_LEVEL] += derivative * cell[_RATE] * time[1]


@kernel
def _areas(risk: Floats, rate: Floats, widths: Floats, alive: Floats, out: Floats) -> None:
    """∫ exp(-risk × H) over the cells, (rows, draws), for the hazards (cells, draws)."""
    for row in range(len(risk)):
        for draw in range(len(alive)):
            alive[draw], out[row, draw] = 1.0, 0.0
        for cell in range(len(widths)):
            for draw in range(len(alive)):
                gap = risk[row, draw] * rate[cell, draw] * widths[cell]
                kept = exp(-gap)
                share = 1.0 - 0.5 * gap if gap < 1e-5 else (1.0 - kept) / gap
                out[row, draw] += alive[draw] * widths[cell] * share
                alive[draw] *= kept


@dataclass(frozen=True, eq=False)
class Cox(LearnedBaseline):
    """The hazard is exp(eta) × a baseline, which is smooth, or else constant between the `cuts`.

    With strata, an array of eta may end with a line that holds each row's stratum.
    """

    cuts: Sequence[float] | None = None
    baselines: tuple[Baseline, ...] = field(default=(), repr=False, kw_only=True)  # once fitted
    strata: tuple[str, ...] = field(default=(), repr=False, kw_only=True)
    lasts: tuple[float, ...] = field(default=(), repr=False, kw_only=True)  # one for each stratum
    first: Any = field(default=None, repr=False, kw_only=True)  # a level, then the coefficients

    __hash__ = object.__hash__

    name = "cox"
    main = Exponential()

    def __post_init__(self) -> None:
        if self.cuts is not None:
            if np.ndim(self.cuts) != 1 or len(self.cuts) >= MOST_PIECES:
                raise PriorwiseError(
                    f"cuts takes a list of fewer than {MOST_PIECES} times, such as [30, 90, 180], "
                    f"not {reprlib.repr(self.cuts)}."
                )
            cuts = {checks.positive(cut, "Each cut") for cut in self.cuts if cut not in (0, np.inf)}
            object.__setattr__(self, "cuts", tuple(sorted(cuts)))

    def fitted_to(self, rows: Observed, strata: tuple[str, ...]) -> Cox:
        """With a baseline for each stratum of these rows."""
        count, last = max(len(strata), 1), self.last
        if (pieces := count * (len(self.cuts or ()) + 1)) > MOST_PIECES:
            raise PriorwiseError(
                f"There may be {MOST_PIECES} pieces in all the strata; here there are {pieces:,}. "
                "Give fewer cuts, or none for a smooth baseline."
            )
        if self.cuts and self.cuts[-1] >= last:
            raise PriorwiseError(
                f"No row is followed past the cut at {self.cuts[-1]:g}: the last time is {last:g}. "
                "Give the cuts in the units of the times, and leave out those beyond."
            )
        parts = [(rows.response[own], rows.frequency[own]) for own in members(rows.response, count)]
        baselines, starts, lasts = list[Baseline](), [], []
        for given, found in zip(parts, self._shapes(parts), strict=True):
            baselines.append(found.with_level() if baselines else found)
            starts.append(found.alone(*given))
            lasts.append(last_time(given[0]))
        for start in starts[1:]:
            start[0] -= starts[0][0]
        fitted: Any = {"baselines": (*baselines,), "lasts": (*lasts,), "first": np.hstack(starts)}
        return replace(self, strata=strata, **fitted)

    def _shapes(self, parts: list[tuple[Floats, Floats]]) -> list[Baseline]:
        """From each stratum's responses and frequencies."""
        if self.cuts is not None:
            return [piecewise(tuple(self.cuts))] * len(parts)
        small = [len(parts) >= MANY_STRATA and has_few_events(*given) for given in parts]
        return [
            stepwise(given[0])
            if few and sum(small) >= MANY_STRATA
            else smooth(*given, _CELLS // len(parts))
            for given, few in zip(parts, small, strict=True)
        ]

    @property
    def ancillary(self) -> tuple[str, ...]:
        labels = [f"{level}, " for level in self.strata] or [""]
        pairs = zip(labels, self.baselines, strict=False)
        return tuple(f"log_baseline[{label}{name}]" for label, own in pairs for name in own.names)

    @property
    def horizon(self) -> float:
        return self.last

    def followed(self, response: Floats) -> Floats:
        if not self.strata:
            return super().followed(response)
        return np.array(self.lasts)[response[:, 3].astype(np.int64)]

    def ancillary_prior(self) -> tuple[Floats, Floats]:
        sds = np.concatenate([each.sds for each in self.baselines])
        return np.diag(1 / sds), np.concatenate([each.means for each in self.baselines]) / sds

    def describe_baseline_prior(self) -> str:
        if self.smooth_baseline:
            text = f"a trend in log time, and a walk by Normal(0, {STEP:g}) from knot to knot"
            steps = f"; in small strata, steps by Normal(0, {ALL_BUT_FLAT:g}) at the events"
            return text + steps * self._stepped
        return f"the log hazard jumps by Normal(0, {JUMP:g}) at each cut"

    @property
    def _stepped(self) -> bool:
        return any(ALL_BUT_FLAT in each.sds for each in self.baselines)

    @property
    def smooth_baseline(self) -> bool:
        return self.cuts is None

    @property
    def has_every_baseline(self) -> bool:
        return len(self.baselines) == max(len(self.strata), 1)

    def baseline_arrays(self) -> Iterator[tuple[Floats, tuple[int, ...]]]:
        for each in self.baselines:
            yield each.edges, (max(len(each.edges), 1),)
            yield each.basis, (len(each.names), len(each.edges))

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        work = _work()
        _lay_out(options, ahead(eta, count), work)
        for i in range(count):
            slope[i], scale_slope[i] = exp(eta[i]), 0.0
        for i in range(count):
            row, risk = ahead(response, _COLUMNS * i), slope[i]
            low, high, entry = ahead(row, _LOW), ahead(row, _HIGH), ahead(row, _ENTRY)
            before, event, weight = risk * _cumulative(work, low), row[_EVENT], size[i] * risk
            value, by_low = event * (eta[i] + work[_LEVEL + int(low[0])]) - before, -1.0
            work[_BY_LEVEL + int(low[0])] += size[i] * event
            by_eta = event
            if high[0] >= 0:
                after = min(risk * _cumulative(work, high), 1e300)
                value, by_low, by_high = between(before, after)
                by_eta += by_high * after
                _pull(work, high, weight * by_high)
            _pull(work, low, weight * by_low)
            if entry[0] >= 0:
                earlier = min(risk * _cumulative(work, entry), 1e300)
                value, by_eta = value + earlier, by_eta + earlier
                _pull(work, entry, weight)
            density[i], slope[i] = value, by_eta + by_low * before
        _gather(options, work, ahead(slope, count))

    def options(self) -> Floats:
        if not 0 < sum(len(each.edges) for each in self.baselines) <= _CELLS:
            raise PriorwiseError("This Cox family has no baseline that fits the rows. Fit again.")
        parts = [
            part
            for each in self.baselines
            for part in ([len(each.edges), len(each.names)], each.widths, each.basis.ravel())
        ]
        return np.concatenate([[len(self.baselines)], *parts])

    def response_columns(self, response: Floats) -> Floats:
        columns, first = np.zeros((len(response), _COLUMNS)), 0
        for baseline, own in self._each(response):
            low, high, entry = baseline.untied(response[own])
            columns[own, _EVENT] = low == high
            bounded, late = (low < high) & np.isfinite(high), entry > baseline.edges[0]
            needed = np.ones(len(low), bool), bounded, late
            for at, times, used in zip(
                (_LOW, _HIGH, _ENTRY), (low, high, entry), needed, strict=True
            ):
                cell, into = baseline.locate(times) if np.any(used) else (0, 0.0)
                columns[own, at], columns[own, at + 1] = np.where(used, first + cell, -1), into
            first += len(baseline.edges)
        return columns

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        """A tied event gets the mean density over its gap, so that other families compare."""
        low, high, _ = self.ends(response)
        spread = (low < high) & ~self.atoms(response)
        return -np.log(np.where(spread, high - low, 1)) + np.zeros(np.shape(log_scale))

    def evaluate(
        self, eta: Floats, response: Floats, size: Floats, log_scale: Floats
    ) -> tuple[Floats, Floats, Floats]:
        eta = eta[:, : 1 + len(self.ancillary)] if self.strata else eta
        return super().evaluate(eta, response, size, log_scale)

    def start(self, response: Floats, size: Floats) -> Floats:
        """The fit without predictors."""
        eta = np.outer(self.first, np.ones(len(size)))
        return eta if self.ancillary else eta[0]

    def normal_scores(
        self, response: Floats, eta: Floats, size: Floats, scale: Floats
    ) -> tuple[Floats, Floats]:
        if self.strata:
            line = np.broadcast_to(response[:, 3], eta[..., :1, :].shape)
            eta = np.concatenate([eta[..., : 1 + len(self.ancillary), :], line], axis=-2)
        return super().normal_scores(response, eta, size, scale)

    def cumulative_hazard(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        def at(baseline: Baseline, own: Floats, risk: Floats, times: Floats) -> Floats:
            (rate, before), (cell, into) = baseline.hazards(own), baseline.locate(times)
            draw = np.arange(own.shape[1])
            return risk * (before[cell, draw] + rate[cell, draw] * into)

        return self._by_stratum(at, eta, value)

    def value_at(self, hazard: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        def at(baseline: Baseline, own: Floats, risk: Floats, hazard: Floats) -> Floats:
            rate, before = baseline.hazards(own)
            target, draw = hazard / risk, np.arange(own.shape[1])
            cell = np.zeros(target.shape, np.int16)
            for reached in before[1:]:
                cell += reached <= target
            return baseline.edges[cell] + (target - before[cell, draw]) / rate[cell, draw]

        return self._by_stratum(at, eta, hazard)

    def restricted_mean(self, until: float, eta: Floats, size: Any, scale: Floats) -> Floats:
        def area(baseline: Baseline, own: Floats, risk: Floats, _: Floats) -> Floats:
            edges = np.append(baseline.edges[baseline.edges < until], until)
            out = np.empty(risk.shape)
            _areas(plain(risk), baseline.hazards(own)[0], np.diff(edges), out[0].copy(), out)
            return out + edges[0]

        return self._by_stratum(area, eta, np.zeros(()))

    def mean_response(self, eta: Floats, scale: Floats, size: Floats | float = 1.0) -> Floats:
        return self.restricted_mean(self.last, eta, size, scale)

    def describe(self) -> str:
        shape = "smooth" if self.cuts is None else "piecewise constant"
        shape += " or stepwise" * self._stepped
        strata = f" in each of {len(self.strata)} strata" * bool(self.strata)
        return f"Cox proportional hazards, with a {shape} baseline{strata}"

    def _each(self, response: Floats) -> Iterator[tuple[Baseline, Booleans | slice]]:
        return zip(self.baselines, members(response, len(self.baselines)), strict=True)

    def ends(self, response: Floats) -> tuple[Floats, Floats, Floats]:
        found = np.empty((3, len(response)))
        for baseline, own in self._each(response):
            found[:, own] = baseline.untied(response[own])
        return found[0], found[1], found[2]

    def _by_stratum(self, function: Callable[..., Floats], eta: Floats, values: Floats) -> Floats:
        """function(baseline, its coefficients, exp(eta), values), with draws along the last axis.

        Callers have the draws on either side of the predictors' axis, or only one draw.
        """
        eta = eta if self.ancillary else eta[..., None, :]
        cube, shape = eta.reshape(-1, *eta.shape[-2:]), eta[..., 0, :].shape
        whole = np.broadcast_shapes(np.shape(values), shape)
        values = np.broadcast_to(values, whole).reshape(-1, *cube[:, 0].shape)
        out = found = np.empty(values.shape)
        if self.ancillary and not np.ptp(cube[:, 1], axis=-1).any():
            cube, values, out = cube.T, values.mT, out.mT
        risk, first = np.exp(cube[:, 0].clip(-300, 300)), 1
        stratum = cube[:, 1 + len(self.ancillary)] if self.strata else np.zeros((len(cube), 1))
        for number, baseline in enumerate(self.baselines):
            own, first = cube[0, first : first + len(baseline.names)], first + len(baseline.names)
            if len(rows := np.flatnonzero((stratum == number).any(axis=1))):
                part = function(baseline, own, risk[rows], values[:, rows])
                out[:, rows] = np.where(stratum[rows] == number, part, out[:, rows])
        return found.reshape(whole)
