"""Every model's probability, from evidences that are corrected where the probability lies."""

from __future__ import annotations

import numpy as np
from scipy import special

from priorwise.inference import thresholds
from priorwise.inference.subsets import enumeration
from priorwise.inference.subsets.findings import Findings, Listed
from priorwise.inference.subsets.glm.evidence import Corrected, Laplace, approximate, correct
from priorwise.inference.subsets.glm.problem import Problem
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.numerics.resampling import systematic

DRAWS = 8192  # of the coefficients, which are kept
_PAIRS = 4096, 32768  # that the models share by their probabilities: at least, and at most
_OWN_PAIRS = 2, 16  # that even an improbable model gets
_ROW_WORK, _OWN_WORK = 1.6e7, 5e8  # rows × shared pairs, and rows × columns × own pairs
_LARGEST_ERROR = 0.2  # of a log Bayes factor that is worth giving


def enumerate_glms(problem: Problem, generator: np.random.Generator) -> Findings | None:
    """None if there are too many models, or beliefs, or the importance weights are too uneven."""
    space = problem.space
    if len(problem.separated):  # the posterior has the prior's tail, which no draw would reach
        return None
    if not (found := enumeration.all_models(space, thresholds.MOST_FITTED_MODELS)):
        return None
    masks = found[0]
    log_prior, prior = enumeration.prior_of(space, masks)
    laplace = approximate(problem, enumeration.members_of(masks, space))
    log_weights = log_prior + laplace.log_evidence()
    rough = special.softmax(log_weights)
    best = enumeration.best_of(log_weights)
    chosen, shares = enumeration.representatives(rough, best)
    shares, listed, laplace = shares / shares.sum(), slice(len(best)), laplace.take(chosen)
    drawn = correct(laplace, _pairs(problem, shares), generator)
    change = log_prior[chosen] + drawn.log_evidence - log_weights[chosen]
    with np.errstate(divide="ignore"):
        change -= special.logsumexp(np.log(shares) + change)
        weights = np.exp(np.log(shares) + change)
    # The approximation to all the models is the control variate of those that were corrected.
    inclusion = enumeration.inclusion_of(masks, rough, space) + (weights - shares) @ laplace.members
    inclusion = np.where(np.arange(space.terms) < space.forced, 1.0, inclusion.clip(0, 1))
    variance = (weights * drawn.error) ** 2
    variance[len(best) :] += (weights - shares)[len(best) :] ** 2
    error = np.sqrt(variance @ (laplace.members - inclusion) ** 2)
    each = weights[drawn.model] * drawn.share
    if not 1 / (each @ each) >= thresholds.FEWEST_WEIGHTED_DRAWS:
        return None
    if error.max() > thresholds.LARGEST_WEIGHTED_ERROR:
        return None
    log_probability = (log_weights[chosen] - special.logsumexp(log_weights) + change)[listed]
    order = np.argsort(-log_probability, kind="stable")
    ranked = _listed(laplace, drawn, order, log_probability[order], generator)
    kept = systematic(each, DRAWS, generator.random())
    coefficients = problem.reported(drawn.theta[generator.permutation(kept)])
    read = inclusion, prior, error, ranked, len(masks), laplace.members, weights
    return Findings(*read, coefficients=coefficients)


def weigh_listed(
    problem: Problem, members: Booleans, log_probability: Floats, generator: np.random.Generator
) -> Listed:
    """The sampler's best models, with Bayes factors where importance sampling can give them."""
    unknown = np.full(len(members), np.nan)
    if problem.space.believed.any():
        return Listed(members, log_probability, unknown, unknown, unknown)
    laplace = approximate(problem, members)
    if len(problem.separated):
        return Listed(members, log_probability, unknown, laplace.r_squared, unknown)
    drawn = correct(laplace, _pairs(problem, np.exp(log_probability)), generator)
    return _listed(laplace, drawn, np.arange(len(members)), log_probability, generator)


def _pairs(problem: Problem, shares: Floats) -> Integers:
    """Many rows make a draw dear, but they also make the weights even."""
    width, rows = problem.regression.columns.shape
    shared = np.clip(_ROW_WORK / rows, *_PAIRS)
    own = np.clip(_OWN_WORK // (width * max(rows, 1000) * len(shares)), *_OWN_PAIRS)
    return np.maximum(np.ceil(shared * shares), own).astype(np.int64)


def _listed(
    laplace: Laplace,
    drawn: Corrected,
    models: Integers,
    log_probability: Floats,
    generator: np.random.Generator,
) -> Listed:
    problem, members = laplace.problem, laplace.members[models]
    empty = approximate(problem, np.zeros((1, problem.space.terms), bool))
    null = correct(empty, _pairs(problem, np.array([0.25])), generator)
    some = members.any(axis=1)
    error = np.hypot(drawn.error[models], null.error) * some
    factor = (drawn.log_evidence[models] - null.log_evidence) * some
    factor[error > _LARGEST_ERROR] = np.nan
    return Listed(members, log_probability, factor, laplace.r_squared[models], error)
