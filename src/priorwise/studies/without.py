"""The posterior of each quantity with the beliefs on it removed, by the cheapest sound route."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from priorwise.inference.approximated import as_plain, in_own_units
from priorwise.inference.importance.tails import FEWEST_BEYOND, p_value_of_draws, two_sided
from priorwise.inference.plan import is_dense, is_wide
from priorwise.inference.posterior import Exact, Posterior, Without
from priorwise.inference.solve import solve
from priorwise.model.curves import key_values
from priorwise.model.defaults.curves import with_curve_defaults
from priorwise.model.defaults.further import default_in_place_of
from priorwise.model.existence import has_posterior, is_unlimited
from priorwise.model.model import Model, Site
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import Belief
from priorwise.priors.leaves import Compound, leaves_of
from priorwise.results.curves import centre_and_spread, has_long_tail
from priorwise.studies.influence import negligible_for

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
    generator = np.random.default_rng(seed)
    limited = has_posterior(without_sites(model, range(len(model.sites))))
    cheap = posterior.exact is not None and len(numbers) * len(model.names) ** 3 < _CHEAP_REFITS
    direct = cheap or len(numbers) == 1
    if model.approximation is not None and model.single and limited and not direct:
        plain = as_plain(drop_sites(model, [n for n, s in enumerate(model.sites) if s.default]))
        return posteriors_without(plain, solve(plain, 2 * _DRAWS, _CHAINS, seed), seed)
    removal = None if direct else _removal(model, posterior, generator)
    reweighable = dict.fromkeys(numbers, False)
    if removal:  # the draws had the defaults, so they serve only where those do not matter
        keys = np.array([model.sites[dropped[0]].weights for dropped in numbers.values()])
        reweighable = dict(zip(numbers, negligible_for(model, posterior, keys), strict=True))
    answers: dict[str, Without | None] = {}
    for key, dropped in numbers.items():
        sites, answer = [model.sites[number] for number in dropped], None
        if reduced := _without(model, dropped, limited):
            symmetric = len(sites) == 1 and not sites[0].belief.shape.parts
            if removal and reweighable[key] and symmetric:
                answer = removal.without(
                    sites[0].weights, [sites[0].belief], dropped[0], sites[0].offset
                )
            answer = answer or _refit(reduced, sites, seed, generator)
        answers[key] = answer
    return answers


def model_without(model: Model, numbers: list[int]) -> Model | None:
    """The model by which one key's sites are judged, or None if nothing can judge them."""
    return _without(model, numbers, has_posterior(without_sites(model, range(len(model.sites)))))


def _without(model: Model, numbers: list[int], limited: bool) -> Model | None:
    """No default may decide a verdict. So all go if the data have `limited` every coefficient.

    Otherwise they stay, to hold the rest, and the data and the other beliefs must limit the key.
    """
    defaults = [number for number, site in enumerate(model.sites) if site.default]
    bare = without_sites(model, numbers + defaults)
    if limited:
        return bare
    if not has_posterior(reduced := without_sites(model, numbers)):
        return None
    return None if defaults and is_unlimited(bare, model.sites[numbers[0]].weights) else reduced


def without_sites(model: Model, numbers: Sequence[int]) -> Model:
    """`drop_sites`, but a predictor whose likelihood levels off keeps a default, like a spread.

    So on the chance of an extra zero, the default takes a belief's place.
    """
    owners, needy = model.predictor_of, range(1, len(model.predictors))
    needy_columns = np.isin(
        owners, [number for number in needy if model.family.role(number).plateau]
    )
    sites = {number: model.sites[number] for number in numbers}
    sites = {n: s for n, s in sites.items() if not (s.default and s.weights[needy_columns].any())}
    held = {site.key for number, site in enumerate(model.sites) if number not in sites}
    keys = {
        s.key: s for s in sites.values() if s.key not in held and s.weights[needy_columns].any()
    }
    added = filter(None, (default_in_place_of(model, site) for site in keys.values()))
    reduced = drop_sites(model, list(sites))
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


def _removal(model: Model, posterior: Posterior, generator: np.random.Generator) -> Removal | None:
    if model.curves or model.approximation or is_wide(model) or not is_dense(model) or model.bounds:
        return None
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
    removal = _removal(model, posterior, generator)
    if removal and (answer := removal.without(weights, beliefs, None, offset)):
        return answer
    values = key_values(model, sites[0], posterior.coefficients, posterior.hyperparameters)
    values = values.ravel() + offset
    sigma = posterior.hyperparameters[..., 0].ravel()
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
