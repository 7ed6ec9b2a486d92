"""A Gaussian model whose likelihood is left to `whitening`, on sufficient statistics.

Units of one pattern may be rotated among themselves, since they share their covariance. So each
level keeps only as many as its effects can reach, and the rest reduce to a triangle (by QR).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from priorwise.data.rows import SeriesRows
from priorwise.data.triangle import Triangle
from priorwise.inference import thresholds
from priorwise.inference.posterior import Parameters
from priorwise.inference.reductions.columns import centre_columns, keep_columns
from priorwise.inference.target import whitening
from priorwise.inference.target.curved import Curved, Reduction
from priorwise.inference.target.problem import Problem, pose
from priorwise.inference.target.scales import first_scales
from priorwise.inference.target.varying import Memory, Places, Varying, condition, split
from priorwise.model.curves import curve_scales, curved_places
from priorwise.model.effects import correlated, level_bases
from priorwise.model.errors import series_of
from priorwise.model.model import Group, Model
from priorwise.model.predictors import Centres
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import callback
from priorwise.numerics.foreign import GEMV, blas_address
from priorwise.priors.base import Spread
from priorwise.structures.correlation import pairs
from priorwise.structures.errors import SIGNATURE, Errors, Kernel
from priorwise.structures.patterns import covariance_kernel

_ROUNDING = 1e-14  # of a column's length, that a unit may hold and be left out
_SMALLER, _LARGER = 3.0, 2.0  # logs of the factors by which starts change the effects' sds
_POOLED = 0.8  # of a level's own fit, that a guess gives to its effects


class WhitenedRows(Varying):
    """The model's rows, with all its group terms integrated out. They must be of one factor."""

    callback = staticmethod(whitening.callback)

    def __init__(self, model: Model, dense: bool) -> None:
        rows, self.groups, self.adds_rows = model.rows, model.groups, dense
        assert rows is not None
        self.count, self.terms = len(rows.size), len(rows.groups)
        self.shears = not _is_tight(model.hyperparameters[0].prior, self.count)
        assert model.errors is not None
        self.errors, self.series = (errors := model.errors), series_of(rows)
        self.levels = len(model.groups[0].levels) if self.terms else 0
        level = rows.groups[0].level if self.terms else np.zeros(self.count, np.int64)
        self.effects, self.basis = _effects_kernel(model.groups, self.levels)
        values = self.basis.T @ np.reshape([each.value for each in rows.groups], (-1, self.count))
        table = np.column_stack([values.T, rows.matrix, rows.response - rows.offset])
        table *= np.sqrt(rows.size)[:, None]
        patterns, self.kernel = errors.patterns(self.series, table)
        self.curved = np.array(rows.curved.places if rows.curved else [], np.int64)
        self.watched = curve_scales(model)
        reduced, self.bases = [(units, level[own]) for units, own in patterns], []
        for at, (units, own) in enumerate(reduced):
            if len(units) > 1 or len(self.curved):  # in continuous time, most patterns have one
                reduced[at], bases = _reduce(units, own, self.terms, self.curved)
                self.bases.append(bases)
        self.roots = np.sqrt(rows.size)
        self.shapes = np.array([units.shape[1::-1] for units, _ in reduced])
        self.table = np.hstack([units.T.reshape(table.shape[1], -1) for units, _ in reduced])
        self.level = np.concatenate([own for units, own in reduced for _ in units[0]])
        self.shaping = [*errors.scales, *self.effects.scales.tolist()]
        if len(self.shaping) > 1 and self.levels >= thresholds.JOINT_LEVELS:
            self.joint = self.shaping
        elif len(errors.scales) > thresholds.MOST_SINGLY:
            self.joint = errors.scales
        width, each = len(model.names), 0.3 * self.shapes[:, 0].max() + 3 * self.terms
        small = 150 + np.sum(40 + 4 * self.shapes[:, 0] ** 3)
        self.density_cost = small + self.length * (0.3 * width + (3 + 2 * self.terms) * each)
        self.factor_cost = small + width * (self.length * (each + 0.03 * width) + 0.3 * width**2)

    @property
    def length(self) -> int:
        """Of a whitened column."""
        return len(self.level) + self.terms * self.levels

    def extremes(self, log_scales: Floats) -> Floats:
        """The errors'; the effects large; and those small, also beside the errors' last."""
        own = self.errors.extremes(self.series, log_scales[self.errors.scales])
        found = np.tile(log_scales, (len(own), 1))
        found[:, self.errors.scales] = own
        if not self.groups:
            return found
        small = np.vstack([log_scales, found[-1]]) - _SMALLER * self._sds(log_scales)
        return np.vstack([found, small, self.widened(log_scales)])

    def widened(self, log_scales: Floats) -> Floats:
        return (log_scales + _LARGER * self._sds(log_scales))[None][: self.terms]

    def _sds(self, log_scales: Floats) -> np.ndarray:
        return np.isin(np.arange(len(log_scales)), [group.scale for group in self.groups])

    def memory(self, places: Places, start: int) -> Floats:
        memory, rows, terms = Memory(start), len(self.level), self.terms
        table = self.table[terms + np.append(places.order, len(places.order))]
        size, dense = len(table), self.adds_rows
        errors, effects = (places.scales[each.scales] for each in (self.kernel, self.effects))
        errors = np.append(errors, places.scales.max() + 1)  # the zero, so that none is empty
        levels = np.concatenate([errors, effects, [places.sigma]])
        shapes = places.scales[self.watched]
        stages = [errors, levels, np.append(levels if terms else errors, shapes)]
        watched = np.array([each for stage in stages for each in (len(stage), *stage)])
        orthonormal, conditioner = condition(
            table if dense else table[:0], np.argsort(places.order)[self.curved]
        )
        arrays: Sequence[np.ndarray | int] = (
            self.shapes, self._covariance(self.kernel, self.shapes[:, 0], places, memory),
            self._covariance(self.effects, np.array([terms]), places, memory), watched,
            np.full(len(watched), np.nan), 3, table, orthonormal, conditioner, self.level,
            self.table[:terms], 2 * terms * rows, terms**2 * self.levels, self.length, rows,
            dense * size * self.length, dense * size**2,
        )  # fmt: skip
        sizes = size - 1, rows, terms, self.levels, self.count, places.sigma, places.scales[0]
        given = GEMV, blas_address("dsyrk"), *sizes, len(self.shapes)
        self.directory = directory = whitening.Directory(*given, *map(memory.add, arrays))
        memory.add(np.array([memory.add(np.array(directory))]))
        return np.concatenate(memory.parts)

    def reductions(self, problem: Problem) -> list[tuple[Reduction, Integers]]:
        """For each pattern: how its curved columns are renewed, in both tables that hold them."""
        memory, found, start = split(problem.target.varying)[-1], [], 0
        tables = np.array([self.directory.table, self.directory.orthonormal])
        columns = np.argsort(problem.order)[self.curved] * len(self.level)
        maps = _unit_maps(self.errors, self.series, self.roots)
        for (size, count), bases, own in zip(self.shapes, self.bases, maps, strict=True):
            row, weight = own[0].repeat(len(columns), 0), own[1].repeat(len(columns), 0)
            places = start + count * np.arange(size)[:, None, None] + columns[:, None] + tables
            reduction = Reduction(np.tile(self.curved, size), row, weight, *bases)
            found.append((reduction, memory.ctypes.data + memory.itemsize * places))
            start += size * count
        return found

    def _covariance(self, own: Kernel, sizes: Integers, places: Places, memory: Memory) -> Integers:
        value, scale = np.nonzero(own.loadings)
        links, cells = (
            np.column_stack([places.scales[own.scales][scale], value]),
            int(sizes @ sizes),
        )
        count = len(own.loadings)
        starts = [memory.add(each) for each in (own.layout, links, own.loadings[value, scale])]
        starts += [memory.add(room) for room in (count, own.work, cells, cells, count + 1)]
        address = callback(own.function, SIGNATURE).address if count else 0
        return np.array([address, len(value), *starts])


