"""Whether the data and the priors together integrate to a posterior."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from priorwise.errors import NoPosteriorError
from priorwise.families.hazards import ShapedHazards
from priorwise.families.levels import Levelled
from priorwise.families.roles import Role
from priorwise.model.defaults import AT_MEANS, is_joint_default
from priorwise.model.existence.censored import check_late_entry, check_shape
from priorwise.model.existence.directions import (
    Freedom,
    collinear_columns,
    open_directions,
    separation,
)
from priorwise.model.existence.further import check_scale_formula, each_predictor
from priorwise.model.existence.levels import (
    among_present,
    as_binary,
    check_levels,
    some_rows,
    unseen_levels,
    with_flat_level,
)
from priorwise.model.existence.scales import check_scales
from priorwise.model.existence.separated import separated_rows
from priorwise.model.existence.span import factor_of, listed
from priorwise.model.model import Model
from priorwise.model.streamed import on_sample
from priorwise.numerics.arrays import Floats, Integers

__all__ = ["check_existence", "has_posterior", "is_unlimited", "prior_driven"]


def check_existence(model: Model) -> None:
    """Raise NoPosteriorError, with a prior that mends it, unless the posterior exists."""
    model = on_sample(model)
    if isinstance(model.family, Levelled):
        _check_categories(model)
        return
    family, parts = model.family, each_predictor(model)
    roles = [family.role(number) for number in range(len(parts))]
    rising = each_predictor(model, True) if any(role.plateau for role in roles) else parts
    for part, own, role in zip(parts, rising, roles, strict=True):
        if part.names:
            _check_coefficients(own, role)
        if part.names and role.plateau:
            _check_plateau(part, role)
    if isinstance(family, ShapedHazards):
        check_shape(model)
    if family.has_sigma and model.rows is not None and model.rows.censored:
        check_late_entry(parts[0])
    if family.scale_name in family.further and family.main.sharpens:
        check_scale_formula(parts[0], parts[1 + family.further.index(family.scale_name)])
    for part in parts:
        check_scales(part)


def _check_categories(model: Model) -> None:
    check_levels(model)
    if any(len(set(freedom.columns) - set(owned)) for freedom, owned, _ in _freedoms(model)):
        try:
            _check_coefficients(as_binary(model, some_rows(model)), model.family.role(0))
        except NoPosteriorError:
            _check_coefficients(as_binary(model), model.family.role(0))
    for part in each_predictor(model):
        check_scales(with_flat_level(model, part))


def _check_coefficients(model: Model, role: Role) -> None:
    for freedom, owned, proviso in _freedoms(model):
        if not proviso and len(columns := collinear_columns(model, freedom)):
            raise NoPosteriorError(
                f"No posterior exists: {_collinearity(model, role, columns)}. "
                f"{_improper(model, columns)}Drop "
                f"{'one of the columns' if len(columns) > 1 else 'it'}, or give a proper prior, "
                f"such as {_suggestion(model, columns)}."
            )
        if role.informing and len(
            columns := np.setdiff1d(collinear_columns(model, freedom), owned)
        ):
            raise _unlimited(model, columns, proviso, _collinearity(model, role, columns))
        moving, places = separation(model, freedom)
        if len(columns := np.setdiff1d(moving, owned)):
            raise _unlimited(model, columns, proviso, _separation(model, role, columns, places))


def _check_plateau(model: Model, role: Role) -> None:
    """A likelihood need not rise for a flat prior to fail. It is enough that it levels off."""
    for freedom, owned, proviso in _freedoms(model):
        moving = np.flatnonzero(open_directions(model, freedom).any(axis=1))
        if len(columns := np.setdiff1d(moving, owned)):
            cause = f"{role.plateau}, so the data set no limit on {_names(model, columns)}"
            raise _unlimited(model, columns, proviso, cause)


def _freedoms(model: Model) -> Iterator[tuple[Freedom, list[int], str]]:
    """What the priors leave open; the columns in which that is no fault; and a proviso.

    A default prior on the level at the column means involves every slope. It may hold its own
    coefficient, but a slope that nothing else held would get an arbitrary estimate.
    """
    yield Freedom.of(model), [], ""
    proper = [site for site in model.sites if site.belief.shape.proper]
    levels = [site for site in proper if site.default and site.key.endswith(AT_MEANS)]
    if not levels:
        return
    others = [site for site in proper if site not in levels]
    owned = [model.names.index(site.key.removesuffix(AT_MEANS)) for site in levels]
    if not model.intercept:  # a factor's columns share the level
        joint = [site.weights for site in others if is_joint_default(site)]
        owned += np.flatnonzero(np.any(joint, axis=0)).tolist()
    freedom = Freedom.under(model, others, model.blocks)
    if not set(freedom.columns) <= set(owned):
        level = "cutpoints" if model.names[owned[0]].startswith("cut[") else "intercept"
        yield freedom, owned, f" but for the default prior on the {level}"


def _unlimited(model: Model, columns: Integers, proviso: str, cause: str) -> NoPosteriorError:
    return NoPosteriorError(
        f"No posterior exists{proviso}: {cause}. {_improper(model, columns)}"
        f"Give a proper prior, such as {_suggestion(model, columns)}."
    )


def is_unlimited(model: Model, weights: Floats) -> bool:
    """Whether the data and the proper priors leave weights @ β free to go to infinity."""
    model = on_sample(model)
    model = as_binary(model) if isinstance(model.family, Levelled) else model
    if not model.single:
        own = (weights[predictor.columns] for predictor in model.predictors)
        pairs = zip(each_predictor(model), own, strict=True)
        return any(is_unlimited(part, some) for part, some in pairs if some.any())
    (part,) = each_predictor(model)
    basis = open_directions(part, Freedom.of(part))
    return bool(np.any(np.abs(weights @ basis) > 1e-7 * (np.abs(weights) @ np.abs(basis))))


def has_posterior(model: Model) -> bool:
    """`check_existence`, as an answer."""
    try:
        check_existence(model)
    except NoPosteriorError:
        return False
    return True


def prior_driven(model: Model) -> tuple[str, ...]:
    """Sentences on what only the priors identify."""
    model = on_sample(model)
    if isinstance(model.family, Levelled):
        role, some = model.family.role(0), among_present(model, some_rows(model))
        driven = _prior_driven(some, role) and _prior_driven(among_present(model), role)
        return *unseen_levels(model), *driven
    parts = enumerate(each_predictor(model, rising=True))
    found = (_prior_driven(part, model.family.role(number)) for number, part in parts if part.names)
    return tuple(sentence for sentences in found for sentence in sentences)


def _prior_driven(model: Model, role: Role) -> tuple[str, ...]:
    width = len(model.names)
    short = model.triangle.factor if model.triangle else model.rows.matrix if model.rows else ()
    if len(short) < width and not (role.informing and not len(short)):
        return (
            f"There are more coefficients ({width:,}) than {f'rows {role.informing}'.strip()}, so "
            "the prior drives the estimates in the directions that the data do not reach.",
        )
    # A smooth's basis may overlap with other terms by design. Only its curve is read.
    smooths = [block for block in model.blocks if block.default]
    freedom, causes = Freedom.under(model, (), smooths), []
    if len(columns := collinear_columns(model, freedom)):
        causes.append(_collinearity(model, role, columns))
    if len((found := separation(model, freedom))[0]):
        causes.append(_separation(model, role, *found))
    advice = "The prior drives the estimate: check it with another scale."
    return tuple(f"{cause[0].upper()}{cause[1:]}. {advice}" for cause in causes)


def _names(model: Model, columns: Integers) -> str:
    return listed([model.names[column] for column in columns])


def _collinearity(model: Model, role: Role, columns: Integers) -> str:
    if role.informing and model.rows is not None and not len(model.rows.size):
        return f"there is no row {role.informing}, so nothing informs {_names(model, columns)}"
    return f"among the rows {role.informing}, " * bool(role.informing) + _overlap(model, columns)


def _overlap(model: Model, columns: Integers) -> str:
    names = _names(model, columns)
    if len(columns) == 1:
        return f"the column {names} is zero in every row, so the data say nothing about it"
    if len(columns) == 2 and model.intercept and columns[0] == 0:
        column = _names(model, columns[1:])
        return f"the column {column} is constant, so collinear with {model.names[0]!r}"
    count = len(factor_of(model, columns))
    reason = f" (there are too few rows: {count:,})" if count < len(columns) else ""
    return f"the columns {names} are collinear{reason}, so the data cannot tell their effects apart"


def _separation(model: Model, role: Role, columns: Integers, places: Integers) -> str:
    rows, names = f"rows {role.informing}".strip(), _names(model, columns)
    if model.intercept and not columns.any():
        return f"the {rows} {role.separated} (separation), so the data set no limit on {names}"
    among = f"among the {rows}, " * bool(role.informing)
    return (
        f"{among}{separated_rows(model, role, columns, places)} (separation), so the data set no "
        "limit on the size of the effect"
    )


def _improper(model: Model, columns: Integers) -> str:
    """A sentence for a user whose belief on these columns does not help."""
    for site in model.sites:
        if not site.belief.shape.proper and site.weights[columns].any():
            return f"{site.belief!r} is improper, so it cannot settle that. "
    return ""


def _suggestion(model: Model, columns: Integers) -> str:
    """Weak priors on these columns, in their units."""
    first = int(model.intercept)
    slopes = columns[columns >= first] if columns[-1] >= first else columns
    if len(slopes) > 4 and "~" not in model.names[slopes[0]]:
        return "priors=Ridge()"
    slopes = slopes[:4]
    factor = factor_of(model, np.union1d(np.arange(first), slopes))
    spread = np.linalg.norm(factor[first:], axis=0)
    spread = np.where(spread > 0, spread, np.linalg.norm(factor, axis=0))
    rows = len(model.rows.response) if model.rows else 1
    unit = spread[-1] if model.family.has_sigma else np.sqrt(rows or 1)
    own = spread[-1 - len(slopes) : -1]
    scales = 2.5 * np.divide(unit, own, out=np.ones(len(own)), where=own * unit > 0)
    pairs = zip(slopes, scales, strict=True)
    entries = (f"{model.names[column]!r}: Normal(0, {scale:.2g})" for column, scale in pairs)
    return f"priors={{{', '.join(entries)}}}"
