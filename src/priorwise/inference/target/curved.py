"""Curves with learned parameters φ, as a `Varying` part.

Given φ the model is linear, so the part only rewrites what holds a curve: the likelihood's columns,
the sites' weights, and the least-squares triangle. The collapsed moves then change φ with the
coefficients integrated out, as variable projection does in optimisation (Golub and Pereyra 1973).
It adds the normalisers of the defaults on curved coefficients, but no gradient, so φ never moves
by one.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from priorwise.curves.chain import CurveInput
from priorwise.data.curved import CurvedColumn, CurveRows
from priorwise.data.rows import Rows
from priorwise.inference.target import curve_kernels as kernels
from priorwise.inference.target.varying import FACTOR, HEADER, Memory, Places, Varying, run_job
from priorwise.model.curves import (
    column_sd,
    curve_scales,
    curved_columns,
    curved_formulas,
    fixed_weights,
    per_sd,
    reference_values,
    sd_shares,
)
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.foreign import GEMV

if TYPE_CHECKING:
    from priorwise.inference.target.problem import Problem

_FAR = 2.0  # how far starts move one unconstrained parameter: a factor of 7
_CLOCKS = itertools.count(0, 2**40)  # far apart, as a target may be given another's expansions
_TRANSFORMS = {"log": kernels.LOG, "logit": kernels.LOGIT}


class Reduction(NamedTuple):
    """A long table's varying columns. Each is Σ weight × (a curved column)[row], over terms."""

    columns: Integers  # the coefficient that each follows
    row: Integers  # (varying, terms, length)
    weight: Floats
    basis: Floats  # (dense, length): orthonormal, and spanning the fixed columns
    levels: sparse.coo_array  # orthonormal too, and taken out first


class Table(Protocol):
    """Another part that stands for the likelihood, and keeps a short table of the columns."""

    def reductions(self, problem: Problem) -> list[tuple[Reduction, Integers]]:
        """Each with the two addresses that each of its varying columns goes to."""


