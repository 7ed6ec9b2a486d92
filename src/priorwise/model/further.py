"""Formulas after a semicolon: which of them a family takes, and what one for its scale brings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from priorwise.data.design.design import Design
from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.families.ties import Ties
from priorwise.model.assign import Reader, as_share, as_spread
from priorwise.model.describe import brief
from priorwise.model.existence.cells import cells, exact_surplus
from priorwise.model.layout import Layout
from priorwise.model.model import Block, Hyperparameter, Model
from priorwise.model.predictors import on_link_scale
from priorwise.model.response import with_levels
from priorwise.numerics.arrays import Integers
from priorwise.priors.base import Spread
from priorwise.priors.shapes import LogShape

_SMALL_CELL = 50  # rows. Such cells may be many, so they are examined only if responses repeat
_COMPARED = 100  # rows, on which a constant formula must give the family's own likelihood


def family_parameters(family: Family, design: Design) -> dict[str, Reader]:
    """Those that take a prior or a number under their own names. Sigma has an option instead."""
    own = [] if family.has_sigma or family.scale_name in design.further else [family.scale_name]
    shares = own if family.transform == "logit" else []
    names = filter(None, (*own, *family.parameters))
    return {name: as_share if name in shares else as_spread for name in names}


def with_parameters(family: Family, given: Mapping[str, Any]) -> Family:
    """The family with what `priors` gave to its parameters other than the scale."""
    for name in given.keys() & {family.scale_name, *family.parameters}:
        if family.stated(name) not in (None, given[name]):
            raise PriorwiseError(f"{name} is set both in the family and in priors. Keep one.")
        if name in family.parameters:
            family = family.with_option(name, given[name])
    return family


def family_for(prepared: Prepared, family: Family) -> Family:
    """The family that has a predictor for each of the formulas."""
    design, rows, scale = prepared.design, prepared.rows, family.scale_name
    if design.levels:
        return with_levels(design, family)
    names = tuple(design.further)
    whole = family.with_formulas(names)
    if names != whole.further:
        raise PriorwiseError(_refusal(names, whole))
    for name in set(names).intersection(family.parameters):
        own = design.further[name]
        if own.names != ("Intercept",) or own.groups or own.recipe.formula.offsets:
            raise PriorwiseError(f"{name} is the same in every row. Remove its formula.")
    if scale not in names or scale in family.further:
        return whole
    assert rows is not None
    assert scale is not None
    if family.stated(scale) is not None:
        raise PriorwiseError(
            f"The family was given a {scale}, which has no meaning beside a formula for it. Give "
            f"priors to that formula's coefficients, such as '{scale}~Intercept', on the log scale."
        )
    _check_same_law(family.with_formulas(set(names) - {scale}), whole, rows)
    return whole.with_floor(_floor(design, rows, whole)) if family.main.sharpens else whole


def _refusal(names: tuple[str, ...], family: Family) -> str:
    for name in names:
        if name in family.parameters and name not in family.further:
            return (
                f"{name} takes no formula. To learn it, give it a prior, as in "
                f"priors={{{name!r}: Gamma(2, 0.1)}}."
            )
        if name not in family.further:
            possible = family.with_formulas([family.scale_name or ""]).further
            listed = " and ".join(f"`{own}`" for own in possible if own not in family.parameters)
            cure = f"Only {listed} can have one" if listed else "Remove that formula"
            if name == "zero":
                cure += ", or put zero_inflated_ or hurdle_ before the family's name"
            return f"The {family.name} family has no `{name}` that a formula could be for. {cure}."
    wanted = "".join(f"; {name} ~ 1" for name in family.further)
    return f"The {family.name} family needs these formulas, in this order: `y ~ x{wanted}`."


def _check_same_law(plain: Family, whole: Family, rows: Rows) -> None:
    """The formula's kernel rests on what a family says of its normaliser, so that is tried."""
    step, logs = -(-len(rows.size) // _COMPARED), np.array([-1.0, 0.5])
    given = rows.response[::step], rows.size[::step]
    eta = np.array([np.atleast_2d(plain.start(*given)) + 0.5] * 2)
    place = 1 + whole.further.index(str(plain.scale_name))
    found = whole.log_likelihood(np.insert(eta, place, logs[:, None], axis=1), *given, np.ones(2))
    if not np.allclose(found, plain.log_likelihood(eta, *given, np.exp(logs)), 1e-5, 1e-5):
        raise PriorwiseError(
            f"The {plain.name} family's {plain.scale_name} cannot have a formula, since its class "
            "does not say how the likelihood depends on it: see `normaliser_kernel` and `by_size`."
        )


def geometric_mean(layout: Layout, rows: Rows, name: str) -> Hyperparameter:
    """A scale's geometric mean over the rows, with group effects at zero."""
    number = [predictor.name for predictor in layout.predictors].index(name)
    own, share = rows.further[number - 1], rows.frequency / rows.frequency.sum()
    weights = np.zeros(len(layout.names))
    weights[layout.predictors[number].columns] = share @ own.matrix
    if np.abs(own.offset).max() > 300:
        raise PriorwiseError(
            f"The offset of `{name}` reaches {own.offset[np.abs(own.offset).argmax()]:.3g}, but it "
            f"is on the scale of log {name}. For a known standard error, write offset(log(se))."
        )
    return Hyperparameter(name, float(np.exp(share @ own.offset)), weights=weights)


def logarithm_blocks(family: Family, layout: Layout) -> Iterator[Block]:
    """The prior of each learned parameter that is sampled as the intercept of its logarithm."""
    for predictor in layout.predictors[1:]:
        if predictor.name in family.parameters:
            prior = family.stated(predictor.name)
            assert isinstance(prior, Spread)
            shape = LogShape.of(prior)
            root, mean = np.array([[1 / shape.width], [shape.mode]])
            label = brief(prior) + f" on {predictor.name}^2" * bool(prior.conjugate)
            yield Block(predictor.name, label, predictor.columns, root, mean, shape, False)


def without_floors(model: Model) -> Model:
    """The model without the limits under its scale that its response led to."""
    own, *others = model.hyperparameters
    scales = replace(own, floor=0.0), *others
    return replace(model, family=model.family.with_floor(0.0), hyperparameters=scales)


def _floor(design: Design, rows: Rows, family: Family) -> float:
    """A limit under every row's scale, if tied rows could otherwise draw their own to zero."""
    rows = on_link_scale(rows, family)
    rows = rows if rows.frequency.all() else rows.take(np.flatnonzero(rows.frequency))
    main, name = replace(rows, further=()), str(family.scale_name)
    if floor := family.scale_floor(main):
        return floor
    own = rows.further[family.further.index(name)]
    tied = (main.take(part) for part in _possible_ties(design.further[name], own))
    if any((exact_surplus(part) or 0) > 0 or _mostly_tied(part, family) for part in tied):
        return Ties.find(main).floor
    return 0.0


def _mostly_tied(rows: Rows, family: Family) -> bool:
    """Whether heavy tails could call all rows outliers but those on one plane."""
    count = rows.frequency.sum()
    suspect = count > _SMALL_CELL or len(np.unique(rows.response)) < count
    return bool(suspect and family.scale_floor(rows))


def _possible_ties(design: Design, rows: Rows) -> Iterator[Integers]:
    """The cells of the scale's formula that are large enough to hold a tie."""
    return (part for part in cells(design.terms.values(), rows) if rows.frequency[part].sum() > 1)
