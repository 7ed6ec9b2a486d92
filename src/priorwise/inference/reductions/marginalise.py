"""Marginalising normal blocks and random effects out of normal errors (Patterson, Thompson 1971).

Turned to its principal directions, such a part touches row i of the data through one coefficient
v_i ~ N(0, S²), with a loading d_i. Without v, that row has the variance sigma² + d_i² S². So the
chains run on the other coefficients alone, and v is drawn afterwards from its normal law.

Correlated terms are one part, named by the first. They touch a few rows in each level.

That is exact for one part. Several share the rows out by backfitting, as the strata of an analysis
of variance do, which is good enough to search for modes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from priorwise.data.rows import Rows
from priorwise.data.triangle import Triangle, reduce_rows
from priorwise.inference.posterior import Parameters
from priorwise.inference.reductions.blocks_by_level import LevelRows
from priorwise.inference.reductions.columns import centre_columns, keep_columns
from priorwise.inference.reductions.draws_in_parts import draw_in_parts
from priorwise.model.effects import level_bases, term_sets
from priorwise.model.model import Block, Group, Model
from priorwise.model.predictors import Centres
from priorwise.numerics.arrays import Floats, Integers

Part = Block | Group

_SWEEPS = 12  # of backfitting


class MarginalRows(NamedTuple):
    """Rows [x, y] of normal errors whose variance is sigma² + gain × S²."""

    rows: Floats
    gain: Floats
    members: Floats  # how many rows' normalisers each one carries
    scale: int | None  # S is this of the model's scales (or 1), times sigma if `per_sigma`
    per_sigma: bool


class _Stratum(NamedTuple):
    part: Part
    loading: Floats  # for correlated terms, a triangle for each level
    directions: Any  # orthonormal, (loadings, rows)
    turn: Floats  # from v to a block's coefficients
    touched: Floats  # the rows [x, y] along those directions

    @property
    def per_sigma(self) -> bool:
        return isinstance(self.part, Block) and self.part.per_sigma

    @property
    def level_rows(self) -> LevelRows | None:
        if isinstance(self.part, Block) or self.part.covariance is None:
            return None
        table = self.touched.reshape(*self.loading.shape[:2], -1).T
        return LevelRows(self.part.covariance, self.loading, np.ascontiguousarray(table))


@dataclass(frozen=True, eq=False)
class Split:
    """A model as its strata and the `rest`: the centred `others` columns, on the rows left over."""

    model: Model
    rest: Model
    others: Integers
    centres: Centres
    strata: list[_Stratum]
    count: float  # of the rows that the strata of independent parts stand for

    @cached_property
    def level_rows(self) -> list[LevelRows]:
        """Those of the correlated terms."""
        return [rows for stratum in self.strata if (rows := stratum.level_rows)]

    def guess(self, log_scales: Floats) -> Floats:
        """These, with the correlated terms' learned ones estimated from least squares."""
        within, scales = self.rest.triangle, self.rest.hyperparameters
        if not self.level_rows:
            return log_scales
        assert within is not None
        tables = (stratum.touched for stratum in self.strata)
        table, found = np.vstack([within.factor, *tables]), log_scales.copy()
        lengths = np.linalg.norm(table[:, :-1], axis=0) + 1e-300
        beta = np.linalg.lstsq(table[:, :-1] / lengths, table[:, -1])[0] / lengths
        for rows in self.level_rows:
            own = rows.covariance
            values = own.values_for(rows.rough_root(beta, np.exp(log_scales[0])))
            found[own.scales] = np.append(
                np.log(values[: own.size]), np.arctanh(values[own.size :])
            )
        return np.where([scale.learned for scale in scales], found, log_scales)

    def marginal_rows(self, rounded: bool = False) -> list[MarginalRows]:
        """Rows of one loading are reduced to a triangle. Rounding the loadings leaves fewer."""
        found, left = [], self.count
        for stratum in (each for each in self.strata if each.loading.ndim == 1):
            gain, width = stratum.loading**2 + 1e-300, stratum.touched.shape[1]
            if rounded and len(gain) > 4 * width:
                gain = np.exp2(np.round(np.log2(gain)), dtype=float)
            order = np.argsort(gain)
            gains, starts, sizes = np.unique(gain[order], True, False, True)
            parts = np.split(stratum.touched[order], starts[1:])
            parts = [linalg.qr(p, mode="r")[0][:width] if len(p) > width else p for p in parts]
            lengths = np.minimum(sizes, width)
            members = np.zeros(lengths.sum())
            members[np.cumsum(lengths) - 1] = sizes * min(1, max(left, 0) / len(gain))
            left -= len(gain)
            rows = np.vstack(parts), np.repeat(gains, lengths), members
            found.append(MarginalRows(*rows, stratum.part.scale, stratum.per_sigma))
        return found

    def restore(self, drawn: Parameters, generator: np.random.Generator | None) -> Parameters:
        """The whole model's parameters, from the rest's. With no generator, v is at its mean."""
        shape, effects = drawn.coefficients.shape[:-1], dict[Group, Floats]()
        coefficients = np.empty((*shape, len(self.model.names)))
        coefficients[..., self.others] = drawn.coefficients
        for rows in self.level_rows:
            terms = (group for group in self.model.groups if group.scales == rows.covariance.scales)
            effects |= zip(terms, rows.draw(drawn, generator), strict=True)
        for stratum in (each for each in self.strata if each.loading.ndim == 1):
            values, part = _draw(stratum, drawn, generator).reshape(*shape, -1), stratum.part
            if isinstance(part, Block):
                coefficients[..., part.columns] = part.mean + values @ stratum.turn
            else:
                effects[part] = values
        found = tuple(effects[group] for group in self.model.groups)
        return Parameters(self.centres.uncentre(coefficients), drawn.log_scales, found)


