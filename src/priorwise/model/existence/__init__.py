"""Whether the data and the priors together integrate to a posterior."""

from __future__ import annotations

import numpy as np

from priorwise.errors import NoPosteriorError
from priorwise.model.defaults import AT_MEANS, is_joint_default
from priorwise.model.existence.directions import (
    Freedom,
    collinear_columns,
    open_directions,
    separating_columns,
)
from priorwise.model.existence.further import check_sigma_formula, each_predictor
from priorwise.model.existence.scales import check_scales
from priorwise.model.existence.span import factor_of, listed
from priorwise.model.model import Model, Site
from priorwise.numerics.arrays import Floats, Integers

__all__ = ["check_existence", "is_unlimited", "prior_driven"]


def check_existence(model: Model) -> None:
    """Raise NoPosteriorError, with a prior that mends it, unless the posterior exists."""
    parts = each_predictor(model)
    for part in parts:
        if part.names:
            _check_coefficients(part)
    if "sigma" in model.family.further:
        check_sigma_formula(*parts)
    for part in parts:
        check_scales(part)


def _check_coefficients(model: Model) -> None:
    proper = [site for site in model.sites if site.belief.shape.proper]
    freedom = Freedom.under(model, proper, model.blocks)
    if len(columns := collinear_columns(model, freedom)):
        raise NoPosteriorError(
            f"No posterior exists: {_collinearity(model, columns)}. {_improper(model, columns)}"
            f"Drop {'one of the columns' if len(columns) > 1 else 'it'}, or give a proper prior, "
            f"such as {_suggestion(model, columns)}."
        )
    _check_separation(model, proper, freedom)


def _check_separation(model: Model, proper: list[Site], freedom: Freedom) -> None:
    _refuse_separation(model, separating_columns(model, freedom))
    # A default prior on the level at the column means involves every slope. It may hold its own
    # coefficient, but a slope that nothing else held would get an arbitrary estimate.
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
        columns = np.setdiff1d(separating_columns(model, freedom), owned)
        _refuse_separation(model, columns, " but for the default prior on the intercept")


def _refuse_separation(model: Model, columns: Integers, proviso: str = "") -> None:
    if len(columns):
        raise NoPosteriorError(
            f"No posterior exists{proviso}: "
            f"{_separation(model, columns)}. {_improper(model, columns)}"
            f"Give a proper prior, such as {_suggestion(model, columns)}."
        )


def is_unlimited(model: Model, weights: Floats) -> bool:
    """Whether the data and the proper priors leave weights @ β free to go to infinity."""
    if not model.single:
        own = (weights[predictor.columns] for predictor in model.predictors)
        pairs = zip(each_predictor(model), own, strict=True)
        return any(is_unlimited(part, some) for part, some in pairs if some.any())
    proper = [site for site in model.sites if site.belief.shape.proper]
    basis = open_directions(model, Freedom.under(model, proper, model.blocks))
    return bool(np.any(np.abs(weights @ basis) > 1e-7 * (np.abs(weights) @ np.abs(basis))))


def prior_driven(model: Model) -> tuple[str, ...]:
    """Sentences on what only the priors identify."""
    if not model.single:
        parts = (part for part in each_predictor(model) if part.names)
        return tuple(sentence for part in parts for sentence in prior_driven(part))
    width = len(model.names)
    short = model.triangle.factor if model.triangle else model.rows.matrix if model.rows else ()
    if len(short) < width:
        return (
            f"There are more coefficients ({width:,}) than rows, so the prior drives the estimates "
            "in the directions that the data do not reach.",
        )
    # A smooth's basis may overlap with other terms by design. Only its curve is read.
    smooths = [block for block in model.blocks if block.default]
    freedom, sentences = Freedom.under(model, (), smooths), []
    for find, describe in ((collinear_columns, _collinearity), (separating_columns, _separation)):
        if len(columns := find(model, freedom)):
            cause = describe(model, columns)
            sentences.append(
                f"{cause[0].upper()}{cause[1:]}. The prior drives the estimate: check it with "
                "another scale."
            )
    return tuple(sentences)


def _names(model: Model, columns: Integers) -> str:
    return listed([model.names[column] for column in columns])


def _collinearity(model: Model, columns: Integers) -> str:
    names = _names(model, columns)
    if len(columns) == 1:
        return f"the column {names} is zero in every row, so the data say nothing about it"
    if len(columns) == 2 and model.intercept and columns[0] == 0:
        column = _names(model, columns[1:])
        return f"the column {column} is constant, so collinear with {model.names[0]!r}"
    count = len(factor_of(model, columns))
    reason = f" (there are too few rows: {count:,})" if count < len(columns) else ""
    return f"the columns {names} are collinear{reason}, so the data cannot tell their effects apart"


def _separation(model: Model, columns: Integers) -> str:
    outcome = "all have the same outcome" if model.family.binary else "all have a count of zero"
    if model.intercept and not columns.any():
        return f"the rows {outcome} (separation), so the data set no limit on 'Intercept'"
    return (
        f"rows picked out by {_names(model, columns)} {outcome} (separation), so the data set no "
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
    if len(slopes) > 4:
        return "priors=Ridge()"
    factor = factor_of(model, np.union1d(np.arange(first), slopes))
    spread = np.linalg.norm(factor[first:], axis=0)
    spread = np.where(spread > 0, spread, np.linalg.norm(factor, axis=0))
    rows = len(model.rows.response) if model.rows else 1
    unit = spread[-1] if model.family.has_sigma else np.sqrt(rows)
    own = spread[-1 - len(slopes) : -1]
    scales = 2.5 * np.divide(unit, own, out=np.ones(len(own)), where=own * unit > 0)
    pairs = zip(slopes, scales, strict=True)
    entries = (f"{model.names[column]!r}: Normal(0, {scale:.2g})" for column, scale in pairs)
    return f"priors={{{', '.join(entries)}}}"
