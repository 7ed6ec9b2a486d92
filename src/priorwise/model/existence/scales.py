"""Whether each learned scale's posterior integrates, at zero and at infinity.

At either end the density of log(scale) behaves as a power of the scale. Counting powers settles it.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

import numpy as np

from priorwise.data.rows import GroupRows
from priorwise.errors import NoPosteriorError
from priorwise.model.effects import level_bases
from priorwise.model.existence.censored import exact_rows, rank_of_fit_within, two_ended
from priorwise.model.existence.directions import Freedom, samples_of
from priorwise.model.existence.errors import check_errors
from priorwise.model.existence.span import Span, factor_of, has_intercept
from priorwise.model.model import Block, Hyperparameter, Model, Site
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import Shape, Spread

_MARGIN = 1e-6  # a power nearer to zero than this is zero
_EXACT = 1e-14  # of a level's responses: a residual below this is rounding
_STEEP = 1e6  # and one beyond this is an exponential tail


def check_scales(model: Model) -> None:
    """Refuse a model in which sigma, a dispersion or a spread has no posterior."""
    for index, scale in enumerate(model.hyperparameters):
        if not isinstance(scale.prior, Spread) or scale.rule:
            continue
        if index == 0 and model.rows is not None and model.rows.censored:
            _check_censored(model)
            _check_within_groups(model)
        elif index == 0 and model.family.sharpens:
            _check_enough_rows(model)
            _check_residual(model)
            _check_within_groups(model)
        elif not scale.prior.proper and index not in (model.errors.scales if model.errors else ()):
            _check_spread(model, index)
    check_errors(model)


def _powers(scale: Hyperparameter) -> Floats:
    """The prior's power near zero and near infinity."""
    assert isinstance(scale.prior, Spread)
    values = scale.prior.log_density(np.array([-100.0, -99.0, 99.0, 100.0]))
    return values[1::2] - values[::2] + scale.tilt


def _count(model: Model) -> float:
    if model.rows is not None:
        return float(model.rows.frequency.sum())
    assert model.triangle is not None
    return model.triangle.count


def _mend(model: Model, prior: str) -> str:
    """The argument that puts a prior on the family's own scale."""
    if model.family.has_sigma:
        return f"sigma={prior}"
    return f"priors={{{model.hyperparameters[0].name!r}: {prior}}}"


def _typical(model: Model) -> float:
    """A spread in the linear predictor's units, to suggest in a prior."""
    target = factor_of(model, np.arange(int(model.intercept)))[:, -1]
    whole, centred = np.linalg.norm(target), np.linalg.norm(target[int(model.intercept) :])
    length = centred if centred > 1e-13 * whole else whole
    return float(length / np.sqrt(_count(model) or 1)) or 1.0


def _check_enough_rows(model: Model) -> None:
    # As sigma grows, each row and each per_sigma prior gives 1/sigma, and each direction that no
    # proper prior of fixed scale holds gives sigma.
    scale, count = model.hyperparameters[0], _count(model)
    spare = count - _powers(scale)[1]
    if spare > len(model.names) + _MARGIN:
        return
    spare += sum(site.belief.per_sigma for site in model.sites)
    spare += sum(len(block.columns) for block in model.blocks if block.per_sigma)
    sites = [s for s in model.sites if s.belief.shape.proper and not s.belief.per_sigma]
    blocks = [block for block in model.blocks if not block.per_sigma]
    if spare <= Freedom.under(model, sites, blocks).dimensions + _MARGIN:
        raise NoPosteriorError(
            f"No posterior exists: {count:g} row{'s are' if count != 1 else ' is'} too few for "
            f"{len(model.names)} coefficient{'s' * (len(model.names) != 1)} and {scale.name} under "
            f"these priors. Add rows, drop terms, or give {scale.name} a proper prior such as "
            f"{_mend(model, f'HalfNormal({_typical(model):.2g})')}."
        )


