"""A model with several predictors, as one model for each, and what its sigma formula needs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.errors import NoPosteriorError
from priorwise.families.location import Gaussian
from priorwise.model.existence.cells import cells, exact_surplus
from priorwise.model.existence.directions import Freedom
from priorwise.model.existence.scales import check_scales
from priorwise.model.existence.span import listed
from priorwise.model.model import Hyperparameter, Model
from priorwise.model.predictors import predictor_of_terms
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors.spreads import Jeffreys


def each_predictor(model: Model) -> list[Model]:
    """Models of one predictor that have the same open directions. The main one is first.

    A belief that spans several predictors is counted for the first of them.
    """
    if model.single:
        return [model]
    further = [_alone(model, number) for number in range(1, len(model.predictors))]
    main = replace(_alone(model, 0), family=model.family.main)
    if (own := model.hyperparameters[0]).weights is not None:
        own = Hyperparameter(own.name, 1.0)  # `check_sigma_formula` sees to it
    return [replace(main, hyperparameters=(own, *main.hyperparameters[1:])), *further]


def _alone(model: Model, number: int) -> Model:
    """With normal errors of a known sigma, and every other predictor's scales known too."""
    assert model.rows is not None
    predictor, owner = model.predictors[number], model.predictor_of
    columns, place = predictor.columns, np.cumsum(owner == number) - 1
    blocks = [block for block in model.blocks if owner[block.columns[0]] == number]
    terms = zip(model.groups, predictor_of_terms(model.rows), strict=True)
    groups = [group for group, of in terms if of == number]
    owned = {*(block.scale for block in blocks), *(group.scale for group in groups)}
    return Model(
        names=tuple(model.names[at] for at in columns),
        intercept=predictor.intercept,
        family=Gaussian(),
        rows=replace((model.rows, *model.rows.further)[number], further=()),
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


def _freedom(model: Model) -> Freedom:
    return Freedom.under(model, (s for s in model.sites if s.belief.shape.proper), model.blocks)


def _moving(model: Model, change: Floats) -> Integers | None:
    """The coefficients that change the rows' predictor so, if no proper prior is in their way."""
    assert model.rows is not None
    if not len(model.names) or not len((freedom := _freedom(model)).columns):
        return None
    held = np.pad(freedom.held, [(0, 0), (0, 1)])
    table = np.vstack([np.column_stack([model.rows.matrix[:, freedom.columns], change]), held])
    lengths = np.fmax(np.linalg.norm(table, axis=0), 1e-300)
    found = np.linalg.lstsq(table[:, :-1] / lengths[:-1], table[:, -1])[0]
    if np.linalg.norm(table[:, :-1] @ (found / lengths[:-1]) - table[:, -1]) > 1e-8 * lengths[-1]:
        return None
    return freedom.columns[np.abs(found) > 1e-8 * np.abs(found).max()]


def _check_level(main: Model, sigma: Model) -> None:
    """A flat prior on the level of log sigma is Jeffreys's on sigma, and fails where that does."""
    others = main.hyperparameters[1:]
    try:
        check_scales(replace(main, hyperparameters=(Hyperparameter("sigma", Jeffreys()), *others)))
    except NoPosteriorError as error:
        if "sigma=" not in str(error):  # a spread is at fault, and the cure stands
            raise
        cause = str(error).partition(". ")[0]
        raise NoPosteriorError(
            f"{cause}. Check the response, add rows or drop terms. Or give the level of log sigma "
            f"a proper prior, as in priors={{{sigma.names[0]!r}: Normal(loc, 1)}}."
        ) from None


def check_sigma_formula(main: Model, sigma: Model) -> None:
    """Refuse a flat prior on the sigma of rows that the main formula can fit exactly."""
    assert main.rows is not None
    assert sigma.rows is not None
    if not len(sigma.names):
        return
    level = _moving(sigma, np.ones(len(sigma.rows.size))) is not None
    if (exact_surplus(main.rows) or 0) > 0:
        raise NoPosteriorError(
            "The model fits every row exactly, which leaves no errors for a formula for sigma to "
            "describe. Check that the response was not computed from the predictors, or remove "
            "that formula."
        )
    if level:
        _check_level(main, sigma)
    if _freedom(sigma).dimensions <= level:
        return
    rows = replace(sigma.rows, groups=())
    for part in cells([[at] for at in range(len(sigma.names))], rows):
        if exact_surplus(main.rows.take(part)) is None:
            continue
        columns = _moving(sigma, np.bincount(part, minlength=len(rows.size)).astype(float))
        if columns is not None:
            names = [sigma.names[at] for at in columns[int(len(columns) > 1 and sigma.intercept) :]]
            which = "the one row" if len(part) == 1 else f"the {len(part):,} rows"
            raise NoPosteriorError(
                f"No posterior exists: the model can fit {which} picked out by {listed(names)} "
                "exactly, so nothing keeps sigma from zero there. Leave the prior on that to the "
                f"default, or give a proper one, such as priors={{{names[0]!r}: Normal(0, 1)}}."
            )