def _draw(stratum: _Stratum, drawn: Parameters, generator: np.random.Generator | None) -> Floats:
    """v ~ N(c d r / sigma², c), for its row's residual r and 1/c = 1/S² + d²/sigma²."""
    rest, logs = (values.reshape(-1, values.shape[-1]) for values in drawn[:2])
    sigma, loading, scale = np.exp(logs[:, :1]), stratum.loading, stratum.part.scale
    spread = np.exp(0 * sigma if scale is None else logs[:, [scale]])
    ratio = spread if stratum.per_sigma else spread / sigma
    gradients, out = stratum.touched.T * loading, np.zeros((len(rest), len(loading)))

    def finish(chunks: Iterator[slice]) -> None:
        for at in chunks:
            share = 1 / (ratio[at] ** -2 + loading**2)
            out[at] *= sigma[at] * np.sqrt(share)
            out[at] += share * (gradients[-1] - rest[at] @ gradients[:-1])

    draw_in_parts(out, generator, finish)
    return out


def marginal_part(model: Model) -> tuple[Part, int] | None:
    """The one group term, or else the widest block, that can go exactly; and its marginal rows."""
    if model.triangle is None or model.curves or len(term_sets(model.groups)) > 1:
        return None
    width = len(model.names)
    if len(model.groups) > 1:
        return model.groups[0], len(model.groups) * len(model.groups[0].levels)
    if model.rows is not None and model.groups:
        part: Part = model.groups[0]
        loadings = levels_of(model.rows, [0], len(model.groups[0].levels))[0]
        repeats = np.unique(loadings, return_counts=True)[1]
        count, rows = repeats.sum(), np.minimum(repeats, width + 1).sum()
    elif blocks := _lone_normal_blocks(model, min(width, len(model.triangle.factor))):
        part = widest = max(blocks, key=lambda block: len(block.columns))
        count = rows = len(widest.columns)
        width -= count
    else:
        return None
    informed = model.triangle.count - count > width + 1 or not model.hyperparameters[0].learned
    return (part, int(rows)) if informed else None


