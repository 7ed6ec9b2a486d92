"""A target's likelihood, where many of its columns are constant within groups of rows:

    eta = offset + X δ + Σ_partitions (T δ)[level],  δ = γ - origin.

So are the indicators of a factor or of small group terms, group-level covariates, and the
directions that a core shares with the effects.
A partition costs a row one look-up, whatever its columns.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from priorwise.inference.target import varying
from priorwise.inference.target.density import CHUNK, Target
from priorwise.inference.target.problem import Problem
from priorwise.inference.target.varying import (
    ADDRESS,
    DENSITY,
    HEADER,
    LENGTH,
    VALUE,
    Memory,
    Places,
    Varying,
)
from priorwise.numerics.arrays import Booleans, Floats, Integers, distinct_rows
from priorwise.numerics.compiler import kernel, routine
from priorwise.numerics.foreign import COMBINE, GEMV, PROJECT, call, multiply
from priorwise.numerics.pointers import ahead, numbers_at
from priorwise.numerics.rows import Likelihood, log_rows
from priorwise.numerics.views import as_array

_LOOK_UP = 5  # columns that cost a row as much
_LEAST_SAVING = 1e5  # columns × rows: 25 µs a gradient, which repays compiling the callback
_LONG_RUN, _LANES = 32, 4  # rows. Sums into one place wait for each other, so such runs are dealt

_ADD = varying.OWN_JOBS  # the job that adds a step's change of eta to the gradient's place
# Whole numbers after the header: sizes, addresses, and where arrays start. `_PARTS` has a row for
# the plain columns and one for each partition: its first column, the end, its levels and its table.
(
    _ROWS, _WIDTH, _COUNT, _SIGMA, _GEMV, _KERNEL, _OFFSET, _RESPONSE_WIDTH,
    _OPTIONS, _RESPONSE, _SIZE, _FREQUENCY, _ORDER, _PARTS, _LEVEL, _ORIGIN, _WORK, _LONGEST, _END,
) = range(HEADER, HEADER + 19)  # fmt: skip
# The rows of the work. Then each part has two: its levels' values, and their sums of slopes.
_GAMMA, _BY_GAMMA, _ETA, _DENSITY, _SLOPE, _SPARE, _LEVELS = range(7)


class _Layout(NamedTuple):
    gemv: int
    memory: Floats
    parts: Integers
    levels: Integers  # (parts - 1, rows)
    work: Floats


@routine
def _multiply(layout: _Layout, k: int, form: int, start: int, count: int, values: Floats) -> None:
    """values += γ T (COMBINE), or γ's gradient += T values, for some of the rows of part k's T."""
    first, end, size = layout.parts[k, 0], layout.parts[k, 1], layout.parts[k, 2]
    gamma, by_gamma = layout.work[_GAMMA, first:], layout.work[_BY_GAMMA, first:]
    vector, out = (gamma, values) if form == COMBINE else (values, by_gamma)
    table = layout.memory[layout.parts[k, 3] + start :]
    multiply(layout.gemv, form, table, end - first, count, size, vector, 1.0, out)


@routine
def _add_eta(layout: _Layout, start: int, count: int, eta: Floats) -> None:
    _multiply(layout, 0, COMBINE, start, count, eta)
    for k in range(1, len(layout.parts)):
        level, values = layout.levels[k - 1, start:], layout.work[_LEVELS + 2 * k]
        for i in range(count):
            eta[i] += values[np.uint64(level[i])]


@routine
def _log_likelihood(
    layout: _Layout, likelihood: Likelihood, offset: Floats, log_scale: float
) -> tuple[float, float]:
    """And its derivative by the log scale. The gradient by γ is left in the work."""
    work, value, by_scale = layout.work, 0.0, 0.0
    eta, slope = work[_ETA], work[_SLOPE]
    for start in range(0, len(offset), CHUNK):
        count, own = min(CHUNK, len(offset) - start), offset[start:]
        for i in range(count):
            eta[i] = own[i]
        _add_eta(layout, start, count, eta)
        found = log_rows(
            likelihood, start, count, eta, log_scale, work[_DENSITY], slope, work[_SPARE]
        )
        value, by_scale = value + found[0], by_scale + found[1]
        _multiply(layout, 0, PROJECT, start, count, slope)
        for k in range(1, len(layout.parts)):
            level, sums = layout.levels[k - 1, start:], work[_LEVELS + 2 * k + 1]
            for i in range(count):
                sums[np.uint64(level[i])] += slope[i]
    for k in range(1, len(layout.parts)):
        _multiply(layout, k, PROJECT, 0, layout.parts[k, 2], work[_LEVELS + 2 * k + 1])
    return value, by_scale


def _callback(
    job: int, memory: Any, integers: Any, theta: Any, gradient: Any, sites: Any, entries: Any
) -> None:
    if job < DENSITY or job > _ADD:
        return
    rows, count, order = integers[_ROWS], integers[_COUNT], ahead(integers, integers[_ORDER])
    parts = as_array(ahead(integers, integers[_PARTS]), (count, 4))
    levels = as_array(ahead(integers, integers[_LEVEL]), (count - 1, rows))
    work = as_array(ahead(memory, integers[_WORK]), (_LEVELS + 2 * count, integers[_LONGEST]))
    whole = as_array(memory, (int(memory[LENGTH]),))
    layout = _Layout(integers[_GEMV], whole, parts, levels, work)
    for i in range(integers[_WIDTH]):
        origin = memory[integers[_ORIGIN] + order[i]] if job == DENSITY else 0.0
        work[_GAMMA, i], work[_BY_GAMMA, i] = theta[order[i]] - origin, 0.0
    for k in range(1, count):
        for q in range(parts[k, 2]):
            work[_LEVELS + 2 * k, q] = work[_LEVELS + 2 * k + 1, q] = 0.0
        _multiply(layout, k, COMBINE, 0, parts[k, 2], work[_LEVELS + 2 * k])
    if job == _ADD:
        _add_eta(layout, 0, rows, as_array(gradient, (rows,)))
        return
    likelihood = Likelihood(
        integers[_KERNEL], 1, 0, whole[integers[_OPTIONS] :],
        as_array(ahead(memory, integers[_RESPONSE]), (rows, integers[_RESPONSE_WIDTH])),
        whole[integers[_SIZE] :], whole[integers[_FREQUENCY] :],
    )  # fmt: skip
    offset, sigma = as_array(numbers_at(integers[_OFFSET]), (rows,)), integers[_SIGMA]
    memory[VALUE], by_scale = _log_likelihood(layout, likelihood, offset, theta[sigma])
    gradient[sigma] += by_scale
    for i in range(integers[_WIDTH]):
        gradient[order[i]] += work[_BY_GAMMA, i]


@kernel
def _add_steps(own: Floats, steps: Floats, eta: Floats) -> None:
    for chain in range(len(steps)):
        call(int(own[ADDRESS]), (_ADD, own, own, steps[chain], eta[chain], own, own))


class RepeatedRows(Varying):
    """Stands for a problem's rows, and takes its target's offset as eta at the `origin`.

    Each of `parts` is the rows' levels, and the columns that are constant within them.
    """

    callback = staticmethod(_callback)
    adds_rows = False

    def __init__(self, problem: Problem, parts: list[tuple[Integers, Integers]]) -> None:
        self.problem, self.parts = problem, parts
        self.own = varying.memory_of([self], problem.places)
        self.saving = 0.25 * sum(_saving(*part) for part in parts)  # as in `Problem.cost`
        self.density_cost = problem.target.row_cost - self.saving

    def memory(self, places: Places, start: int) -> Floats:
        target, arrays = self.problem.target, Memory(_END)
        (width, rows), likelihood = target.columns.shape, target.likelihood
        levels, columns = zip(*self.parts, strict=True)
        columns = np.setdiff1d(np.arange(width), np.concatenate(columns)), *columns
        tables = [target.columns[columns[0]]]
        for level, own in zip(levels, columns[1:], strict=True):
            tables.append(target.columns[np.ix_(own, _representatives(level))])
        edges, sizes = np.cumsum([0, *map(len, columns)]), [table.shape[1] for table in tables]
        parts = np.column_stack([edges[:-1], edges[1:], sizes, [*map(arrays.add, tables)]])
        longest = int(max(CHUNK, width, *sizes[1:]))
        held = *likelihood[3:], np.concatenate(columns), parts, np.array(levels), width
        head = [rows, width, len(parts), target.sigma, GEMV, likelihood.kernel]
        head += [target.offset.ctypes.data, likelihood.response.shape[1]]
        head += [*map(arrays.add, held), arrays.add((_LEVELS + 2 * len(parts)) * longest), longest]
        return np.concatenate([np.array(head, np.int64).view(float), *arrays.parts])

    def within(self, target: Target) -> Target:
        """That target with this part, first, in place of its rows."""
        memory = np.append(self.own, target.varying)
        return target._replace(columns=np.zeros((len(target.columns), 0)), varying=memory)

    def posed(self) -> Problem:
        """The problem with such a target, for chains that ask only for its density."""
        whole = self.problem
        return replace(whole, target=self.within(whole.target), parts=(self, *whole.parts))

    def bind(self, target: Target) -> None:
        """To the copy in such a target, whose `origin` may then be written."""
        self.own = target.varying[: len(self.own)]
        self.origin = self.own[self.own.view(np.int64)[_ORIGIN] :][: len(target.columns)]

    def add(self, steps: Floats, eta: Floats) -> None:
        """Change eta (chains, 1, rows) by each chain's step of θ."""
        _add_steps(self.own, steps, eta)