def _check_censored(model: Model) -> None:
    """The same two ends, where only a row with two ends gives 1/sigma as sigma grows."""
    assert model.rows is not None
    rows, (small, large), count = model.rows, _powers(model.hyperparameters[0]), two_ended(model)
    if count - large <= Freedom.of(model).dimensions + _MARGIN:
        prior = f"HalfNormal({_typical(model):.2g})"
        raise NoPosteriorError(
            f"No posterior exists: only {count:g} rows are exact or have two ends, too few to "
            f"keep sigma from infinity. Give it a proper prior, such as {_mend(model, prior)}."
        )
    if small > _STEEP:
        return
    free = np.setdiff1d(range(len(model.names)), [at for b in model.blocks for at in b.columns])
    low, high = model.family.response_columns(rows.response).T[:2] - rows.offset
    rank = rank_of_fit_within(rows.matrix[:, free], low, high)
    if rank is not None and small + rank - exact_rows(rows) <= _MARGIN:
        prior = f"InverseGamma(2, {(_typical(model) / 3) ** 2:.2g})"
        raise NoPosteriorError(
            "No posterior exists: the model can put every row within its ends with no error, so "
            "nothing keeps sigma from zero. Give it as a number, or a prior that rules out zero, "
            f"such as {_mend(model, prior)}."
        )


def _tail_power(shape: Shape) -> float:
    """The k for which the density of log |z| falls as |z|^-k."""
    values = shape.log_density(np.exp([99.0, 100.0]))
    return float(values[0] - values[1] - 1)


def _block_power(model: Model, block: Block) -> float:
    """The power of sigma that it costs to keep a per_sigma block away from its mean."""
    own = np.inf if block.shape.normal else 1.0  # the heaviest tails in use, a horseshoe's
    scale = None if block.scale is None else model.hyperparameters[block.scale]
    return min(own, -_powers(scale)[1]) if scale and scale.learned and not scale.rule else own


def _check_residual(model: Model) -> None:
    # As sigma falls, an exact fit gives 1/sigma for each row beyond its rank. A per_sigma prior
    # either is one more row of that fit, or lets go at the price that its tail sets.
    width, count, power = len(model.names), _count(model), _powers(model.hyperparameters[0])[0]
    if power > _STEEP:
        return
    for some in chain(samples_of(model), [model]):
        factor = factor_of(some, np.arange(width))
        if len(factor) > width and abs(factor[width, width]) > 1e-6 * np.linalg.norm(factor[:, -1]):
            return
    sites = [(s, _tail_power(s.belief.shape)) for s in model.sites if s.belief.per_sigma]
    blocks = [(block, _block_power(model, block)) for block in model.blocks if block.per_sigma]
    for least in (-np.inf, _STEEP) if sites or blocks else (_STEEP,):
        price = sum(cost for _, cost in (*sites, *blocks) if cost <= least)
        if price > _MARGIN and count <= width:
            continue
        kept_sites = [site for site, cost in sites if cost > least]
        kept_blocks = [block for block, cost in blocks if cost > least]
        if found := _exact_fit(model, factor, kept_sites, kept_blocks):
            coefficients, rank = found
            if power + price + rank - count <= _MARGIN:
                raise NoPosteriorError(_exact_fit_message(model, coefficients, rank >= count))


def _exact_fit(
    model: Model, factor: Floats, sites: Sequence[Site], blocks: Sequence[Block]
) -> tuple[Floats, int] | None:
    """Coefficients that meet all rows and these priors' centres; the rank less the priors' rows."""
    coefficients, free = np.zeros(len(model.names)), np.ones(len(model.names), bool)
    for block in blocks:
        coefficients[block.columns], free[block.columns] = block.mean, False
    span = Span(factor[:, :-1][:, free], has_intercept(model, np.flatnonzero(free)))
    solution = span.solve(factor[:, -1] - factor[:, :-1] @ coefficients)
    if solution is None:
        return None
    coefficients[free], rank = solution, span.rank
    if sites:
        weights, null = np.array([site.weights for site in sites]), span.null()
        centres = np.array([site.loc for site in sites])
        shift, _, more, _ = np.linalg.lstsq(
            weights[:, free] @ null, centres - weights @ coefficients
        )
        coefficients[free] += null @ shift
        size = np.abs(weights) @ np.abs(coefficients)
        if np.any(np.abs(weights @ coefficients - centres) > 1e-10 * size):
            return None
        rank += int(more)
    outside = any(not b.low <= coefficients[b.column] <= b.high for b in model.bounds)
    return None if outside and span.rank == free.sum() else (coefficients, rank - len(sites))