class Curved(Varying):
    """A target's first part, which nothing may run before `bind`. The model must have its rows."""

    callback = staticmethod(kernels.callback)
    adds_rows = False

    def __init__(self, model: Model, whitened: Table | None = None) -> None:
        self.whitened = whitened
        self.model, self.held = model, list[np.ndarray]()
        self.shaping = curve_scales(model)
        self.formulas = list(curved_formulas(model))
        own = [*self.formulas, *(site.curved for site in model.sites if site.curved)]
        self.counts = (
            sum(len(model.curves[each.term].chain.curves) for c in own for each in c.inputs),
            sum(len(curved.columns) for curved in own),
            sum(len(site.curved.columns) for site in model.sites if site.curved),
            sum(per_sd(model, site) is not None for site in model.sites),
        )
        length = sum(len(each.multiplier) for curved in own for each in curved.columns)
        self.density_cost = 10 * sum(self.counts)
        self.factor_cost = 500 + length * (10 + 0.3 * len(model.names)) / max(len(model.curves), 1)

    def extremes(self, log_scales: Floats) -> Floats:
        """Each learned parameter small and large."""
        learned = [at for at in self.shaping if self.model.hyperparameters[at].learned]
        steps = _FAR * np.eye(len(log_scales))[learned]
        return log_scales + np.vstack([steps, -steps])

    def memory(self, places: Places, start: int) -> Floats:
        self.places = places
        return np.zeros(1)

    def bind(self, problem: Problem) -> None:
        """Write the records, while the target has its columns at their reference values."""
        reductions = self.whitened.reductions(problem) if self.whitened else []
        lengths = kernels.STAGE, kernels.COLUMN, kernels.SUM, kernels.SPREAD
        sizes = np.multiply(self.counts, lengths)
        starts = kernels.FIRST_RECORD + np.cumsum([0, *sizes])
        self.head = head = np.zeros(starts[-1] + len(reductions), np.int64)
        head[kernels.STAGES : kernels.WIDTH] = *self.counts, len(reductions)
        head[kernels.CLOCK] = next(_CLOCKS) % 2**62
        head[kernels.WIDTH] = problem.width * (not reductions)
        self.stages = iter(head[starts[0] : starts[1]].reshape(-1, kernels.STAGE))
        self.columns = iter(head[starts[1] : starts[2]].reshape(-1, kernels.COLUMN))
        found = list(self._bind_columns(problem, in_target=not reductions))
        self.sources = {at: record for at, record, _ in found}
        head[starts[2] : starts[3]] = np.ravel(list(self._bind_sites(problem)))
        entries = {at: own for at, _, own in found}
        head[starts[3] : starts[4]] = np.ravel(list(self._bind_defaults(problem, entries)))
        head[starts[4] :] = [self._hold(self._laid_out(*each)) for each in reductions]
        problem.target.varying.view(np.int64)[HEADER] = head.ctypes.data

    def with_ones(self, problem: Problem) -> Floats:
        """The matrix with ones in the curved columns, which show how rows become working rows."""
        return np.where(np.isin(problem.order, list(self.sources)), 1.0, problem.target.columns.T)

    def expansion(self, problem: Problem, working: Rows, theta: Floats) -> Floats:
        """The likelihood's expansion at θ, from the working rows of `with_ones`.

        Its lines are: the triangle at θ; the one at the latest φ, and a spare line; t of each; the
        fixed columns' short table; and the reduction.
        """
        width, side, order = problem.width, problem.width + 1, problem.order
        root = np.sqrt(working.size * working.frequency)[:, None]
        varying = np.flatnonzero(np.isin(order, list(self.sources)))
        fixed = np.delete(np.arange(side), varying)
        table = np.column_stack([working.matrix, working.response])[:, fixed] * root
        basis, short = np.linalg.qr(table)
        count, each = problem.target.columns.shape[1], len(problem.target.offset)
        row = np.minimum(np.arange(len(root)) // each, count - 1)
        weight = (working.matrix[:, varying] * root).T[:, None]
        maps = order[varying], np.broadcast_to(row, weight.shape), weight
        no_levels = sparse.coo_array((0, 1))
        laid = self._laid_out(Reduction(*maps, basis.T, no_levels), varying)
        start = 2 * width + 3
        lines = np.zeros((start + side + -(-len(laid) // side), side))
        lines[start : start + len(short), fixed] = short
        lines[start + side :].ravel()[: len(laid)] = laid
        run_job([problem.target.varying], [FACTOR], theta[None], lines[None], problem.records)
        lines[:width] = lines[width : 2 * width]
        lines[2 * width + 1, :width] = lines[:width, -1]
        return lines

    def _hold(self, values: object, kind: type = float) -> int:
        """The address of an array that lives as long as this part does."""
        self.held.append(np.ascontiguousarray(values, kind))
        return self.held[-1].ctypes.data

    def _bind_columns(self, problem: Problem, in_target: bool) -> Iterator[tuple[int, int, Floats]]:
        """Each curved coefficient, the address of its column's record, and the column.

        It is never centred, which would cost its digits where the curve makes it small.
        """
        place, values = np.argsort(problem.order), reference_values(self.model)
        for curved in self.formulas:
            ends = [self._bind_input(each) for each in curved.inputs]
            found = curved_columns(self.model, curved, values)
            for each, (at, own) in zip(curved.columns, found, strict=True):
                out = problem.target.columns[place[at]] if in_target else own.copy()
                yield at, self._bind_column(curved, each, ends, out).ctypes.data, own

    def _bind_defaults(self, problem: Problem, columns: dict[int, Floats]) -> Iterator[list[int]]:
        assert self.model.rows is not None
        shares = sd_shares(self.model.rows)
        for record, number in zip(problem.target.sites, problem.source.tolist(), strict=True):
            if number >= 0 and (at := per_sd(self.model, self.model.sites[number])) is not None:
                entry = problem.target.entries["weight"][record["start"] :]
                given = self._hold([entry[0], column_sd(columns[at], shares), 0])
                yield [0, self.sources[at], self._hold(shares), entry.ctypes.data, given]

    def _bind_sites(self, problem: Problem) -> Iterator[tuple[int, ...]]:
        target, place = problem.target, np.argsort(problem.order)
        for record, number in zip(target.sites, problem.source.tolist(), strict=True):
            if number < 0 or (curved := (site := self.model.sites[number]).curved) is None:
                continue
            fixed = problem.centres.on_centred(fixed_weights(self.model, site))
            entries, seen = target.entries[record["start"] : record["stop"]], set[int]()
            ends = [self._bind_input(each) for each in curved.inputs]
            for each in curved.columns:
                total = self._bind_column(curved, each, ends, 0 * each.multiplier)[-1]
                at = int(np.flatnonzero(entries["column"] == place[each.column])[0])
                given = self._hold(np.array([fixed[each.column], 1]) / site.belief.scale)
                yield entries["weight"][at:].ctypes.data, total, given, at not in seen
                seen.add(at)

    def _bind_input(self, given: CurveInput) -> int:
        """Returns the address of its last stage's record."""
        assert given.resumes is None or (given.resumes < 0).all()
        term, scales = self.model.curves[given.term], self.model.hyperparameters
        chain, bounds = term.chain, self._hold(given.bounds, np.int64)
        x, before = self._hold(given.values), self._hold([1], np.int64)
        ends = [*chain.firsts[1:], len(term.scales)]
        for curve, first, end in zip(chain.curves, chain.firsts, ends, strict=True):
            links = [
                (self.places.scales[at], _TRANSFORMS[scales[at].transform])
                if at >= 0
                else (0, kernels.KNOWN)
                for at in term.scales[first:end]
            ]
            values = self._hold([*chain.reference[first:end], *[np.nan] * len(links)])
            y, record = self._hold(0 * given.values), next(self.stages)
            series = len(given.bounds) - 1, bounds, x, y, before
            record[1:] = curve.address, *series, len(links), self._hold(links, np.int64), values
            x, before = y, record.ctypes.data
        return before

    def _bind_column(
        self, curved: CurveRows, column: CurvedColumn, ends: list[int], out: Floats
    ) -> Integers:
        inputs = [(ends[k], self._hold(curved.inputs[k].point, np.int64)) for k in column.inputs]
        record, rows = next(self.columns), (self._hold(column.multiplier), self._hold(out))
        factors = len(inputs), self._hold(inputs, np.int64)
        record[1:] = len(out), *rows, *factors, self._hold([0])
        return record

    def _laid_out(self, own: Reduction, destinations: Integers) -> Floats:
        """A reduction's record, whose later entries are where its arrays start, and then those."""
        (count, terms, length), levels = own.weight.shape, own.levels
        kept, memory = levels.shape[0] + len(own.basis), Memory(kernels.REDUCTION)
        records = np.array([self.sources[at] for at in own.columns.tolist()], np.int64)
        arrays: Sequence[np.ndarray | int] = (
            (records - self.head.ctypes.data) // self.head.itemsize, count, own.row,
            own.weight, count * length, count * kept, np.transpose(levels.coords), levels.data,
            own.basis, count**2, count * (kept + count), destinations,
        )  # fmt: skip
        sizes = length, count, terms, levels.shape[0], len(own.basis), levels.nnz
        record = np.array([GEMV, *sizes, *map(memory.add, arrays)], np.int64)
        return np.concatenate([record.view(float), *memory.parts])
