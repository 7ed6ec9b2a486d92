"""The posterior of each quantity with the beliefs on it removed, by the cheapest sound route."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from priorwise.families.hazards import LearnedBaseline
from priorwise.inference.approximated import as_plain, in_own_units
from priorwise.inference.importance.tails import FEWEST_BEYOND, p_value_of_draws, two_sided
from priorwise.inference.plan import is_dense, is_wide
from priorwise.inference.posterior import NON_CENTRED, Exact, Posterior, Without
from priorwise.inference.solve import solve
from priorwise.model.curves import key_values
from priorwise.model.defaults.curves import with_curve_defaults
from priorwise.model.defaults.further import default_in_place_of
from priorwise.model.existence import has_posterior, is_unlimited
from priorwise.model.model import Model, Site
from priorwise.numerics.arrays import Floats
from priorwise.numerics.resampling import systematic
from priorwise.priors.base import Belief
from priorwise.priors.leaves import Compound, leaves_of
from priorwise.results.curves import centre_and_spread, has_long_tail
from priorwise.studies.influence import defaults_are_flat, negligible_for
from priorwise.studies.reweighting import FEWEST_EFFECTIVE, Judge, Sample, Weighing, is_log_concave

if TYPE_CHECKING:
    from priorwise.inference.importance.removal import Removal

_DRAWS, _CHAINS = 500, 4  # of a refit
_CHEAP_REFITS = 3e8  # keys × columns³, below which closed forms are redone for every key


def posteriors_without(
    model: Model, posterior: Posterior, seed: np.random.SeedSequence
) -> dict[str, Without | None]:
    """An entry for each key that the user holds beliefs on; None if no posterior exists without."""
    numbers: dict[str, list[int]] = defaultdict(list)
    for number, site in enumerate(model.sites):
        if not site.default:
            numbers[site.key].append(number)
    if not numbers:
        return {}
    limited = _is_limited(model)
    shared = model.approximation is not None and model.single and limited and len(numbers) > 1
    if shared and not _is_cheap(model, posterior, len(numbers)):  # one plain fit serves every key
        plain = as_plain(drop_sites(model, _defaults(model)))
        return posteriors_without(plain, solve(plain, 2 * _DRAWS, _CHAINS, seed), seed)
    generator = np.random.default_rng(seed)
    reduced = {key: _without(model, own, limited) for key, own in numbers.items()}
    possible = {key: own for key, own in numbers.items() if reduced[key]}
    answers = _from_own_draws(model, posterior, possible, generator)
    for key, own in numbers.items():
        if answers.get(key) is None:
            lacking, sites = reduced[key], [model.sites[number] for number in own]
            answers[key] = _refit(lacking, sites, seed, generator) if lacking else None
    return answers


def _is_cheap(model: Model, posterior: Posterior, keys: int) -> bool:
    """Whether it is a closed form that can be redone for every key."""
    few = keys == 1 or keys * len(model.names) ** 3 < _CHEAP_REFITS
    return posterior.exact is not None and few


def _from_own_draws(
    model: Model,
    posterior: Posterior,
    numbers: dict[str, list[int]],
    generator: np.random.Generator,
) -> dict[str, Without | None]:
    """For the keys that need no refit. The draws had the defaults, so those must not matter."""
    mixed = posterior.convergence is None or posterior.convergence.converged
    if not (numbers and mixed) or _is_cheap(model, posterior, len(numbers)):
        return {}
    if not _can_move(model) or posterior.method.endswith(NON_CENTRED):  # its ridge is curved
        sites = {key: [model.sites[number] for number in own] for key, own in numbers.items()}
        return {key: _reweighted(model, posterior, own) for key, own in sites.items()}
    alone = [own[0] for own in numbers.values() if len(own) == 1]
    alone = [number for number in alone if not model.sites[number].belief.shape.parts]
    if alone:
        keys = np.array([model.sites[number].weights for number in alone])
        alone = [*compress(alone, negligible_for(model, posterior, keys))]
    if not alone:
        return {}
    removal = _removal(model, posterior, generator)
    return {
        site.key: removal.without(site.weights, [site.belief], number, site.offset)
        for number, site in enumerate(model.sites)
        if number in alone
    }


def _reweighted(model: Model, posterior: Posterior, sites: list[Site]) -> Without | None:
    """The draws weighed by one over the beliefs' density, if that is about as exact as a refit."""
    if model.curves or model.approximation or not model.single:  # more than the sites would change
        return None
    if not (is_log_concave(model, sites[0].key) and defaults_are_flat(model, posterior)):
        return None
    t = (posterior.coefficients @ sites[0].weights).ravel() + sites[0].offset
    sigma, beliefs = posterior.hyperparameters[..., 0].ravel(), tuple(s.belief for s in sites)
    sample = Sample(beliefs, t, sigma, t[None], None, True)
    weighing = Weighing(sample, special.softmax(-sample.log_prior))
    if not weighing.effective >= FEWEST_EFFECTIVE:
        return None
    kept = systematic(weighing.weights, len(t))
    if Judge(model, t[kept], _CHAINS * _DRAWS).weigh(sample, ()) is None:
        return None
    return _of_draws(model, t[kept], sigma[kept], beliefs)


def model_without(model: Model, numbers: list[int]) -> Model | None:
    """The model by which one key's sites are judged, or None if nothing can judge them."""
    return _without(model, numbers, _is_limited(model))


def _is_limited(model: Model) -> bool:
    return has_posterior(without_sites(model, range(len(model.sites))))


def _defaults(model: Model) -> list[int]:
    return [number for number, site in enumerate(model.sites) if site.default]