def _lone_normal_blocks(model: Model, most: int) -> list[Block]:
    """Those of a learned scale and fewer than `most` columns, which no other prior touches."""
    named = [b.columns for b in model.blocks] + [s.weights.nonzero()[0] for s in model.sites]
    taken = np.bincount(np.concatenate([[b.column for b in model.bounds], *named]).astype(int))
    return [
        block
        for block in model.blocks
        if block.shape.normal and np.all(taken[block.columns] == 1)
        if block.scale is not None and model.hyperparameters[block.scale].learned
        if 1 < len(block.columns) < most
    ]


def marginalise(model: Model, parts: Sequence[Part]) -> Split:
    """`parts` has every group term, and any normal blocks. Sites' weights on those are ignored."""
    blocks = [part.columns for part in parts if isinstance(part, Block)]
    inside = np.concatenate([np.zeros(0, np.int64), *blocks])
    others = np.setdiff1d(np.arange(len(model.names)), inside)
    centred, centres = centre_columns(model, inside)
    assert centred.triangle is not None
    table, rows = centred.triangle.factor, centred.rows
    if rows is not None:
        table = np.column_stack([rows.matrix, rows.response - rows.offset])
        table *= np.sqrt(rows.frequency * rows.size)[:, None]
    left = table[:, [*others, -1]] if blocks else table
    strata = []
    for part in (p for p in parts if isinstance(p, Block) or p.scale == p.scales[0]):
        if isinstance(part, Block):
            left[:, -1] -= table[:, part.columns] @ part.mean
        strata.append(_stratum(centred, part, table, left.shape[1]))
    for stratum in strata * (_SWEEPS if len(strata) > 1 else 1):
        along = stratum.directions @ left
        left -= stratum.directions.T @ along
        np.add(stratum.touched, along, out=stratum.touched)
    ones, total = np.ones(len(left)), centred.triangle.count
    factor = reduce_rows(Rows(left[:, :-1], left[:, -1], 0 * ones, ones, ones, inside)).factor
    count = min(sum(len(each.loading) for each in strata if each.loading.ndim == 1), total)
    within = Triangle(factor, total - count, centred.triangle.constant)
    rest = keep_columns(replace(centred, rows=None, groups=()), others)
    rest = replace(rest, triangle=within, intercept=False)
    return Split(model, rest, others, centres, strata, count)


def _stratum(model: Model, part: Part, table: Floats, width: int) -> _Stratum:
    if isinstance(part, Block):
        root, columns = part.root, table[:, part.columns]
        scaled = columns / root if root.ndim == 1 else np.linalg.solve(root.T, columns.T).T
        left, loading, right = np.linalg.svd(scaled, full_matrices=False)
        turn = right / root if root.ndim == 1 else np.linalg.solve(root, right.T).T
        return _Stratum(part, loading, left.T, turn, np.zeros((len(loading), width)))
    assert model.rows is not None
    first = model.groups.index(part)
    terms = range(first, first + (part.covariance.size if part.covariance else 1))
    loading, directions = levels_of(model.rows, terms, len(part.levels))
    touched = np.zeros((directions.shape[0], width))
    return _Stratum(
        part, loading if part.covariance else loading.ravel(), directions, np.zeros(0), touched
    )


def levels_of(rows: Rows, terms: Sequence[int], count: int) -> tuple[Floats, Any]:
    """R (levels, terms, terms) of each level's weighted columns, and Q' with the same rows."""
    level, root = rows.groups[terms[0]].level, np.sqrt(rows.frequency * rows.size)
    bases, loadings = level_bases(level, root * [rows.groups[t].value for t in terms], count)
    places = np.add.outer(np.arange(len(terms)), len(terms) * level), np.indices(bases.shape)[1]
    entries = bases.ravel(), tuple(each.ravel() for each in places)
    return loadings, sparse.csr_array(entries, (count * len(terms), len(level)))
