"""The likelihood's maximum, by Newton's method. Smooths and shrinkage priors penalise it.

Beliefs and default priors play no part. Whatever Newton's method cannot find, such as the scales or
the highest of several modes, comes from a short fit with a seed of its own.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from priorwise.data.rows import Rows
from priorwise.data.triangle import reduce_rows
from priorwise.errors import NoPosteriorError
from priorwise.inference.posterior import Posterior
from priorwise.inference.reductions.expansion import working_rows
from priorwise.inference.solve import pilot
from priorwise.model.existence import check_existence
from priorwise.model.existence.span import Span
from priorwise.model.model import Block, Model, Site
from priorwise.model.predictors import linear_predictors, whole_matrix
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors import Normal

_MOST_ITERATIONS, _MOST_HALVINGS = 200, 30
# Squared distances to the maximum, in standard errors. Separated rows never settle, so they get the
# last, by which their information has all but gone.
_NEAR, _SETTLED, _VANISHED = 1.0, 1e-5, 1e-9
_STILL = 0.01  # a step in a predictor, in sigmas or in the link's units
_VAGUE = 100  # times as wide, a belief that the posterior cannot do without no longer bends it


@dataclass(frozen=True, eq=False)
class Maximum:
    coefficients: Floats
    log_scales: Floats  # draws of the family's own, unconstrained; a single one if it is known
    penalty: Floats  # rows [a, y] whose errors are standard normal
    correction: Floats  # of the score here: see `_scale_biases`
    working: Rows  # the likelihood's expansion here
    earlier: Floats  # a root of the information, from when the maximum was a standard error away

    @property
    def log_scale(self) -> float:
        return float(np.median(self.log_scales))


def maximum(model: Model) -> Maximum:
    """Refuses a likelihood that rises without limit."""
    rows, own, width = model.rows, model.hyperparameters[0], len(model.names)
    assert rows is not None
    if own.learned or model.blocks or not (model.single and model.family.log_concave):
        drawn = pilot(_without_beliefs(model))
        start, penalty = np.median(drawn.coefficients, axis=(0, 1)), _penalty(model, drawn)
        log_scales = model.unconstrain(drawn.hyperparameters)[..., 0].ravel()
    else:
        penalty, log_scales = np.zeros((0, width + 1)), np.log(np.array([own.prior], float))
        eta = np.atleast_2d(model.family.start(rows.response, rows.size))
        first = reduce_rows(_expand(model, eta, log_scales[0], False)).factor
        zeros = np.zeros(width)
        start = _step(first, zeros, independent_columns(first[:, :-1], model), zeros)
    log_scale = float(np.median(log_scales))
    tilt, skew = _scale_biases(model, start, penalty)
    with np.errstate(all="ignore"):
        coefficients, earlier = _climb(model, start, log_scale, penalty, tilt)
    working = _expand(model, linear_predictors(model, rows, coefficients), log_scale, True)
    return Maximum(coefficients, log_scales, penalty, tilt + skew, working, earlier)


def independent_columns(root: Floats, model: Model) -> Integers:
    """As many columns of a triangle as span all of it, in order."""
    rank = Span(root, model.intercept).rank
    if rank == root.shape[1]:
        return np.arange(rank)
    rest = root[int(model.intercept) :, int(model.intercept) :]
    lengths = np.linalg.norm(root[:, int(model.intercept) :], axis=0) * 1e-6
    order = linalg.qr(
        rest / (np.linalg.norm(rest, axis=0) + lengths + 1e-300), mode="r", pivoting=True
    )[1]
    return np.sort(np.append(np.arange(int(model.intercept)), order + model.intercept)[:rank])


def _without_beliefs(model: Model) -> Model:
    defaults = tuple(site for site in model.sites if site.default)
    traces = sum(site.belief.correct_trace for site in model.sites)
    own, *others = model.hyperparameters
    scales = replace(own, tilt=own.tilt - traces), *others
    bare = replace(model, sites=defaults, bounds=(), hyperparameters=scales)
    try:
        check_existence(bare)
    except NoPosteriorError:
        vague = (_vague(site) for site in model.sites if not site.default)
        return replace(bare, sites=(*defaults, *vague), bounds=model.bounds)
    return bare


def _vague(site: Site) -> Site:
    belief = site.belief
    return replace(
        site, belief=Normal(belief.loc, _VAGUE * belief.scale, per_sigma=belief.per_sigma)
    )


def _penalty(model: Model, drawn: Posterior) -> Floats:
    width, scales = len(model.names), np.median(drawn.hyperparameters, axis=(0, 1))
    parts = (b.equations(width) / typical_sds(b, scales, drawn)[:, None] for b in model.blocks)
    return np.vstack([np.zeros((0, width + 1)), *parts])


def typical_sds(block: Block, scales: Floats, drawn: Posterior) -> Floats:
    """Of its entries, as if they were normal. In a heavy tail, each one's root mean square."""
    if block.shape.normal:
        sd = scales[0] ** block.per_sigma * (1 if block.scale is None else scales[block.scale])
        return np.full(len(block.columns), sd)
    gaps = drawn.coefficients[..., block.columns] - block.mean
    entries = gaps * block.root if block.root.ndim == 1 else gaps @ block.root.T
    return np.sqrt(np.square(entries).mean((0, 1)))


