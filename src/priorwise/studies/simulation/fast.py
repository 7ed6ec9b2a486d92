"""Many studies' posteriors at once, by importance sampling on their true densities."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from priorwise.data.rows import Rows
from priorwise.families.censoring import Censorable
from priorwise.families.hazards import LearnedBaseline
from priorwise.families.levels import Levelled, Ordered
from priorwise.model.factors import factors_of
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors.base import Spread
from priorwise.studies.simulation.proposal import (
    BITS,
    MOST_STATES,
    Mixtures,
    count_states,
    fit_mixtures,
)
from priorwise.studies.simulation.question import Question
from priorwise.studies.simulation.target import Targets

MOST_COLUMNS = 20
_PER_SLOT = 16  # points in the first round; each later round has four times as many
_ENOUGH = 4096  # points for a borderline study, and as many again for each that equals it
_FEWEST, _SHARE = 100, 0.05  # the least effective points, in number and as a share of all
_PER_COPY = 50  # effective points for each study that shares an answer, and so its error
# A study is borderline within so many binomial errors. Stratified Sobol points have a third of one
# in the first round, and a fifth later. A study that others equal keeps the wider margin.
_FIRST_ERRORS, _LATER_ERRORS = 1.5, 0.6
_CELLS = 1 << 17  # numbers in a temporary array


def is_suited(model: Model) -> bool:
    """Whether the mixtures can be trusted to cover this model's posteriors."""
    rows = model.rows
    assert rows is not None
    family = model.family
    if model.further or model.curves or family.transform != "log":
        return False
    if not isinstance(family, Ordered | Censorable) and (
        model.ancillary or isinstance(family, Levelled)
    ):
        return False
    sampled = rows.matrix.shape[1] if isinstance(family, LearnedBaseline) else len(model.names)
    if model.groups or model.errors or sampled > MOST_COLUMNS:
        return False
    if any(isinstance(scale.prior, Spread) for scale in model.hyperparameters[1:]):
        return False
    if any(block.uses_response or block.shape.pole for block in model.blocks):
        return False
    if count_states(factors_of(model)) > MOST_STATES:
        return False
    matrix = rows.matrix
    if family.ancillary_shift:  # cutpoints stand in for an intercept
        matrix = np.column_stack([matrix, np.ones(len(matrix))])
    length = np.linalg.norm(matrix, axis=0)
    if not length.all() or np.linalg.matrix_rank(matrix / length, 1e-7) < len(length):
        return False
    count = rows.frequency.sum()
    if isinstance(model.hyperparameters[0].prior, Spread) and count < len(length) + 5:
        return False
    return model.family.log_concave or _support(rows) >= 10  # a few outliers can make a mode


class Start(NamedTuple):
    """For each study, a first guess at its posterior's centre, and a root of its covariance."""

    centre: Floats
    root: Floats


class Found(NamedTuple):
    answers: Floats  # NaN where only a full fit can be trusted
    mean: Floats  # of each posterior
    covariance: Floats


def answer(
    targets: Targets, start: Start, copies: Integers, most_strain: Floats | float,
    question: Question, generator: np.random.Generator,
) -> Found:  # fmt: skip
    """`copies` says how many simulated studies each of these stands for."""
    (centre, root), covariance = start, np.zeros(start.root.shape)
    direction = _direction(targets, question, centre[0], root[0])
    mixtures, settled = fit_mixtures(targets, centre, root, direction)
    centre = centre.copy()
    waiting, components = np.flatnonzero(settled), mixtures.centre.shape[1]
    slots = max(16, 1 << math.ceil(math.log2(1.5 * components)))
    counts = np.zeros((len(targets), components), np.int64)
    for part in _batches(waiting, mixtures, components * _PER_SLOT):
        counts[part] = _allot(_shares(targets[part], mixtures[part], generator), slots)
    answers, effective = np.full((len(targets), question.width), np.nan), np.zeros(len(targets))
    points = first = slots * _PER_SLOT
    while len(waiting):
        for part in _batches(waiting, mixtures, points):
            theta, weight, _ = _sample(
                targets[part], mixtures[part], counts[part], points, generator
            )
            terms = question.terms(targets.values(theta))
            answers[part] = np.transpose([np.vecdot(weight, term) for term in terms])
            effective[part] = 1 / np.vecdot(weight, weight)
            centre[part] = np.vecdot(theta, weight[:, None])
            theta -= centre[part, :, None]
            covariance[part] = (theta * weight[:, None]) @ theta.mT
        poor = ~(effective >= max(_FEWEST, _SHARE * points))
        answers[waiting[poor[waiting]]] = np.nan
        errors = np.where((copies > 1) | (points == first), _FIRST_ERRORS, _LATER_ERRORS)
        rough = question.borderline(answers, effective, errors) | (effective < _PER_COPY * copies)
        points *= 4
        allowed = points <= np.minimum(_ENOUGH * np.where(poor, 1, copies), 1 << BITS)
        waiting = waiting[((poor | rough) & allowed)[waiting]]
    answers[targets.strain(centre[..., None])[:, 0] > most_strain] = np.nan
    return Found(answers, centre, covariance)


def _direction(targets: Targets, question: Question, centre: Floats, root: Floats) -> Floats:
    """The estimand's gradient. That of a mean is taken across one sd of a first guess."""
    if not question.error.means:
        return np.array([question.error.weights.get(name, 0.0) for name in targets.parameters])
    steps = np.linalg.norm(root, axis=1)
    points = centre[:, None] + np.multiply.outer([0.5, -0.5], np.diag(steps))
    above, below = question.error.margin(targets.values(points))
    return (above - below) / steps


