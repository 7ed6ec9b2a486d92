"""Many studies of the time to an event at once, and the checks that send others to a full fit.

A default prior follows each study's times, but is so wide that a typical study's serves them all,
unless an arm has few events.
A smooth baseline gives way to the partial likelihood, whose slopes differ only in small studies.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.baseline import HEAVY_TIE, VISIT
from priorwise.families.hazards import LearnedBaseline, has_smooth_baseline
from priorwise.model.model import Model
from priorwise.model.risk_sets import strata_of
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.studies.simulation import fast
from priorwise.studies.simulation.analysis import Analysis
from priorwise.studies.simulation.censored import signed_times, whole_and_reduced
from priorwise.studies.simulation.partial import PartialLikelihoods
from priorwise.studies.simulation.question import Question
from priorwise.studies.simulation.target import Targets, places_of

SPARE_EVENTS = 5  # beyond one for each coefficient, so that a shape or a sigma is well known
COX_EVENTS = 20  # and five for each slope and stratum. With fewer, a smooth baseline differs
# The most that a posterior's sd may be of a default prior's. Defaults differ between studies by
# about a tenth of their width, which then moves a posterior by under 0.03 of its sd.
DEFAULT_SHARE = 0.25
QUADRATURE_ERROR = 0.01  # in the log likelihood, over one posterior sd: it moves a mean by as many
_INDEPENDENT = 1e-9  # the least eigenvalue of the events' columns' correlations


def is_suited(model: Model) -> bool:
    """Beyond `fast.is_suited`: whether every time is exact or right-censored, with no late entry.

    A learned baseline must also be smooth, with no belief about it or its level.
    """
    assert model.rows is not None
    low, high, entry = model.rows.response.T[:3]
    if ((low < high) & (high < np.inf)).any() or (entry > 0).any():
        return False
    if not isinstance(model.family, LearnedBaseline):
        return model.family.has_sigma or not model.hyperparameters[0].learned
    others = [0, *model.ancillary]
    named = [bool(site.weights[others].any()) for site in model.sites if not site.default]
    named += [bool(np.isin(block.columns, others).any()) for block in model.blocks]
    named += [bound.column in others for bound in model.bounds]
    return has_smooth_baseline(model.family) and len(others) < len(model.names) and not any(named)


def answer(
    analysis: Analysis, model: Model, responses: Floats, question: Question,
    generator: np.random.Generator,
) -> Floats:  # fmt: skip
    """Each study's answer, or NaN where only a full fit can be trusted. `model` has every row."""
    rows, cox = model.rows, isinstance(model.family, LearnedBaseline)
    assert rows is not None
    earlier = signed_times(rows)[responses.shape[1] :]
    signed = np.hstack([responses, np.tile(earlier, (len(responses), 1))])
    answers = np.full((len(responses), question.width), np.nan)
    if cox and (_has_visits(rows, signed[0]) or not _asks_of_slopes(model, question)):
        return answers
    counts = (responses > 0) * rows.frequency[: responses.shape[1]]
    informative, short = _informative(model, signed), analysis.shortfall(model, counts[None])
    for alike in (True, False):
        own = informative & (short.any(axis=1) != alike)
        if own.any() and (models := _priors(analysis, responses[own], alike)):
            answers[own] = _answer_under(models, model, signed[own], question, generator)
    return answers