def _without(model: Model, numbers: list[int], limited: bool) -> Model | None:
    """No default may decide a verdict. So all go if the data have `limited` every coefficient.

    Otherwise they stay, to hold the rest, and the data and the other beliefs must limit the key.
    """
    defaults = _defaults(model)
    bare = without_sites(model, numbers + defaults)
    if limited:
        return bare
    if not has_posterior(reduced := without_sites(model, numbers)):
        return None
    return None if defaults and is_unlimited(bare, model.sites[numbers[0]].weights) else reduced


def without_sites(model: Model, numbers: Sequence[int]) -> Model:
    """`drop_sites`, but a predictor whose likelihood levels off keeps a default, like a spread.

    So on the chance of an extra zero, the default takes a belief's place. A baseline hazard keeps
    the prior that smooths it.
    """
    plateaus = [n for n in range(1, len(model.predictors)) if model.family.role(n).plateau]
    columns = np.isin(model.predictor_of, plateaus)
    needy = [bool(site.weights[columns].any()) for site in model.sites]
    smoothing = [
        isinstance(model.family, LearnedBaseline)
        and not np.delete(s.weights, model.ancillary).any()
        for s in model.sites
    ]
    dropped = [n for n in numbers if not ((needy[n] or smoothing[n]) and model.sites[n].default)]
    held = {model.sites[n].key for n in set(range(len(needy))).difference(dropped)}
    bared = {model.sites[n].key: model.sites[n] for n in dropped if needy[n]}
    added = filter(
        None, (default_in_place_of(model, s) for s in bared.values() if s.key not in held)
    )
    reduced = drop_sites(model, dropped)
    return replace(reduced, sites=(*reduced.sites, *added))


def drop_sites(model: Model, numbers: Sequence[int]) -> Model:
    """The model without these sites, and without what they added to sigma's prior.

    A curved coefficient that they held gets its default, as there may be no posterior without one.
    """
    trace = sum(model.sites[number].belief.correct_trace for number in numbers)
    sigma = replace(model.hyperparameters[0], tilt=model.hyperparameters[0].tilt - trace)
    dropped = set(numbers)
    sites = tuple(site for number, site in enumerate(model.sites) if number not in dropped)
    reduced = replace(model, sites=sites, hyperparameters=(sigma, *model.hyperparameters[1:]))
    if not model.curves:
        return reduced
    freed = {model.sites[number].key for number in numbers}
    return with_curve_defaults(reduced, [at for at, n in enumerate(model.names) if n not in freed])


def _can_move(model: Model) -> bool:
    """Whether a `Removal` can move its draws."""
    plain = not (model.curves or model.approximation or model.bounds)
    return plain and is_dense(model) and not is_wide(model)


def _removal(model: Model, posterior: Posterior, generator: np.random.Generator) -> Removal:
    from priorwise.inference.importance.removal import Removal  # a closed form needs no compiler

    return Removal(model, posterior, generator)


def _refit(
    model: Model, sites: list[Site], seed: np.random.SeedSequence, generator: np.random.Generator
) -> Without:
    """Fit a model that lacks these sites, and check each of them against it."""
    model, sites = as_plain(model), [in_own_units(site, model) for site in sites]
    posterior = solve(model, _DRAWS, _CHAINS, seed)
    weights, beliefs = sites[0].weights, [site.belief for site in sites]
    offset = sites[0].offset
    if (exact := posterior.exact) is not None:
        alone = exact.linear(weights[None])
        p_values = tuple(_exact_p_value(exact, site) for site in sites)
        return Without(float(alone.mean[0] + offset), float(alone.sd[0]), p_values)
    removal = _removal(model, posterior, generator) if _can_move(model) else None
    if removal and (answer := removal.without(weights, beliefs, None, offset)):
        return answer
    values = key_values(model, sites[0], posterior.coefficients, posterior.hyperparameters)
    sigma = posterior.hyperparameters[..., 0].ravel()
    return _of_draws(model, values.ravel() + offset, sigma, beliefs)


def _of_draws(model: Model, values: Floats, sigma: Floats, beliefs: Sequence[Belief]) -> Without:
    p_values = tuple(_sampled_p_value(model, values, sigma, belief) for belief in beliefs)
    return Without(*centre_and_spread(model, values), p_values)


def _exact_p_value(exact: Exact, site: Site) -> float:
    belief, weights = site.belief, site.weights
    leaves = leaves_of(belief.core if isinstance(belief, Compound) else belief)
    shares, loc, scale = np.array(
        [(share, b.loc - site.offset, b.scale) for share, b, _ in leaves]
    ).T
    noise, blur = scale**2 * belief.per_sigma, scale**2 * (not belief.per_sigma)
    # Negating the quantity gives the upper tail in full digits.
    tails = [
        exact.linear(np.tile(side * weights, (len(loc), 1)), noise, blur).cdf(side * loc)
        for side in (1, -1)
    ]
    return two_sided(shares, np.array(tails))


def _sampled_p_value(model: Model, values: Floats, sigma: Floats, belief: Belief) -> float:
    if has_long_tail(model, values):  # only the belief's own side may say how far out it lies
        gaps = values - (median := np.median(values))
        near = np.resize(gaps[gaps * (belief.loc - median) >= 0], len(gaps) // 2)
        values = median + np.resize([*near, *-near], len(gaps))
    if isinstance(belief, Compound):
        return p_value_of_draws(belief, values, np.full(len(values), 1 / len(values)), sigma)
    scale = belief.scale * sigma**belief.per_sigma
    below = special.ndtr((belief.loc - values) / scale).mean()
    if (tail := min(below, 1 - below)) * len(values) < FEWEST_BEYOND:
        gap = abs(belief.loc - values.mean()) / np.hypot(values.std(), scale.mean())
        tail = max(tail, special.ndtr(-gap))
    return float(2 * tail)