def _support(rows: Rows) -> float:
    """The fewest rows that any fitted value rests on: one over the largest leverage."""
    basis = np.linalg.qr(rows.matrix * np.sqrt(rows.size * rows.frequency)[:, None])[0]
    return float(1 / (np.square(basis).sum(axis=1) / rows.frequency).max())


def most_strain(model: Model, targets: Targets, rows: Floats | None = None) -> Floats | float:
    """Priors under more strain than this might win a second mode, which calls the data noise.

    A likelihood is concave until it has lost about a third of a nat for each row. Of censored
    `rows`, only each study's events count.
    """
    assert model.rows is not None
    if model.family.log_concave and not targets.learned:
        return np.inf
    every = model.rows.frequency.sum()
    share = 1 if model.family.log_concave else _support(model.rows) / every
    return 0.2 * share * (every if rows is None else rows) + 1 + len(targets.factors)


def first_guess(model: Model, responses: Floats, learned: bool) -> Start:
    """Least squares on the link's scale, made resistant where the errors have heavy tails."""
    rows, family, prior = model.rows, model.family, model.hyperparameters[0].prior
    assert rows is not None
    if isinstance(family, Ordered):
        return _ordered_guess(family, rows, responses)
    weight = np.sqrt(rows.size * rows.frequency)
    basis, triangle = np.linalg.qr(rows.matrix * weight[:, None])
    net = (family.start(responses, rows.size) - rows.offset) * weight
    if family.location_scale and not family.gaussian:
        low, middle, high = np.quantile(net, [0.1, 0.5, 0.9], axis=1, keepdims=True)
        net = np.clip(net, 2 * low - middle, 2 * high - middle)
    fitted, inverse = net @ basis, np.linalg.inv(triangle)
    scale = np.sqrt(np.square(net - fitted @ basis.T).sum(axis=1) / rows.frequency.sum())
    if not isinstance(prior, Spread):
        scale[:] = prior
    elif not family.location_scale:
        scale = np.maximum(scale, 0.1)
    centre, root = fitted @ inverse.T, scale[:, None, None] * inverse
    if learned:
        centre, root = (
            np.column_stack([centre, np.log(scale)]),
            np.pad(root, [(0, 0), (0, 1), (0, 1)]),
        )
        root[:, -1, -1] = (2 * rows.frequency.sum()) ** -0.5
    return Start(centre, root)


def _ordered_guess(family: Ordered, rows: Rows, responses: Floats) -> Start:
    """No slopes, and the cutpoints that fit the levels' shares, with the sds of those shares."""
    total, columns = rows.frequency.sum(), rows.matrix.shape[1]
    shares = [(responses <= level) @ rows.frequency for level in range(len(family.ancillary))]
    below, mean = np.transpose(shares) / total, rows.frequency @ rows.matrix / total
    link = family.main.link
    cuts, slope = link(below), (link(below * (1 + 1e-6)) - link(below)) / (1e-6 * below)
    low, high = (each(below[..., None], below[:, None]) for each in (np.minimum, np.maximum))
    root = np.zeros((len(cuts), *[columns + cuts.shape[1]] * 2))
    root[:, columns:, columns:] = slope[..., None] * np.linalg.cholesky(low * (1 - high) / total)
    centred = (rows.matrix - mean) * np.sqrt(rows.frequency)[:, None]
    root[:, :columns, :columns] = inverse = np.linalg.inv(np.linalg.qr(centred)[1])
    root[:, columns:, :columns] = mean @ inverse
    offset = rows.frequency @ rows.offset / total
    return Start(np.pad(cuts + offset, [(0, 0), (columns, 0)]), root)


def _batches(studies: Integers, mixtures: Mixtures, points: int) -> list[Integers]:
    size = max(_CELLS // (points * mixtures.centre[0].size), 1)
    return [studies[start : start + size] for start in range(0, len(studies), size)]


def _sample(
    targets: Targets,
    mixtures: Mixtures,
    counts: Integers,
    points: int,
    generator: np.random.Generator,
) -> tuple[Floats, Floats, Floats]:
    """Points, their normalised weights, and each component's density."""
    studies, components = counts.shape
    slots = np.repeat(np.tile(np.arange(components), studies), counts.ravel()).reshape(studies, -1)
    theta = mixtures.draw(slots, points, generator)
    densities = mixtures.densities(theta)
    log_density = targets.log_density(theta)
    weight = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    weight /= (counts[:, None].astype(float) @ densities)[:, 0]
    return theta, weight / weight.sum(axis=1, keepdims=True), densities


def _shares(targets: Targets, mixtures: Mixtures, generator: np.random.Generator) -> Floats:
    """The components' weights, by a few steps of EM on a small sample."""
    counts: Integers = np.ones(mixtures.centre.shape[:2], np.int64)
    _, weight, densities = _sample(
        targets, mixtures, counts, counts.shape[1] * _PER_SLOT, generator
    )
    shares = counts / counts.shape[1]
    for _ in range(4):
        shares *= np.vecdot(densities, weight[:, None] / (shares[:, None] @ densities))
    return np.where(np.isfinite(shares).all(axis=1, keepdims=True), shares, 1 / counts.shape[1])


def _allot(shares: Floats, slots: int) -> Integers:
    """One slot for every component, and the others in proportion."""
    ends = shares.cumsum(axis=1)
    ends = np.round(ends / ends[:, -1:] * (slots - shares.shape[1])).astype(np.int64)
    return 1 + np.diff(ends, axis=1, prepend=0)
