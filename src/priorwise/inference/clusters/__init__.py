"""`cluster=`: a likelihood as wide as the cluster-robust covariance, as in Müller (2013)."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import linalg

from priorwise.data.sets import RowSets
from priorwise.errors import PriorwiseError
from priorwise.families.levels import Ordered
from priorwise.inference import thresholds
from priorwise.inference.clusters import corrections
from priorwise.inference.clusters.coordinates import Coordinates
from priorwise.inference.clusters.maximum import Maximum, maximum
from priorwise.inference.clusters.plateaus import on_plateaus
from priorwise.inference.clusters.sandwich import Sandwich, scale_law
from priorwise.model.approximation import Approximation, Clustering
from priorwise.model.model import Model
from priorwise.model.predictors import column_centres
from priorwise.numerics.arrays import Floats, Integers

FEWEST_CLUSTERS = 5
_LEANS = 0.1  # of a coefficient's variance under the model, in directions that keep that variance


def clustered(model: Model, sets: RowSets | None) -> Model:
    """The model that allows for these clusters, if there are any."""
    check_clusters(model, sets)
    return model if sets is None else with_clusters(model, sets.name, sets.member)


def check_clusters(model: Model, sets: RowSets | None) -> None:
    """Refuse what clusters cannot do."""
    if sets is None:
        return
    rows, name = model.rows, sets.name
    assert rows is not None
    if model.groups:
        raise PriorwiseError(
            f"cluster= cannot go with a group term, such as that of {model.groups[0].name}: each "
            "allows for the rows' dependence in its own way. Keep one. With cluster=, a factor "
            "can take the group term's place, as in C(g)."
        )
    if model.errors:
        raise PriorwiseError(
            "cluster= cannot go with ar() or unstructured(): each allows for the rows' dependence "
            "in its own way. Keep one."
        )
    if model.curves:
        raise PriorwiseError(
            f"cluster= cannot go with a curve that is learned, as {model.curves[0].chain.label} "
            "is: its normal approximation has no place for the curve's parameters. Allow for the "
            f"rows' dependence by ar(...) or (1 | {name}), or fix those parameters in `priors`."
        )
    if (count := int(np.count_nonzero(np.bincount(sets.member, rows.size)))) < FEWEST_CLUSTERS:
        raise PriorwiseError(
            f"`{name}` has {count} cluster{'s' * (count != 1)} in the rows used, and a cluster-"
            f"robust covariance needs at least {FEWEST_CLUSTERS}. Cluster by something finer, or "
            f"put C({name}) or (1 | {name}) in the formula in place of cluster=."
        )
    if len(model.names) > thresholds.MOST_CLUSTERED_COLUMNS:
        raise PriorwiseError(
            f"cluster= takes up to {thresholds.MOST_CLUSTERED_COLUMNS:,} coefficients, and this "
            f"model has {len(model.names):,}. Use fewer, or (1 | {name}) in place of cluster=."
        )
    if isinstance(model.family, Ordered) and len(np.unique(rows.response)) <= len(model.ancillary):
        raise PriorwiseError(
            "A level of the response has no rows, so its cutpoints meet, and cluster= has no "
            "normal approximation to them. Leave that level out of the response's levels."
        )
    if any(scale.rule == "cv" for scale in model.hyperparameters):
        raise PriorwiseError(
            "A penalty cannot be chosen by 'cv' beside cluster=, because a row is predicted too "
            "well by its own cluster. Use Ridge(), or Ridge('empirical_bayes')."
        )


def with_clusters(model: Model, name: str, member: Integers) -> Model:
    """The model with an approximation in place of its likelihood. `member` is by row."""
    model, member = replace(model, approximation=None), np.unique(member, return_inverse=True)[1]
    top = maximum(model)
    coordinates, own = Coordinates.at(model, top), model.hyperparameters[0]
    sigma = model.constrain(np.full(len(model.hyperparameters), top.log_scale))[0]
    if len(coordinates.root):
        law = _approximation(Sandwich(model, top, coordinates, member), name)
    else:
        law = _wholly_separated(model, top, Clustering(name, int(member.max()) + 1, 0, ()))
    return replace(model, approximation=replace(law, sigma=sigma if own.varies else own.prior))  # type: ignore[arg-type]


def _approximation(sandwich: Sandwich, name: str) -> Approximation:
    model, coordinates, leverages = sandwich.model, sandwich.coordinates, sandwich.leverages
    covariance, borrowed = _covariance(sandwich)
    spread = np.linalg.cholesky(covariance)
    whole = sandwich.model_root @ spread  # of the covariance in the coordinates
    centred = np.c_[coordinates.root, sandwich.estimate]
    equations = linalg.solve_triangular(whole, centred, lower=True)

    learned = model.hyperparameters[0].learned
    influence = linalg.solve_triangular(spread, sandwich.influence(1).T, lower=True).T
    on_scale = sandwich.scale_influence(1) / sandwich.scale_sd if learned else 0 * influence[:, 0]
    on_scale[leverages.totals @ leverages.alone > 0] = np.nan
    each = coordinates.loadings @ sandwich.model_root
    leans = np.sum(each @ borrowed * each, axis=1) > _LEANS * np.sum(each**2, axis=1)
    resting = tuple(np.array(model.names, object)[leans])
    unestimated = int(np.sum(np.linalg.eigvalsh(borrowed) > 1e-3))
    clustering = Clustering(name, len(influence), unestimated, resting, np.c_[influence, on_scale])
    scale = sandwich.scale_law() if learned else None
    law = Approximation(equations, sandwich.df, scale=scale, clustering=clustering)
    if (weak := on_plateaus(sandwich)) or coordinates.separated:
        return _with_rows(law, whole.T @ sandwich.curvature @ whole, weak)
    return law


def _covariance(sandwich: Sandwich) -> tuple[Floats, Floats]:
    """Standardised, with every correction; and the part of it that is the model's.

    An estimate gets at least CR2's interval on Satterthwaite's degrees of freedom, and under a link
    CR3's on the clusters'. Either allows for leverage, so their product would be too wide.
    That holds also if the priors fix their keys exactly. Each key that they fix adds a degree of
    freedom to the law's tails, which is made up for.
    """
    leverages, root, df = sandwich.leverages, sandwich.model_root, sandwich.df
    influence, loadings = sandwich.influence(_power(sandwich)), sandwich.coordinates.loadings @ root
    alone = sandwich.standardised(leverages.columns[leverages.alone] @ sandwich.bread)
    covariance, borrowed = corrections.completed(influence, sandwich.influence(0), alone)
    keys, reported = (weights @ loadings for weights in _quantities(sandwich.model, loadings))
    tails, frame = np.full(len(reported), df), corrections.nearest_orthogonal(keys)
    if fixed := round(np.sum(frame**2)):
        covariance = corrections.decorrelated(covariance, frame, df)
        given = reported - reported @ (frame.T @ frame)
        given = given[np.linalg.norm(given, axis=1) > 1e-6 * np.linalg.norm(reported, axis=1)]
        reported, tails = np.vstack([reported, given]), np.append(tails, [df + fixed] * len(given))
    own = leverages.degrees_of_freedom(linalg.solve_triangular(root.T, reported.T).T)
    wanted = _variances(reported, alone) + np.maximum(
        _variances(reported, sandwich.influence(0.5))
        * corrections.stretch(np.minimum(own, df), tails) ** 2,
        _variances(reported, influence) * corrections.stretch(df, tails) ** 2,
    )
    covariance = corrections.widened(covariance, reported, wanted)
    held = loadings[list(sandwich.model.logarithms.values())]  # like a scale: see `scale_sd`
    return corrections.widened(covariance, held, np.sum(held**2, axis=1)), borrowed


def _variances(quantities: Floats, influence: Floats) -> Floats:
    return np.sum(quantities @ (influence.T @ influence) * quantities, axis=1)


def _power(sandwich: Sandwich) -> float:
    """CR2's, which is unbiased in a linear model; or else that of Mancl and DeRouen (2001), CR3.

    Under a link the clusters' scores are skewed, and CR2 covers too little with few of them.
    """
    family = sandwich.model.family
    linear = family.location_scale or family.error_law is not None
    return 0.5 if linear or sandwich.coordinates.penalised else 1.0


def _quantities(model: Model, loadings: Floats) -> tuple[Floats, Floats]:
    """The combinations that have priors, other than vague defaults; and those that users will read.

    A default that is not vague beside its standard error, as on a baseline hazard, counts too.
    Levels are taken at the columns' means, so that no column's origin changes a width.
    """
    width, centres = len(model.names), column_centres(replace(model, bounds=()))
    keys = np.reshape([site.weights for site in model.sites if not site.default], (-1, width))
    keys = np.unique(keys, axis=0)
    smooths = [at for block in model.blocks if block.default for at in block.columns]
    reported = np.delete(centres.centre(np.eye(width)).T, smooths, axis=0)
    blocks = (block.equations(width)[:, :-1] for block in model.blocks)
    defaults = (
        site.weights
        for site in model.sites
        if site.default
        and not site.belief.per_sigma
        and site.belief.scale < thresholds.VAGUE_DEFAULT * np.linalg.norm(site.weights @ loadings)
    )
    return np.vstack([keys, *blocks, *defaults]), np.unique(np.vstack([keys, reported]), axis=0)


def _with_rows(law: Approximation, curvature: Floats, weak: list[int]) -> Approximation:
    """The rows at the highest power at which no direction is too precise; and what the others lack.

    The supplement is normal, and as wide at 95% as the law. `curvature` is the rows' in its terms.
    The `weak` coefficients are integrated out of it, so that only the rows limit them.
    """
    precision = float(corrections.stretch(law.df, np.inf)) ** -2
    sizes, turn = np.linalg.eigh(curvature)
    power = min(precision / float(sizes[-1]), 1.0)
    lacking = precision - power * sizes
    supplement = (np.sqrt(lacking.clip(0))[:, None] * turn.T @ law.equations)[lacking > 1e-9]
    if weak and len(supplement):
        supplement = linalg.null_space(supplement[:, weak].T).T @ supplement
    return replace(law, power=power, supplement=supplement)


def _wholly_separated(model: Model, top: Maximum, clustering: Clustering) -> Approximation:
    """No residual is left, so the rows' likelihood stays as it is."""
    none, scale = np.zeros((0, len(model.names) + 1)), None
    if model.hyperparameters[0].learned:
        scale = scale_law(top, 0 * top.coefficients, float(top.log_scales.std()))
    unknown = np.full((clustering.count, 1), np.nan)
    clustering = replace(
        clustering, unestimated=len(model.names), resting=model.names, influence=unknown
    )
    return Approximation(none, scale=scale, power=1.0, supplement=none, clustering=clustering)