def _answer_under(
    models: list[Model], model: Model, signed: Floats, question: Question,
    generator: np.random.Generator,
) -> Floats:  # fmt: skip
    """With each study's own priors, or with one model's for them all."""
    rows, cox = model.rows, isinstance(model.family, LearnedBaseline)
    assert rows is not None
    answers = np.full((len(signed), question.width), np.nan)
    events, kind = (signed > 0) @ rows.frequency, np.arange(len(signed)) % len(models)
    if cox:
        whole = reduced = Targets.of(PartialLikelihoods.of(rows, signed), models[0], models, kind)
    else:
        known = not (model.family.has_sigma or model.ancillary)
        shape = float(model.hyperparameters[0].prior) if known else None  # type: ignore[arg-type]
        exact, brief = whole_and_reduced(models[0].family, rows, signed, shape)
        whole = Targets.of(exact, models[0], models, kind)
        reduced = whole if brief is exact else replace(whole, likelihoods=brief)
    start = _cox_guess(rows, signed) if cox else _first_guess(rows, signed, models[0])
    limit = fast.most_strain(model, whole, events) + 0 * events
    own = np.arange(len(signed))
    for targets in (reduced, whole):
        guess, ones = fast.Start(*(each[own] for each in start)), np.ones(len(own), np.int64)
        result = fast.answer(targets[own], guess, ones, limit[own], question, generator)
        if len(models) < len(signed):
            result.answers[_feels_defaults(models[0], result.covariance)] = np.nan
        answers[own] = result.answers
        if targets is whole or not len(own := np.flatnonzero(_differ(reduced, whole, result))):
            break
    return answers


def _has_visits(rows: Rows, signed: Floats) -> bool:
    """Whether some events are so heavily tied that `fit` spreads them since the visit before."""
    times, tie = np.unique(np.abs(signed), return_inverse=True)
    events = np.bincount(tie, rows.frequency * (signed > 0))
    at_risk = np.cumsum(np.bincount(tie, rows.frequency)[::-1])[::-1]
    return bool(((events >= VISIT) & (events >= HEAVY_TIE * at_risk) & (times > 0)).any())


def _asks_of_slopes(model: Model, question: Question) -> bool:
    return {name for event in question.events for name in event.names} <= set(_sampled(model).names)


def _sampled(model: Model) -> Model:
    """Its names and priors, without any learned baseline and that one's level."""
    if not isinstance(model.family, LearnedBaseline):
        return model
    assert model.rows is not None
    own = slice(1, model.rows.matrix.shape[1])
    sites = (site for site in model.sites if not site.weights[[0, *model.ancillary]].any())
    return replace(
        model,
        names=model.names[own],
        sites=tuple(replace(site, weights=site.weights[own]) for site in sites),
        blocks=tuple(replace(block, columns=block.columns - 1) for block in model.blocks),
        bounds=tuple(replace(bound, column=bound.column - 1) for bound in model.bounds),
    )


def _cross_products(weights: Floats, matrix: Floats) -> Floats:
    """X' diag(w) X for each study's weights."""
    return np.stack([weights @ (matrix * column[:, None]) for column in matrix.T], axis=1)


def _informative(model: Model, signed: Floats) -> Booleans:
    """Which studies have events enough to fix every coefficient, so that a posterior exists."""
    rows = model.rows
    assert rows is not None
    events, width = (signed > 0) * rows.frequency, rows.matrix.shape[1]
    least, matrix = len(model.names) + SPARE_EVENTS, np.linalg.qr(rows.matrix)[0]
    enough = np.isfinite(signed).all(axis=1)
    if isinstance(model.family, LearnedBaseline):
        strata = strata_of(rows)[:, None] == np.unique(strata_of(rows))
        least = max(COX_EVENTS, SPARE_EVENTS * (width - 1 + strata.shape[1]))
        enough &= (events @ strata).all(axis=1)
    enough &= np.minimum(events.sum(axis=1), np.count_nonzero(events, axis=1)) >= least
    return enough & (np.linalg.eigvalsh(_cross_products(events, matrix))[:, 0] > _INDEPENDENT)


