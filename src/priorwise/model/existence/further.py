"""A model with several predictors, as one model for each, and what its scale's formula needs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.errors import NoPosteriorError
from priorwise.families.levels import Levelled
from priorwise.families.partial import PartialCox
from priorwise.model.defaults import AT_MEANS
from priorwise.model.existence.cells import cells, exact_surplus
from priorwise.model.existence.censored import Sided
from priorwise.model.existence.directions import Freedom
from priorwise.model.existence.partial import as_differences
from priorwise.model.existence.scales import check_scales
from priorwise.model.existence.span import listed
from priorwise.model.model import Hyperparameter, Model
from priorwise.model.predictors import on_link_scale, predictor_of_terms
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors.spreads import Jeffreys


def each_predictor(model: Model, rising: bool = False) -> list[Model]:
    """Models of one predictor that have the same open directions. The main one is first.

    With `rising`, only directions in which the likelihood never falls are open. A belief that spans
    several predictors is counted for the first of them.
    """
    if model.single:
        return [as_differences(model) if isinstance(model.family, PartialCox) else model]
    main, *further = (_alone(model, number, rising) for number in range(len(model.predictors)))
    if (own := model.hyperparameters[0]).weights is not None:
        own = Hyperparameter(own.name, 1.0)  # `check_scale_formula` sees to it
    return [replace(main, hyperparameters=(own, *main.hyperparameters[1:])), *further]


def _alone(model: Model, number: int, rising: bool) -> Model:
    """With the rows that set a limit on it, and every other predictor's scales known."""
    assert model.rows is not None
    rows = replace((model.rows, *model.rows.further)[number], further=())
    sides = model.family.sides(number, rows.response, rows.size)
    side = sides.rising if rising else sides.open
    sided = number or isinstance(model.family, Levelled)
    rows = replace(rows, response=side) if sided else rows
    rows = rows.take(np.flatnonzero(~np.isnan(side))) if np.isnan(side).any() else rows
    predictor, owner = model.predictors[number], model.predictor_of
    columns, place = predictor.columns, np.cumsum(owner == number) - 1
    blocks = [block for block in model.blocks if owner[block.columns[0]] == number]
    terms = zip(model.groups, predictor_of_terms(model.rows), strict=True)
    groups = [group for group, of in terms if of == number]
    owned = {*(block.scale for block in blocks), *(at for g in groups for at in g.scales)}
    return Model(
        names=tuple(model.names[at] for at in columns),
        intercept=predictor.intercept,
        family=Sided() if sided else model.family.main,
        rows=rows,
        triangle=None,
        hyperparameters=tuple(
            scale if at in owned else Hyperparameter(scale.name, 1.0)
            for at, scale in enumerate(model.hyperparameters)
        ),
        sites=tuple(
            replace(site, weights=site.weights[columns])
            for site in model.sites
            if owner[site.weights != 0].min() == number
        ),
        blocks=tuple(replace(block, columns=place[block.columns]) for block in blocks),
        groups=tuple(groups),
        bounds=tuple(
            replace(bound, column=int(place[bound.column]))
            for bound in model.bounds
            if owner[bound.column] == number
        ),
    )


def _moving(model: Model, change: Floats) -> Integers | None:
    """The coefficients that change the rows' predictor so, if no proper prior is in their way."""
    assert model.rows is not None
    if not len(model.names) or not len((freedom := Freedom.of(model)).columns):
        return None
    held = np.pad(freedom.held, [(0, 0), (0, 1)])
    table = np.vstack([np.column_stack([model.rows.matrix[:, freedom.columns], change]), held])
    lengths = np.fmax(np.linalg.norm(table, axis=0), 1e-300)
    found = np.linalg.lstsq(table[:, :-1] / lengths[:-1], table[:, -1])[0]
    if np.linalg.norm(table[:, :-1] @ (found / lengths[:-1]) - table[:, -1]) > 1e-8 * lengths[-1]:
        return None
    return freedom.columns[np.abs(found) > 1e-8 * np.abs(found).max()]


def _check_level(main: Model, scale: Model) -> None:
    """A flat prior on the level of a log scale is Jeffreys's on it, and fails where that does."""
    own, *others = main.hyperparameters
    known = (Hyperparameter(each.name, 1.0) if each.learned else each for each in others)
    try:
        check_scales(replace(main, hyperparameters=(replace(own, prior=Jeffreys()), *known)))
    except NoPosteriorError as error:
        cause = str(error).partition(". ")[0]
        raise NoPosteriorError(
            f"{cause}. Check the response, add rows or drop terms. Or give the level of log "
            f"{own.name} a proper prior, as in priors={{{scale.names[0]!r}: Normal(loc, 1)}}."
        ) from None


def check_scale_formula(main: Model, scale: Model) -> None:
    """Refuse a flat prior on the scale of rows that the main formula can fit exactly."""
    assert main.rows is not None
    assert scale.rows is not None
    if not len(scale.names):
        return
    level = _moving(scale, np.ones(len(scale.rows.size))) is not None
    name, linked = main.family.scale_name, on_link_scale(main.rows, main.family)
    if (exact_surplus(linked) or 0) > 0:
        raise NoPosteriorError(
            f"The model fits every row exactly, which leaves no errors for a formula for {name} to "
            "describe. Check that the response was not computed from the predictors, or remove "
            "that formula."
        )
    if level:
        _check_level(main, scale)
    # The default on the level involves every slope, but is no cause for any one's estimate.
    sites = tuple(s for s in scale.sites if not (s.default and s.key.endswith(AT_MEANS)))
    level, scale = level or len(sites) < len(scale.sites), replace(scale, sites=sites)
    assert scale.rows is not None
    if Freedom.of(scale).dimensions <= level:
        return
    rows = replace(scale.rows, groups=())
    for part in cells([[at] for at in range(len(scale.names))], rows):
        if exact_surplus(linked.take(part)) is None:
            continue
        columns = _moving(scale, np.bincount(part, minlength=len(rows.size)).astype(float))
        if columns is not None:
            names = [scale.names[at] for at in columns[int(len(columns) > 1 and scale.intercept) :]]
            which = "the one row" if len(part) == 1 else f"the {len(part):,} rows"
            raise NoPosteriorError(
                f"No posterior exists: the model can fit {which} picked out by {listed(names)} "
                f"exactly, so nothing keeps {name} from zero there. Leave the prior on that to the "
                f"default, or give a proper one, such as priors={{{names[0]!r}: Normal(0, 1)}}."
            )
