"""The simulated problems that are timed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, signal, special

import priorwise as pw


@dataclass(frozen=True)
class Problem:
    """The arguments of one `pw.fit` call."""

    formula: str
    data: pd.DataFrame
    options: dict[str, Any] = field(default_factory=dict)

    def fit(self, **settings: Any) -> Any:
        return pw.fit(self.formula, self.data, **self.options, **settings)


@dataclass(frozen=True)
class Workload:
    """`make(seed)` gives new data. The target is a ratio to the fastest of the peers."""

    make: Callable[[int], Problem]
    target: float
    peers: tuple[str, ...] = ("nutpie",)


def _predictors(generator: np.random.Generator, rows: int, slopes: int) -> np.ndarray:
    root = linalg.cholesky(linalg.toeplitz(0.5 ** np.arange(slopes)))
    return generator.standard_normal((rows, slopes)) @ root


def _problem(x: np.ndarray, y: np.ndarray, **options: Any) -> Problem:
    names = [f"x{column}" for column in range(x.shape[1])]
    return Problem("y ~ " + " + ".join(names), pd.DataFrame(x, columns=names).assign(y=y), options)


def with_beliefs(
    seed: int,
    rows: int,
    slopes: int,
    family: str = "gaussian",
    belief: Callable[[float, float], Any] = pw.LPTN,
    width: float = 1.0,
    distance: float = 10.0,
) -> Problem:
    """A belief on each true slope, but for two that are moved. Both are in standard errors."""
    generator = np.random.default_rng(seed)
    x, truth = _predictors(generator, rows, slopes), generator.normal(0, 0.3, slopes)
    eta, information = 0.5 + x @ truth, np.ones(rows)
    if family == "binomial":
        chance = special.expit(eta)
        y, information = generator.binomial(1, chance), chance * (1 - chance)
    elif family == "ordinal":  # of five levels, for which a row's information is nearly 1/3
        y, information = (
            np.digitize(eta + generator.logistic(size=rows), [-1, 0, 1, 2]),
            information / 3.2,
        )
    elif family == "weibull":  # of shape 1.5. A third are censored, and only events inform
        y, end = (generator.exponential(size=(2, rows)) * [np.exp(-eta), 1.4 + 0 * eta]) ** (2 / 3)
        y, information = np.minimum(y, end), 1.0 * (y < end)
    elif family == "zero_inflated_poisson":  # about a quarter are extra zeros, which do not inform
        counted = generator.logistic(size=rows) > 0.5 * x[:, 0] - 1
        y, information = counted * generator.poisson(np.exp(eta)), counted * np.exp(eta)
    else:
        y = eta + generator.standard_normal(rows)
    if family == "lptn":
        y[generator.choice(rows, rows // 20, replace=False)] += 15
    full = np.column_stack([np.ones(rows), x])
    error = np.sqrt(np.diag(np.linalg.inv((full.T * information) @ full)))[1:]
    centre = truth + distance * error * (np.arange(slopes) < 2)
    priors = {f"x{j}": belief(centre[j], width * error[j]) for j in range(slopes)}
    problem = _problem(x, y, family=family, priors=priors)
    if family != "weibull":
        return problem
    formula = problem.formula.replace("y", "Surv(y, event)", 1)
    return Problem(formula, problem.data.assign(event=information), problem.options)


def zero_inflated(seed: int) -> Problem:
    base = with_beliefs(seed, 2000, 10, "zero_inflated_poisson")
    return Problem(base.formula + "; zero ~ x0", base.data, base.options)


def sparse(seed: int, rows: int, slopes: int, signals: int, prior: Any) -> Problem:
    generator = np.random.default_rng(seed)
    x, truth = _predictors(generator, rows, slopes), np.zeros(slopes)
    x = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
    truth[generator.choice(slopes, signals, replace=False)] = np.linspace(0.15, 2, signals)
    return _problem(x, 0.5 + x @ truth + generator.standard_normal(rows), priors=prior)


def grouped(seed: int) -> Problem:
    """2,000 rows, 5 slopes with beliefs, and 100 groups whose effects have a spread of 0.5."""
    base, generator = with_beliefs(seed, 2000, 5), np.random.default_rng([seed, 1])
    level, effects = generator.integers(100, size=2000), generator.normal(0, 0.5, 100)
    data = base.data.assign(y=base.data.y + effects[level], g=[f"g{j}" for j in level])
    return Problem(base.formula + " + (1 | g)", data, base.options)


def grouped_binomial(seed: int) -> Problem:
    """The same design with yes/no outcomes, whose effects cannot be integrated out."""
    base, generator = with_beliefs(seed, 2000, 5, "binomial"), np.random.default_rng([seed, 1])
    level, effects = generator.integers(100, size=2000), generator.normal(0, 0.5, 100)
    truth = [belief.loc for belief in base.options["priors"].values()]
    eta = 0.5 + base.data.iloc[:, 2:5] @ truth[2:] + effects[level]
    data = base.data.assign(y=generator.binomial(1, special.expit(eta)), g=level)
    return Problem(base.formula + " + (1 | g)", data, base.options)


def correlated(seed: int) -> Problem:
    """`grouped` with a slope of x0 in each group too: sds of 0.5 and 0.3, correlated at 0.5."""
    base, generator = with_beliefs(seed, 2000, 5), np.random.default_rng([seed, 1])
    level = generator.integers(100, size=2000)
    effects = generator.multivariate_normal([0, 0], [[0.25, 0.075], [0.075, 0.09]], 100)[level]
    y = base.data.y + effects[:, 0] + effects[:, 1] * base.data.x0
    old = base.options["priors"]["x0"]
    error = float(np.hypot(old.scale, 0.3 / np.sqrt(100)))  # the spread of slopes adds to it
    priors = base.options["priors"] | {"x0": pw.LPTN(old.loc + 10 * (error - old.scale), error)}
    data = base.data.assign(y=y, g=[f"g{j}" for j in level])
    return Problem(base.formula + " + (x0 | g)", data, {"priors": priors})


def smooth(seed: int) -> Problem:
    """1,000 rows, 5 slopes with beliefs, and one period of a sine."""
    base, t = with_beliefs(seed, 1000, 5), np.random.default_rng([seed, 1]).random(1000)
    data = base.data.assign(y=base.data.y + np.sin(2 * np.pi * t), t=t)
    return Problem(base.formula + " + s(t)", data, base.options)


def _correlated_errors(
    generator: np.random.Generator, x: np.ndarray, lower: np.ndarray, kept: np.ndarray
) -> Problem:
    """For x (series, times, slopes) and the errors' Cholesky factor: `with_beliefs` on kept rows.

    Those must be each series' first.
    """
    slopes, truth = x.shape[-1], generator.normal(0, 0.3, x.shape[-1])
    y = 0.5 + x @ truth + generator.standard_normal(kept.shape) @ lower.T
    full = np.concatenate([np.ones((*kept.shape, 1)), x], axis=-1)
    white = np.array([linalg.solve_triangular(lower, own, lower=True) for own in full])[kept]
    error = np.sqrt(np.diag(np.linalg.inv(white.T @ white)))[1:]
    centre = truth + 10 * error * (np.arange(slopes) < 2)
    priors = {f"x{j}": pw.LPTN(centre[j], error[j]) for j in range(slopes)}
    base, (series, time) = _problem(x[kept], y[kept], priors=priors), np.nonzero(kept)
    return Problem(base.formula, base.data.assign(id=series, t=time), base.options)


def autoregression(seed: int) -> Problem:
    """One series of 2,000 rows with 10 slopes, whose errors are correlated at 0.7."""
    generator, powers = np.random.default_rng(seed), 0.7 ** np.arange(2000)
    lower = np.tril(linalg.toeplitz(powers)) * np.sqrt(1 - 0.49 * (np.arange(2000) > 0))
    x = _predictors(generator, 2000, 10)[None]
    base = _correlated_errors(generator, x, lower, np.ones((1, 2000), bool))
    return Problem(base.formula + " + ar(t)", base.data, base.options)


def repeated_measures(seed: int) -> Problem:
    """400 patients at four visits, of whom a fifth drop out. Five slopes vary from row to row."""
    generator = np.random.default_rng(seed)
    lower = np.linspace(1, 1.6, 4)[:, None] * np.linalg.cholesky(
        linalg.toeplitz([1, 0.7, 0.6, 0.5])
    )
    visits = np.where(generator.random(400) < 0.2, generator.integers(1, 4, 400), 4)
    x = _predictors(generator, 1600, 5).reshape(400, 4, 5)
    base = _correlated_errors(generator, x, lower, np.arange(4) < visits[:, None])
    return Problem(base.formula + " + unstructured(t | id)", base.data, base.options)


def media_mix(seed: int) -> Problem:
    """Three years of four channels, off in a fifth of the weeks. Each has a belief that holds."""
    generator = np.random.default_rng(seed)
    spend = generator.gamma(2, 50, (4, 156)) * (generator.random((4, 156)) < 0.8)
    truth = zip(spend, [0.7, 0.5, 0.3, 0.6], [120, 80, 60, 100], [40, 30, 20, 25], strict=True)
    y, priors = generator.normal(100, 2, 156), {}
    for channel, (x, decay, half, top) in enumerate(truth):
        stock = signal.lfilter([1 - decay], [1, -decay], x)
        y += top * stock / (stock + half)
        priors[f"saturate(adstock(x{channel}, week))"] = pw.LPTN(top, top / 5)
    data = _problem(spend.T, y).data.assign(week=np.arange(156))
    return Problem("y ~ " + " + ".join(priors), data, {"priors": priors})


_EITHER_FORM = ("nutpie", "nutpie non-centred")

WORKLOADS = {
    "lptn": Workload(partial(with_beliefs, rows=1000, slopes=10), 10),
    "ctn-tight": Workload(
        partial(with_beliefs, rows=1000, slopes=10, belief=pw.CTN, width=0.1, distance=4), 120
    ),
    "large": Workload(partial(with_beliefs, rows=100_000, slopes=50), 3),
    "logistic": Workload(partial(with_beliefs, rows=5000, slopes=20, family="binomial"), 18),
    "logistic-small": Workload(partial(with_beliefs, rows=100, slopes=10, family="binomial"), 10),
    "ordinal": Workload(partial(with_beliefs, rows=2000, slopes=10, family="ordinal"), 10),
    "weibull": Workload(partial(with_beliefs, rows=2000, slopes=10, family="weibull"), 10),
    "zero-inflated": Workload(zero_inflated, 10),
    "outliers": Workload(partial(with_beliefs, rows=1000, slopes=10, family="lptn"), 5),
    "horseshoe": Workload(
        partial(sparse, rows=200, slopes=500, signals=10, prior=pw.Horseshoe()),
        80,
        ("nutpie non-centred", "Gibbs horseshoe"),
    ),
    "lasso": Workload(
        partial(sparse, rows=500, slopes=50, signals=10, prior=pw.Lasso()),
        3,
        ("nutpie", "Gibbs lasso"),
    ),
    "groups": Workload(grouped, 14, _EITHER_FORM),
    "groups-binomial": Workload(grouped_binomial, 10, _EITHER_FORM),
    "correlated": Workload(correlated, 10, (*_EITHER_FORM, "nutpie marginal")),
    "smooth": Workload(smooth, 6, _EITHER_FORM),
    "ar": Workload(autoregression, 10),
    "mmrm": Workload(repeated_measures, 5),
    "mix": Workload(media_mix, 5),
}