def _is_tight(prior: Spread | float, count: int) -> bool:
    """Whether it says more of sigma than so many rows do. A shear would make it a curved ridge."""
    if not (isinstance(prior, Spread) and prior.proper):
        return False
    below, top, above = prior.log_density(prior.mode("log") + np.array([-1, 0, 1]) / count**0.5)
    return bool(2 * top - below - above > 2)


def _effects_kernel(groups: Sequence[Group], levels: int) -> tuple[Kernel, Floats]:
    """One covariance for all the terms, with no correlation between their sets; and its basis."""
    size, scales = len(groups), [group.scale for group in groups]
    sets, basis, values, listed = np.arange(size), np.eye(size), list(range(size)), pairs(size)
    for (first, *_), own in correlated(groups):
        part = slice(first, first + own.size)
        sets[part], basis[part, part] = first + own.sets, own.basis
        values += [size + listed.index((first + i, first + j)) for i, j in pairs(own.size)]
        scales += own.scales[own.size :]
    loadings, pattern = np.eye(size + len(listed))[:, values], (levels, np.arange(size))
    return covariance_kernel(sets, [pattern], loadings, np.array(scales, np.int64)), basis


def _reduce(
    units: Floats, level: Integers, terms: int, curved: Integers
) -> tuple[tuple[Floats, Integers], tuple[Floats, sparse.coo_array]]:
    """Fewer units with the same squares and products within each level, and their levels.

    With `curved` columns there is room for those at any values. The bases of a `Reduction` follow.
    """
    flat, kept, levels = units.reshape(len(units), -1).copy(), [], []
    column = np.arange(flat.shape[1]) % units.shape[2] - terms
    loaded, alongs = column < 0, [sparse.csr_array((1, len(flat)))[:0]]
    if terms:
        present, level = np.unique(level, return_inverse=True)
        for basis in level_bases(level, flat[:, loaded].T, len(present))[0]:
            if len(own := np.unique(level[basis != 0])):
                alongs.append(sparse.csr_array((basis, (level, np.arange(len(level)))))[own])
                kept.append(alongs[-1] @ flat)
                flat -= alongs[-1].T @ kept[-1]
                levels.append(present[own])
        flat[:, loaded] = 0
    if len(curved):
        varying = np.isin(column, curved)
        basis, along = np.linalg.qr(flat[:, ~varying & ~loaded])[0].T, sparse.vstack(alongs)
        kept.append(np.pad(basis @ flat, [(0, varying.sum()), (0, 0)]))
    else:
        basis, along = flat[:0], alongs[0]
        kept.append(_shorten(flat))
    levels.append(np.zeros(len(kept[-1]), np.int64))
    short = np.vstack(kept).reshape(-1, *units.shape[1:])
    return (short, np.concatenate(levels)), (basis, along.tocoo())


