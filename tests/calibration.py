"""Simulation-based calibration: a truth drawn from the prior has a uniform rank in its posterior.

The ranks become normal scores, whose mean shows a bias and whose size shows a wrong width. The
log likelihood is ranked too, which catches wrong correlations and data that were ignored.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import special, stats

from priorwise.api.planned import prepare_planned
from priorwise.families import resolve
from priorwise.families.levels import Levelled
from priorwise.inference.solve import solve
from priorwise.model.build import build_model
from priorwise.model.errors import log_innovations
from priorwise.model.existence import check_existence, prior_driven
from priorwise.model.further import without_floors
from priorwise.model.predictors import linear_predictor
from priorwise.model.response import checked, with_response
from priorwise.model.times import for_times
from priorwise.studies.prior.draw import draw_prior, draw_responses

DRAWS, CHAINS, THIN = 250, 4, 5
_ABSURD = 1e6


@dataclass(frozen=True)
class Case:
    """A model whose priors are proper and free of the response."""

    family: object
    formula: str
    beliefs: dict = field(default_factory=dict)  # priors, sigma and bounds
    rows: int = 20
    trials: int = 4
    censored: bool = False


def design(case, generator):
    """Correlated columns off centre; `few`, `many` and `other` are crossed, with uneven sizes."""
    shared = generator.standard_normal((case.rows, 1))
    columns = 0.3 + 0.7 * (shared + generator.standard_normal((case.rows, 100)))
    data = pd.DataFrame(columns).add_prefix("x").assign(t=np.linspace(-1, 1, case.rows))
    for name, levels in (("few", 5), ("many", 45), ("other", 42)):
        level = np.append(np.arange(levels), generator.integers(levels, size=case.rows))
        data[name] = generator.permutation(level[: case.rows])
    row = np.arange(case.rows)
    place = row + row // 6  # every seventh is missed
    data = data.assign(row=row, spend=np.exp(data.x98), dose=np.exp(data.x99))
    return data.assign(trials=case.trials, week=place, visit=place % 3, id=place // 3)


def is_absurd(family, response, size):
    """A rule on the data alone, so the posteriors of the data that pass it are unchanged."""
    if isinstance(family, Levelled):
        return False
    if family.has_trials:
        return size[0] > 1 and np.all((response == 0) | (response == size))
    amounts = response[~family.atoms(response)]
    if not (family.discrete or len(amounts)):
        return True
    tiny = not (family.discrete or family.location_scale) and amounts.min() < 1 / _ABSURD
    tiny |= family.share and response.max() > 1 - 1 / _ABSURD
    return tiny or not np.abs(response).max() < _ABSURD


def censor(values, visits):
    """Every row is right-censored at its second visit, and every third is seen only at both."""
    early, late = visits
    low, high = np.minimum(values, late), np.where(values < late, values, np.inf)
    seen = (np.arange(len(values)) % 3 == 0) & (values < late)
    low[seen] = np.where(values < early, -np.inf, early)[seen]
    high[seen] = np.where(values < early, early, late)[seen]
    return np.column_stack([low, high, np.full(len(low), -np.inf)])


def quantities(model, posterior, response):
    """Each test quantity's draws: the first and last of everything, and two of the whole."""
    rows, beta = model.rows, np.concatenate(posterior.coefficients[:, ::THIN])
    scales = np.concatenate(posterior.hyperparameters[:, ::THIN])
    effects = [np.concatenate(effect[:, ::THIN]) for effect in posterior.effects]
    eta = linear_predictor(model, rows, beta, effects, values=scales)
    found = {model.names[at]: beta[:, at] for at in (0, 1, -1)}
    for scale, values in zip(model.hyperparameters, scales.T, strict=True):
        if scale.varies:
            found[scale.name] = values
    for group, effect in zip(model.groups, effects, strict=True):
        found[f"an effect of {group.name}"] = effect[:, 0]
    found["mean predictor"] = eta.reshape(len(eta), -1).mean(axis=1)
    if model.errors:
        terms = log_innovations(model, rows, eta, scales)
    else:
        terms = model.family.log_likelihood(eta, response, rows.size, scales[:, 0])
    return found | {"log likelihood": terms.sum(axis=1)}


def calibrate(case, repeats, seed, sampler=solve):
    """A row of normal scores for each data set, and the number of fits that did not converge."""
    generator, family = np.random.default_rng(seed), resolve(case.family)
    trials = "trials" if family.has_trials else None
    reading = {"trials": trials, "var_weights": None}
    prepared = prepare_planned(case.formula, design(case, generator), family, **reading)
    if case.censored:
        visits = np.sort(generator.uniform(0.1, 2, (2, case.rows)), axis=0)
        pilot = censor(np.linspace(0.1, 3, case.rows), visits)
        pilot[0, :2] = 2.5, np.inf  # a Cox baseline is laid out once, past every visit
        prepared, family = for_times(with_response(prepared, pilot), family, {})
        prepared = checked(prepared, family)
    prior = without_floors(build_model(prepared, family, **case.beliefs))
    pool = draw_prior(prior, 20 * repeats, generator)
    scores, warned = [], 0
    for at, response in enumerate(draw_responses(prior, pool, generator)[1]):
        if case.censored:
            response = censor(response, visits)
        elif is_absurd(family, response, prior.rows.size):
            continue
        model = build_model(with_response(prepared, response), family, **case.beliefs)
        if prepared.design.levels and "separation" in " ".join(prior_driven(model)):
            continue  # also a rule on the data. Such a posterior has the prior's heavy tails
        check_existence(model)
        posterior = sampler(model, DRAWS, CHAINS, np.random.SeedSequence([seed, at]))
        warned += bool(posterior.convergence and not posterior.convergence.converged)
        truth = replace(
            pool,
            coefficients=pool.coefficients[:, [at]],
            hyperparameters=pool.hyperparameters[:, [at]],
            effects=tuple(effect[:, [at]] for effect in pool.effects),
        )
        true, drawn = quantities(model, truth, response), quantities(model, posterior, response)
        scores.append({name: _score(true[name], drawn[name], generator) for name in true})
        if len(scores) == repeats:
            return pd.DataFrame(scores), warned
    raise AssertionError("nearly all of the data sets are absurd")


def _score(truth, draws, generator):
    assert not np.isnan(draws).any()
    rank = np.sum(draws < truth) + generator.random() * (1 + np.sum(draws == truth))
    return special.ndtri(rank / (len(draws) + 1))


def p_value(scores):
    """The least p-value of any quantity's mean, size or shape, times their number; and whose."""
    found = {}
    for name, column in scores.items():
        z = column.dropna().to_numpy()
        below = stats.chi2.cdf(z @ z, len(z))
        found[f"{name}: mean {z.mean():.2f}"] = 2 * special.ndtr(-abs(z.sum()) / len(z) ** 0.5)
        found[f"{name}: size {np.mean(z * z) ** 0.5:.2f}"] = 2 * min(below, 1 - below)
        found[f"{name}: shape"] = stats.kstest(z, "norm").pvalue
    worst = min(found, key=found.get)
    return found[worst] * len(found), worst
