"""The default on the coefficients of a family without a sigma: a g-prior with a fixed g.

For columns with means m and covariance S, and the link c of the mean response,

    m'β ~ N(c, LEVEL²),    slopes ~ N(0, WIDTH² S⁻¹).

Both speak only of the linear predictor, of its mean and its variance over the rows, so any columns
with the same span get the same prior. With R'R = S, each row of R is a site.
It is narrower for an arm with `few_events`, and for a `rare` level.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows
from priorwise.data.triangle import reduce_rows
from priorwise.families.base import Family
from priorwise.families.censoring import is_timed
from priorwise.model.assign import Assignment
from priorwise.model.columns import column_units
from priorwise.model.defaults import AT_MEANS, JOINTLY
from priorwise.model.defaults.few_events import arm_contrasts, marked
from priorwise.model.defaults.rare import rare_contrasts
from priorwise.model.defaults.weights import overall_level, row_shares
from priorwise.model.existence.span import Span
from priorwise.model.keys import dense
from priorwise.model.limits import MOST_COLUMNS, too_many_columns
from priorwise.model.model import Bound, Site
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.priors import Normal

# In the linear predictor's units. `benchmarks.defaults` measures other widths.
WIDTH = 5.0  # the change over one standard deviation of any combination of the columns
LEVEL = 10.0  # its value at the columns' means

# Columns with a joint prior. The work grows with their cube, so the default is built without more.
_MOST_INTEGRATED = 100

_ROUNDING = 1e-12


def default_sites(
    prepared: Prepared, family: Family, given: Assignment, bounds: tuple[Bound, ...] = ()
) -> list[Site]:
    """Normal priors, on what the user's keys leave open, where eta has no units."""
    if (family.has_sigma and not is_timed(family)) or (rows := prepared.rows) is None:
        return []
    columns, named = open_columns(prepared, given, bounds)
    if named.all():
        return []
    share, level = row_shares(rows, family), overall_level(rows, family)
    limits = WIDTH * arm_contrasts(prepared.design, rows, family, share, columns)
    sites = sites_on_columns(prepared, given, columns, named, share, level, WIDTH, limits, family)
    return marked(sites, limits)


def sites_on_columns(
    prepared: Prepared, given: Assignment, columns: Integers, named: Booleans, share: Floats,
    level: float | None, width: float, contrasts: Floats,
    family: Family | None = None, level_sd: float = LEVEL,
) -> list[Site]:  # fmt: skip
    """For rows of these shares: the level about `level`, or flat; slopes of this `width`.

    Each row of `contrasts` is a further combination of the slopes with that same prior.
    """
    design, rows = prepared.design, prepared.rows
    assert rows is not None
    size, mean = len(design.names), share @ rows.matrix
    keys = np.reshape([dense(key, size)[columns] for key in given.combinations], (-1, len(columns)))
    factor, constant = prior_factor(rows, share, columns, width, contrasts)
    unit = column_units(prepared, columns, family)
    slopes, has_level = slope_prior(factor, constant, columns, unit, named, keys)
    sites = slope_sites(slopes, design.names, width)
    if has_level and slopes.level is not None and level is not None:
        name = design.names[slopes.level] + AT_MEANS * (size > 1 or not design.intercept)
        if design.intercept:
            mean[0] = 1
        sites.insert(0, Site(name, mean, Normal(level, level_sd), default=True))
    return sites


def open_columns(
    prepared: Prepared, given: Assignment, bounds: tuple[Bound, ...]
) -> tuple[Integers, Booleans]:
    """The columns on which the default is built, and which of them a key names."""
    design = prepared.design
    named, used = np.zeros(len(design.names), bool), np.ones(len(design.names), bool)
    named[list(given.named)] = True
    used[[column for smooth in design.smooths for column in smooth.columns]] = False
    shrunk = [column for _, columns, _ in given.joints for column in columns]
    if np.all((named | ~used)[design.intercept :]):  # no slope needs a default
        used[:] = False
    elif (count := used.sum() - len(shrunk)) > MOST_COLUMNS:
        raise too_many_columns(count)
    if len(shrunk) > _MOST_INTEGRATED:
        used[shrunk] = False
    used[0] |= design.intercept
    # The last column gets a site of its own, which is what a bound is best met by.
    late = np.zeros(len(used), bool)
    late[[bound.column for bound in bounds if bound.column >= design.intercept]] = True
    columns = np.append(np.flatnonzero(used & ~late), np.flatnonzero(used & late))
    return columns, named[columns]


@dataclass(frozen=True, eq=False)
class Slopes:
    """The entries of root @ γ are independent N(0, WIDTH²).

    Here γ = β[columns] - tie × β[level]. Where a factor's columns stand in for an intercept, that
    takes each of them against the one called `level`. Beside an intercept `tie` is zero.
    """

    root: Floats
    columns: Integers
    tie: Floats
    level: int | None  # None if the columns do not span the constant