def _priors(analysis: Analysis, responses: Floats, alike: bool) -> list[Model] | None:
    """A typical study's model; or each study's, if they are not `alike` in their default priors,
    or the stated ones follow its rows or times.

    The studies with the fewest and the most show whether they do. None if `fit` would refuse them.
    """
    order = np.lexsort(((responses > 0).sum(axis=1), np.count_nonzero(responses, axis=1)))
    try:
        models = [analysis.checked_model(responses[order[len(order) // 2]])]
        models += map(analysis.model, responses[order[[0, -1]]])
        models = [*map(_sampled, models)]
        typical, *ends = (
            replace(m, sites=tuple(s for s in m.sites if not s.default)) for m in models
        )
        alike = alike and all(_same(places_of(typical), places_of(m)) for m in ends)
        if alike and not analysis.defaults_follow(typical):
            return models[:1]
        models = [_sampled(analysis.model(response)) for response in responses]
    except PriorwiseError:
        return None
    return models if len({(each.names, len(each.sites)) for each in models}) == 1 else None


def _same(one: Floats, other: Floats) -> bool:
    return one.shape == other.shape and np.allclose(one, other, 1e-9, 0)


def _feels_defaults(model: Model, covariance: Floats) -> Booleans:
    """Whether a posterior is so wide that its study's own default priors would move it."""
    count = len(model.names)
    units = [site.weights / site.belief.scale for site in model.sites if site.default]
    weights = np.reshape(units, (-1, count))
    variances = np.vecdot(weights @ covariance[:, :count, :count], weights)
    return np.asarray((variances > DEFAULT_SHARE**2).any(axis=1))


def _differ(reduced: Targets, whole: Targets, found: fast.Found) -> Booleans:
    """Whether the two likelihoods part, from the posterior mean to one sd along any axis."""
    covariance = np.nan_to_num(found.covariance, posinf=0, neginf=0)
    values, axes = np.linalg.eigh(covariance)
    steps = np.pad(axes * np.sqrt(values.clip(0))[:, None], [(0, 0), (0, 0), (1, 0)])
    theta = found.mean[..., None] + steps
    error = reduced.kernel(theta) - whole.kernel(theta)
    return np.asarray(~(np.linalg.norm(error - error[:, :1], axis=1) < QUADRATURE_ERROR))


def _root(information: Floats) -> Floats:
    """Of its inverse."""
    return np.asarray(np.linalg.inv(np.linalg.cholesky(information)).mT, float)


def _cox_guess(rows: Rows, signed: Floats) -> fast.Start:
    """No effect, with the spread that the columns have among the events."""
    matrix = rows.matrix.copy()
    matrix[:, 1:] -= matrix[:, 1:].mean(axis=0)
    root = _root(_cross_products((signed > 0) * rows.frequency, matrix))[:, 1:, 1:]
    return fast.Start(np.zeros(root.shape[:2]), root)


def _first_guess(rows: Rows, signed: Floats, model: Model) -> fast.Start:
    """One law for all the rows, whose spread is that of the events' log times."""
    family, scale = model.family, model.hyperparameters[0]
    events, entered = (signed > 0) * rows.frequency, (signed != 0) * rows.frequency
    logs, count = np.log(np.abs(signed) + (signed == 0)), events.sum(axis=1)
    typical = np.vecdot(events, logs) / count
    logs -= typical[:, None]
    spread = np.sqrt(np.vecdot(events, logs * logs) / count).clip(0.01)
    basis, triangle = np.linalg.qr(rows.matrix)
    inverse = np.linalg.inv(triangle)
    root, constant = inverse @ _root(_cross_products(events, basis)), inverse @ basis.sum(axis=0)
    if family.has_sigma:
        sigma = 1.2 * spread if scale.learned else np.full(len(count), scale.prior)
        unseen = special.ndtri(1 - 0.5 * count / entered.sum(axis=1))
        level = typical + sigma * unseen - entered @ rows.offset / entered.sum(axis=1)
        centre, root = np.outer(level, constant), root * sigma[:, None, None]
        last, last_sd, along = np.log(sigma), (2 * count) ** -0.5, 0 * centre
    else:
        last = 1.1 / spread if model.ancillary else np.full(len(count), scale.prior)
        exposure = np.vecdot(entered, np.exp(last[:, None] * logs + rows.offset))
        centre = np.outer(np.log(count / exposure) - last * typical, constant)
        last_sd = last / np.sqrt(count)
        along = -np.outer(last_sd * typical, constant)
    if not (model.ancillary or scale.learned):
        return fast.Start(centre, root)
    root = np.pad(root, [(0, 0), (0, 1), (0, 1)])
    root[:, :, -1] = np.column_stack([along, last_sd])
    return fast.Start(np.column_stack([centre, last]), root)