def repeated_rows(problem: Problem, levels: Sequence[Integers] = ()) -> RepeatedRows | None:
    """If it saves enough. `levels` are the partitions to try, beside those by the indicators."""
    columns, model = problem.target.columns, problem.model
    if not model.single or model.curves or columns.size < _LEAST_SAVING:
        return None
    left, parts, (high, binary) = np.arange(len(columns)), [], _indicators(columns)
    for level in [*sorted([*levels, *_factors(high[binary])], key=np.max), None]:
        if len(own := columns[left]) <= _LOOK_UP:
            break
        level = _dealt(_patterns(high[left[binary[left]]]) if level is None else level)
        constant = np.all(own == own[:, _representatives(level)[level]], axis=1)
        if _saving(level, left[constant]) > 0:
            parts.append((level, left[constant]))
            left = left[~constant]
    enough = sum(_saving(*part) for part in parts) > _LEAST_SAVING
    return RepeatedRows(problem, parts) if enough else None


def _saving(level: Integers, columns: Integers) -> float:
    """In columns × rows."""
    return float(len(columns) * (len(level) - level.max()) - _LOOK_UP * len(level))


def _representatives(level: Integers) -> Integers:
    """A row of each level."""
    found = np.zeros(level.max() + 1, np.int64)
    found[level] = np.arange(len(level))
    return found


def _indicators(columns: Floats) -> tuple[Booleans, Booleans]:
    """Where each column is at its highest; and whether it has one other value at most."""
    high = columns == columns.max(axis=1, keepdims=True)
    return high, np.all(high | (columns == columns.min(axis=1, keepdims=True)), axis=1)


def _patterns(indicators: Booleans) -> Integers:
    return distinct_rows(np.packbits(indicators, axis=0).T)[1]


def _factors(indicators: Booleans) -> Iterator[Integers]:
    """The levels of each long run of indicators that exclude one another."""
    level, count = np.zeros(indicators.shape[1], np.int64), 0
    for own in (*indicators, slice(None)):
        if level[own].any():
            yield from [level] * (count > _LOOK_UP)
            level, count = 0 * level, 0
        level[own] = count = count + 1


def _dealt(level: Integers) -> Integers:
    sorted_runs = _LONG_RUN * np.count_nonzero(np.diff(level)) < len(level)
    return _LANES * level + np.arange(len(level)) % _LANES if sorted_runs else level