def slope_prior(
    factor: Floats,
    constant: Floats | None,
    columns: Integers,
    unit: Floats,
    named: Booleans,
    keys: Floats,
) -> tuple[Slopes, bool]:
    """The slopes' prior, less the directions of the keys; and whether the level keeps its own."""
    free, tie, level, has_level = np.ones(len(columns), bool), np.zeros(len(columns)), None, False
    if constant is None:
        root = np.vstack([factor[0, 1:] * WIDTH / LEVEL, factor[1:, 1:]])
        null = Span(factor[:, 1:], False).null()
    else:
        candidates = named if constant[named].any() else free
        place = int(np.argmax(np.abs(constant * factor[0, 1:]) * candidates))
        free[place], tie, level = False, constant / constant[place], int(columns[place])
        keys, on_level = (keys, True) if named[place] else without_level(keys, constant)
        factor, has_level = factor[:, np.append(True, free)], not on_level
        root, null = factor[1:, 1:], Span(factor, True).null()[1:]
    columns, unit, named, tie = columns[free], unit[free], named[free], tie[free]
    if null.size:  # directions that move no row are measured in the columns' own units
        root = np.vstack([root, np.linalg.qr(null * unit[:, None])[0].T * unit])
    root, kept = integrated(root / unit, named, keys[:, free] / unit)
    return Slopes(root * unit[kept], columns[kept], tie[kept], level), has_level


def prior_factor(
    rows: Rows, share: Floats, columns: Integers, width: float, contrasts: Floats
) -> tuple[Floats, Floats | None]:
    """`_weighted_factor`, with the limit on rare levels and these others, for this width."""
    factor, constant = _weighted_factor(rows, share, columns)
    rare = width * rare_contrasts(rows, share, columns, factor)
    if len(limits := np.vstack([rare, contrasts[:, columns]])):
        stacked = np.vstack([factor, np.pad(limits, [(0, 0), (1, 0)])])
        factor = np.asarray(np.linalg.qr(stacked, "r"))
    return factor, constant


def _weighted_factor(rows: Rows, share: Floats, columns: Integers) -> tuple[Floats, Floats | None]:
    """R of the weighted [1, X]; and the coefficients that add 1 to every row, if any do."""
    lead = int((rows.matrix[:, columns[0]] == 1).all())
    if lead and np.array_equal(columns, np.arange(rows.matrix.shape[1])):
        matrix = rows.matrix
    else:
        matrix = np.column_stack([np.ones(len(share)), rows.matrix[:, columns[lead:]]])
    weighted = replace(rows, matrix=matrix, frequency=share, size=np.ones(len(share)))
    factor = reduce_rows(weighted).factor[: matrix.shape[1], :-1]
    if lead:
        return np.hstack([factor[:, :1], factor]), np.eye(1, len(columns))[0]
    return factor, Span(factor[:, 1:], False).solve(factor[:, 0])


def without_level(keys: Floats, constant: Floats) -> tuple[Floats, bool]:
    """What the keys say of the slopes alone, and whether any of them moves with the level."""
    along = keys @ constant
    along[np.abs(along) <= 1e3 * _ROUNDING * (np.abs(keys) @ np.abs(constant))] = 0
    if not along.any():
        return keys, False
    first = np.abs(along).argmax()
    rest = keys - np.outer(along / along[first], keys[first])
    return np.where(np.abs(rest) > _ROUNDING * np.abs(keys), rest, 0), True


def integrated(root: Floats, named: Booleans, keys: Floats) -> tuple[Floats, Booleans]:
    """A root for the prior with the keys integrated out, and the columns that it still has.

    A coefficient leaves the other coefficients their joint marginal. A contrast leaves theirs to
    the combinations that are independent of it.
    """
    kept = ~named
    contrasts = _row_space(keys[:, kept])
    # A coefficient is in their span when its projection onto that keeps its whole length.
    kept[kept] = np.sum(contrasts[0] ** 2, axis=0) < 1 - 1e-10
    count = np.count_nonzero(kept)
    if not count:
        return np.zeros((0, 0)), kept
    root = np.asarray(np.linalg.qr(root[:, np.argsort(kept, kind="stable")], "r"))[-count:, -count:]
    basis, lengths = _row_space(keys[:, kept])
    if len(basis):
        whitened = linalg.solve_triangular(root, (basis * lengths).T, trans="T")
        root = np.linalg.qr(whitened, "complete")[0][:, len(basis) :].T @ root
    return root, kept


def _row_space(matrix: Floats) -> tuple[Floats, Floats]:
    """An orthonormal basis for the rows once the columns are of a like size, and those sizes."""
    matrix = matrix[matrix.any(axis=1)]
    if not len(matrix):
        return matrix, np.ones(matrix.shape[1])
    matrix = matrix / np.abs(matrix).max(axis=1, keepdims=True)
    lengths = np.where(matrix.any(axis=0), np.abs(matrix).max(axis=0), 1)
    _, values, directions = np.linalg.svd(matrix / lengths, full_matrices=False)
    return directions[values > _ROUNDING * values[0]], lengths


def slope_sites(slopes: Slopes, names: tuple[str, ...], width: float) -> list[Site]:
    weights = np.zeros((len(slopes.root), len(names)))
    weights[:, slopes.columns] = slopes.root
    if slopes.level is not None:
        weights[:, slopes.level] -= slopes.root @ slopes.tie
    if np.count_nonzero(weights) == 1:
        column = int(np.flatnonzero(weights)[0])
        belief = Normal(0, width / abs(weights[0, column]))
        return [Site(names[column], np.eye(1, len(names), column)[0], belief, default=True)]
    belief = Normal(0, width)
    return [
        Site(names[column] + JOINTLY, row, belief, default=True)
        for column, row in zip(slopes.columns, weights, strict=False)
    ]