def _unit_maps(
    errors: Errors, series: SeriesRows, roots: Floats
) -> Iterator[tuple[Integers, Floats]]:
    """For each pattern, the rows and the weights (entries, terms, units) that make its units.

    They are read off the units of columns that each hold one of any set of neighbours.
    """
    count, rank = errors.neighbours + 1, np.argsort(series.in_order[0])
    marks = roots[:, None] * (rank[:, None] % count == np.arange(count))
    probes = np.hstack([marks, marks * np.arange(len(rank))[:, None]])
    for units, _ in errors.patterns(series, probes)[0]:
        weight, numbered = np.split(units.transpose(1, 2, 0), 2, axis=1)
        row = np.rint(numbered / np.where(weight == 0, 1, weight)).astype(np.int64)
        used = np.argsort(weight == 0, axis=1)[:, : np.count_nonzero(weight, axis=1).max()]
        yield np.take_along_axis(row, used, 1), np.take_along_axis(weight, used, 1)


def _shorten(matrix: Floats) -> Floats:
    """As many rows as its rank, with the same products of columns."""
    used = np.flatnonzero(matrix.any(axis=0))
    if len(matrix) < 2 or not len(used):
        return matrix[:1]
    factor = linalg.qr(matrix[:, used], mode="raw", check_finite=False)[1]
    lengths = np.linalg.norm(factor, axis=0)
    factor, order = linalg.qr(factor / lengths, mode="r", pivoting=True, check_finite=False)
    factor = factor[: np.count_nonzero(np.abs(np.diag(factor)) > _ROUNDING)]
    short = np.zeros((len(factor), matrix.shape[1]))
    short[:, used[order]] = factor * lengths[order]
    return short