def _exact_fit_message(model: Model, coefficients: Floats, saturated: bool) -> str:
    name, typical = model.hyperparameters[0].name, _typical(model)
    if saturated:
        return (
            f"No posterior exists: {len(model.names):,} coefficients can fit {_count(model):g} "
            f"rows exactly, so nothing keeps {name} from zero. Give it a proper prior, such as "
            f"{_mend(model, f'HalfNormal({typical:.2g})')}, or use a shrinkage prior such as "
            "priors=Ridge()."
        )
    pairs = list(zip(model.names, coefficients + 0.0, strict=True))
    shown = ", ".join(f"{key} = {value:.8g}" for key, value in pairs[:30])
    constant = model.intercept and not coefficients[1:].any()
    return (
        f"No posterior exists: {'the response is constant, so ' * constant}the model fits every "
        f"row exactly, and nothing keeps {name} from zero. The exact fit is {shown}"
        f"{', ...' * (len(pairs) > 30)}. Check that the response was not computed from the "
        f"predictors. To fit it anyway, give {name} as a number, or a prior that rules out zero, "
        f"such as {_mend(model, f'InverseGamma(2, {(typical / 100) ** 2:.2g})')}."
    )


def _check_within_groups(model: Model) -> None:
    rows, scale = model.rows, model.hyperparameters[0]
    if rows is None or not model.groups:
        return
    target = model.family.start(rows.response, rows.size) - rows.offset
    for terms in _same_levels(rows.groups):
        group, level = model.groups[terms[0]], rows.groups[terms[0]].level
        columns = np.array([*(rows.groups[term].value for term in terms), target])
        lengths = np.linalg.diagonal(level_bases(level, columns, len(group.levels), _EXACT)[1])
        exact, surplus = not lengths[:, -1].any(), _count(model) - np.count_nonzero(lengths)
        if exact and _powers(scale)[0] - surplus <= _MARGIN:
            cause = "the response never varies within a level" if surplus else "each has one row"
            if len(terms) > 1:
                cause = f"each level has {len(terms)} effects, which is all that its rows can tell"
            raise NoPosteriorError(
                f"No posterior exists: the effects of {group.name!r} fit every row exactly, "
                f"because {cause}, so nothing keeps {scale.name} from zero. Drop that term, give "
                f"{scale.name} as a number, or use a prior such as "
                f"{_mend(model, f'InverseGamma(2, {_typical(model) ** 2:.2g})')}."
            )


def _same_levels(members: Sequence[GroupRows]) -> list[list[int]]:
    """The terms' numbers, by their division of the rows."""
    found: dict[bytes, list[int]] = {}
    for term, each in enumerate(members):
        found.setdefault(each.level.tobytes(), []).append(term)
    return list(found.values())


def _check_spread(model: Model, index: int) -> None:
    # The likelihood levels off as a spread falls. As it grows, each effect that the data pin down
    # gives 1/spread.
    scale = model.hyperparameters[index]
    near_zero, near_infinity = _powers(scale)
    if near_zero <= _MARGIN and not scale.floor:
        cause = "has infinite mass near zero, which no data can rule out"
    elif _informed_effects(model, index) <= near_infinity + _MARGIN:
        cause = "has infinite mass at large values, and too few effects inform it"
    else:
        return
    prior = f"HalfNormal({_typical(model) if index and scale.report_power == 1 else 1:.2g})"
    cure = prior if index else _mend(model, prior)
    raise NoPosteriorError(
        f"No posterior exists: the prior on {scale.name} {cause}. "
        f"Give it a proper prior, such as {cure}."
    )


def _informed_effects(model: Model, index: int) -> float:
    """How many of a scale's effects remain once coefficients with flat priors have had theirs."""
    flat, rows = Freedom.of(model), model.rows
    if index == 0:
        assert rows is not None
        limiting = ~np.isnan(model.family.scale_sides(rows.response, rows.size).open)
        return min(_count(model) - flat.dimensions, 2 * float(rows.frequency @ limiting))
    total = sum(len(block.columns) for block in model.blocks if block.scale == index)
    for number, group in enumerate(model.groups):
        if group.scale == index and rows is not None:
            level, value = rows.groups[number].level, rows.groups[number].value
            squares = np.bincount(level, value * value)
            side = model.family.open_side(rows.response, rows.size) * value
            below, above = (np.bincount(level, value**2 * held) for held in (side >= 0, side <= 0))
            total += int(np.count_nonzero(below * above))  # a separated level has no limit
            for column in rows.matrix[:, flat.columns].T:
                explained = (
                    np.bincount(level, value * column)[squares > 0] ** 2 / squares[squares > 0]
                )
                total -= int(explained.sum() > (1 - 1e-12) * (column @ column))
    return min(total, _count(model) - flat.dimensions)