def _scale_biases(model: Model, at: Floats, penalty: Floats) -> Floats:
    """Two scores that the likelihood lacks for a scale's formula, whose maximum is too low.

    Each row adds a leverage to the score of its log scale. The first is REML's, in the main
    predictor, whose fit shrinks the residuals. The second is in the scale's own, and takes a
    logarithm's skewed likelihood from its mode to its mean. It would leave two rows no maximum.
    """
    rows, family, scores = model.rows, model.family, np.zeros((2, len(at)))
    assert rows is not None
    if family.scale_name not in family.further or not family.main.sharpens:
        return scores
    scale, eta = 1 + family.further.index(family.scale_name), linear_predictors(model, rows, at)
    information = rows.frequency * family.information(eta, rows.response, rows.size, 0.0, True)[1]
    matrices = [own.matrix for own in (rows, *rows.further)]
    for score, number in zip(scores, (0, scale), strict=True):
        weighted = matrices[number] * np.sqrt(information[number, number])[:, None]
        root = np.vstack([weighted, penalty[:, model.predictors[number].columns]])
        basis = linalg.orth(root / np.fmax(np.linalg.norm(root, axis=0), 1e-300))
        leverage = np.square(basis[: len(weighted)]).sum(axis=1)
        score[model.predictors[scale].columns] = leverage @ matrices[scale]
    return scores


def _climb(
    model: Model, at: Floats, log_scale: float, penalty: Floats, tilt: Floats
) -> tuple[Floats, Floats]:
    """The maximum with tilt @ β added, and the information's root where that first came near."""
    rows, earlier, columns, distance = model.rows, None, None, np.inf
    assert rows is not None
    unit = np.exp(log_scale) if model.family.has_sigma else 1.0

    def height(coefficients: Floats) -> tuple[float, Floats]:
        eta = linear_predictors(model, rows, coefficients)
        density = model.family.evaluate(eta[None], rows.response, rows.size, np.array([log_scale]))
        loss = np.sum((penalty[:, :-1] @ coefficients - penalty[:, -1]) ** 2) / 2
        return density[0][0] @ rows.frequency + tilt @ coefficients - loss, eta

    level, eta = height(at)
    for _ in range(_MOST_ITERATIONS):
        factor = reduce_rows(_expand(model, eta, log_scale, False)).factor
        if not np.isfinite(factor).all():
            raise _endless()
        whole = np.asarray(np.linalg.qr(np.vstack([factor, penalty]), "r"))
        columns = independent_columns(whole[:, :-1], model) if columns is None else columns
        step = _step(whole, at, columns, tilt)
        distance = np.sum((whole[:, :-1] @ step) ** 2)
        earlier = factor[:, :-1] if earlier is None and distance < _NEAR else earlier
        for _ in range(_MOST_HALVINGS):
            if (tried := height(at + step))[0] >= level - 1e-12 * abs(level):
                break
            step = step / 2
        else:
            break
        moved = np.abs(tried[1] - eta).max(axis=1)
        at, (level, eta), moved[0] = at + step, tried, moved[0] / unit
        if distance < (_SETTLED if moved.max() < _STILL else _VANISHED):
            break
    if earlier is None or not distance < _NEAR:
        raise _endless()
    return at, earlier


def _expand(model: Model, eta: Floats, log_scale: float, at_mode: bool) -> Rows:
    assert model.rows is not None
    matrix = whole_matrix(model, model.rows)
    return working_rows(model, matrix, model.predictor_of, eta, log_scale, at_mode)


def _step(factor: Floats, at: Floats, columns: Integers, tilt: Floats) -> Floats:
    """To the tilted least squares of rows [a, y], by a change in these columns alone."""
    table = np.column_stack([factor[:, columns], factor[:, -1] - factor[:, :-1] @ at])
    triangle, step = np.asarray(np.linalg.qr(table, "r"))[: len(columns)], np.zeros(len(at))
    root = triangle[:, :-1]
    goal = triangle[:, -1] + linalg.solve_triangular(root, tilt[columns], trans="T")
    step[columns] = linalg.solve_triangular(root, goal)
    return step


def _endless() -> NoPosteriorError:
    return NoPosteriorError(
        "cluster= measures how the clusters vary around the likelihood's maximum, and this "
        "likelihood has none: some rows may be fitted exactly, with a spread of their own. Use "
        "fewer terms, or a group term such as (1 | g) in place of cluster=."
    )
