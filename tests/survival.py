"""Simulated times, and slow likelihoods for them that share no code with the library."""

import numpy as np
import pandas as pd
from scipy import optimize, stats

import priorwise as pw

TIMED = ("cox", "weibull", "exponential", "lognormal", "loglogistic")


def trial(rows=200, seed=1, shape=1.4, effect=-0.6):
    """Weibull times in days, about a third censored, with slopes `effect` and 0.4."""
    generator = np.random.default_rng(seed)
    data = pd.DataFrame({"arm": np.arange(rows) % 2, "x": generator.normal(size=rows)})
    hazard = generator.exponential(size=rows) * np.exp(-effect * data.arm - 0.4 * data.x)
    event, end = 300 * hazard ** (1 / shape), generator.uniform(150, 900, rows)
    return data.assign(time=np.minimum(event, end), event=(event < end).astype(int))


def fit(data, family, right="arm + x", left="Surv(time, event)", **options):
    return pw.fit(f"{left} ~ {right}", data, family=family, **{"seed": 1, "draws": 500, **options})


def law(name, eta, scale):
    """SciPy's distribution, for a linear predictor and a sigma or shape."""
    return {
        "weibull": lambda: stats.weibull_min(scale, scale=np.exp(-eta / scale)),
        "exponential": lambda: stats.expon(scale=np.exp(-eta)),
        "lognormal": lambda: stats.lognorm(scale, scale=np.exp(eta)),
        "loglogistic": lambda: stats.fisk(1 / scale, scale=np.exp(eta)),
        "gaussian": lambda: stats.norm(eta, scale),
        "student": lambda: stats.t(4, eta, scale),
        "laplace": lambda: stats.laplace(eta, scale),
    }[name]()


def log_rows(found, low, high, entry):
    """Each row's log likelihood, from anything that has SciPy's `logpdf` and `sf`."""
    with np.errstate(all="ignore"):
        within = np.log(found.sf(low) - found.sf(high))
        return np.where(low == high, found.logpdf(low), within) - np.log(found.sf(entry))


def partial_likelihood(x, stop, event, start=0.0, stratum=0):
    """The estimates and standard errors of Cox's partial likelihood, for untied times."""
    x, stop, event = np.asarray(x, float), np.asarray(stop), np.asarray(event, bool)
    start, stratum = (np.broadcast_to(each, len(stop)) for each in (start, stratum))
    when = stop[event, None]
    at_risk = (start < when) & (when <= stop) & (stratum == stratum[event, None])

    def weights(beta):
        risks = at_risk * np.exp(x @ beta)
        return risks / risks.sum(axis=1, keepdims=True)

    beta = optimize.root(lambda b: (x[event] - weights(b) @ x).sum(axis=0), 0 * x[0]).x
    means = weights(beta) @ x
    information = (x.T * weights(beta).sum(axis=0)) @ x - means.T @ means
    return beta, np.sqrt(np.diag(np.linalg.inv(information)))