@dataclass(frozen=True, eq=False)
class Whitened:
    """A model as its `rows`, and the `rest`: its priors, on centred columns."""

    rest: Model
    rows: WhitenedRows
    centres: Centres
    guess: Floats  # of the log scales
    centred: Model  # with its rows, which curves need

    def pose(self) -> Problem:
        curved = [Curved(self.centred, self.rows)] if self.rest.curves else []
        return pose(self.rest, (), self.guess, [*curved, self.rows])

    def table(self, problem: Problem, theta: Floats, out: Floats | None = None) -> Floats:
        """Whitened rows [X y] that stand for all the data at θ, as (columns, rows)."""
        out = np.empty((problem.width + 1, self.rows.length)) if out is None else out
        problem.run(whitening.TABLE, theta[None], out[None])
        return out

    def on_columns(self, rest: Model, columns: Integers) -> Whitened:
        """A dense one with these priors, in which all other coefficients are zero."""
        rows, terms = copy(self.rows), self.rows.terms
        rows.table, rows.adds_rows = rows.table[[*range(terms), *(terms + columns), -1]], True
        assert self.rest.triangle is not None
        none = replace(self.rest.triangle, factor=np.zeros((0, len(columns) + 1)))
        return replace(self, rest=replace(keep_columns(rest, columns), triangle=none), rows=rows)

    def restore(
        self, problem: Problem, drawn: Parameters, generator: np.random.Generator
    ) -> Parameters:
        """The whole model's parameters, from the rest's."""
        shape = (*drawn.log_scales.shape[:-1], self.rows.terms, self.rows.levels)
        effects = generator.standard_normal(shape)
        if effects.size:
            thetas = problem.from_model(*drawn[:2]).reshape(-1, len(problem.guess))
            problem.run(whitening.EFFECTS, thetas, effects.reshape(len(thetas), -1))
        effects = self.rows.basis @ effects
        coefficients = self.centres.uncentre(drawn.coefficients.copy())
        return Parameters(coefficients, drawn.log_scales, tuple(np.moveaxis(effects, -2, 0)))


def whiten(model: Model, dense: bool = True) -> Whitened:
    """Only a `dense` one can give the triangle of its rows."""
    triangle = model.triangle
    centred, centres = centre_columns(replace(model, triangle=None), curved_places(model))
    assert triangle is not None
    rows = WhitenedRows(centred, dense)
    none = Triangle(triangle.factor[:0], triangle.count, triangle.constant)
    rest = replace(centred, rows=None, triangle=none, groups=(), errors=None, intercept=False)
    return Whitened(rest, rows, centres, _guess(model, rows), centred)


def _guess(model: Model, whitened: WhitenedRows) -> Floats:
    """The log scales. The errors' follow the residuals of least squares, within each level."""
    rows, guess, errors = model.rows, first_scales(model), model.errors
    assert rows is not None
    assert model.triangle is not None
    assert errors is not None
    count = len(model.names) if 2 * len(model.names) < len(rows.size) else int(model.intercept)
    columns, response = model.triangle.factor[:, :count], model.triangle.factor[:, -1]
    lengths, root = np.linalg.norm(columns, axis=0) + 1e-300, np.sqrt(rows.size)
    beta = np.linalg.lstsq(columns / lengths, response, 1e-12)[0] / lengths
    residuals = (rows.response - rows.offset - rows.matrix[:, :count] @ beta) * root
    if rows.groups:
        level, values = rows.groups[0].level, [members.value * root for members in rows.groups]
        for basis in level_bases(level, np.array(values), whitened.levels)[0]:
            residuals -= _POOLED * basis * np.bincount(level, basis * residuals)[level]
    for at, value in zip(errors.scales, errors.guess(whitened.series, residuals), strict=True):
        if isinstance(prior := model.hyperparameters[at].prior, Spread):
            guess[at] = prior.focus[0] if prior.focus else value
    return guess
