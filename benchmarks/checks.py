"""How often the checks of a model speak, and how often a true belief is blamed.

Every study has a true slope of 0.3 for `x`. A right model should be spoken of in 5% of studies or
fewer, and a wrong one in 95% or more. With `--beliefs`, each fit gets a belief on `x` that is true
and tight, which is the hardest case: it is blamed for all of the data's error.
"""

import argparse
import time
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from scipy import signal, special

import priorwise as pw
from priorwise.studies.verdicts import BLAMED

SLOPE = 0.3


def series(generator, shape, correlation):
    """Stationary AR(1) values of variance 1, along the last axis."""
    steps = generator.normal(size=shape)
    steps[..., 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], steps).ravel()


def table(generator, rows):
    x, z = generator.normal(size=(2, rows))
    return pd.DataFrame({"x": x, "z": z, "week": np.arange(rows)})


def drawn(family, rows, scale=0.5, level=0.5, trials=None):
    """Responses from the family that is then fitted."""

    def study(generator):
        data, law = table(generator, rows), pw.families.resolve(family)
        size = generator.integers(1, trials, rows) if trials else np.ones(rows)
        y = law.sample(level + SLOPE * data.x.to_numpy(), size, np.array(scale), generator)
        options = {"family": family} | ({"trials": "n"} if trials else {})
        return "y ~ x + z", data.assign(y=np.clip(y, -1e30, 1e30), n=size), options

    return study


def panel(generator, units, times, correlation=0.0, term="", spread=0.0, family="gaussian"):
    unit, week = np.divmod(np.arange(units * times), times)
    x = series(generator, (units, times), 0.8)
    eta = 1 + SLOPE * x + spread * generator.normal(size=units)[unit]
    errors = series(generator, (units, times), correlation)
    y = eta + errors if family == "gaussian" else generator.poisson(np.exp(eta))
    data = pd.DataFrame({"store": unit, "week": week, "x": x, "y": y})
    return f"y ~ x{term}", data, {"family": family}


def shuffled(study):
    def changed(generator):
        formula, data, options = study(generator)
        return formula, data.iloc[generator.permutation(len(data))], options

    return changed


def smooth(generator):
    data = table(generator, 150).assign(z=np.sort(generator.uniform(0, 6, 150)))
    y = SLOPE * data.x + 2 * np.sin(data.z) + generator.normal(size=150)
    return "y ~ x + s(z)", data.assign(y=y), {}


def weighted(generator, option):
    data = table(generator, 100).assign(w=generator.integers(1, 10, 100))
    errors = generator.normal(size=100) / np.sqrt(data.w if option == "var_weights" else 1)
    return "y ~ x + z", data.assign(y=SLOPE * data.x + errors), {option: "w"}


def tabulated(generator):
    x = generator.integers(0, 4, 500)
    counts = pd.DataFrame({"x": x, "y": generator.poisson(np.exp(SLOPE * x))}).value_counts()
    options = {"family": "poisson", "freq_weights": "count"}
    return "y ~ x", counts.sort_index().reset_index(), options


def shrunk(generator, prior):
    data = pd.DataFrame(generator.normal(size=(60, 80))).add_prefix("z")
    data["x"] = generator.normal(size=60)
    y = SLOPE * data.x + 2 * data.z0 - data.z1 + generator.normal(size=60)
    return "y ~ .", data.assign(y=y), {"priors": {"*": prior}}


def spreading(generator, term):
    data = table(generator, 200)
    y = SLOPE * data.x + np.exp(0.6 * data.x) * generator.normal(size=200)
    return f"y ~ x + z{term}", data.assign(y=y), {}


def ordered(generator, by, curve):
    """Rows that are sorted by a column, and have no time."""
    data = table(generator, 200).drop(columns="week").assign(grid=np.linspace(-2, 2, 200))
    data["dose"] = generator.integers(-3, 4, 200)
    bend = curve * data[by] ** 2 if curve else 0
    data["y"] = SLOPE * data.x + bend + generator.normal(size=200)
    return f"y ~ x + {by if curve else 'z'}", data.sort_values(by), {}


def correlated(generator, rows, of_x=0.8):
    x = series(generator, (rows,), of_x)
    y = 1 + SLOPE * x + series(generator, (rows,), 0.8)
    return "y ~ x", pd.DataFrame({"x": x, "y": y}), {}


def trending(generator):
    x = np.arange(100)
    return "y ~ x", pd.DataFrame({"x": x, "y": SLOPE * x + series(generator, (100,), 0.8)}), {}


def dispersed(generator, rows, level, quadratic=False):
    """Five times the Poisson variance: at every mean, or at the typical one."""
    data = table(generator, rows)
    mean = np.exp(level + SLOPE * data.x)
    shape = np.exp(level) / 4 if quadratic else mean / 4
    y = generator.poisson(generator.gamma(shape, mean / shape))
    return "y ~ x + z", data.assign(y=y), {"family": "poisson"}


def extra_zeros(generator):
    data = table(generator, 200)
    y = generator.poisson(np.exp(1 + SLOPE * data.x)) * (generator.random(200) > 0.3)
    return "y ~ x + z", data.assign(y=y), {"family": "poisson"}


def varied_shares(generator):
    data = table(generator, 60).assign(n=40)
    share = special.expit(SLOPE * data.x)
    y = generator.binomial(40, generator.beta(9 * share, 9 * (1 - share)))
    return "y ~ x + z", data.assign(y=y), {"family": "binomial", "trials": "n"}


def miscoded(generator, column, rows, wrong):
    data = table(generator, rows)
    data["y"] = SLOPE * data.x + 0.3 * generator.normal(size=rows)
    data.loc[generator.choice(rows, wrong, replace=False), column] = -99.99
    return "y ~ x + z", data, {}


RIGHT = {
    **{f"gaussian, {rows} rows": drawn("gaussian", rows) for rows in (12, 30, 100, 5000)},
    **{name: drawn(name, 80) for name in ("student", "laplace", "lptn", "gamma", "beta")},
    "poisson, 20 rows": drawn("poisson", 20, level=2),
    "poisson, mean 0.2": drawn("poisson", 200, level=-1.6),
    "negative_binomial": drawn("negative_binomial", 100, 1.0, 1.5),
    "binary, rare": drawn("binomial", 300, level=-2.5),
    "binomial trials": drawn("binomial", 40, level=-1, trials=30),
    "pairs, (1 | store)": partial(panel, units=40, times=2, term=" + (1 | store)", spread=1),
    "panel, (1 | store)": partial(panel, units=20, times=8, term=" + (1 | store)", spread=1),
    "panel, C(store)": partial(panel, units=20, times=4, term=" + C(store)", spread=1),
    "panel, no effects": partial(panel, units=20, times=8),
    "counts, (1 | store)": partial(
        panel, units=15, times=6, term=" + (1 | store)", spread=0.7, family="poisson"
    ),
    "smooth": smooth,
    "var_weights": partial(weighted, option="var_weights"),
    "table of frequencies": tabulated,
    "ridge, 81 columns": partial(shrunk, prior=pw.Ridge()),
    "horseshoe, 81 columns": partial(shrunk, prior=pw.Horseshoe()),
    "sigma ~ x": partial(spreading, term="; sigma ~ x"),
    "sorted by y": partial(ordered, by="y", curve=0),
}
NO_SERIES = {  # the formula lacks a square, which must not be taken for autocorrelation
    f"sorted by {by}, curved": partial(ordered, by=by, curve=0.5) for by in ("z", "grid", "dose")
}
WRONG = {  # with the check that should speak
    **{f"ar, {n} rows": ("autocorrelation", partial(correlated, rows=n)) for n in (50, 100, 500)},
    "ar, white x": ("autocorrelation", partial(correlated, rows=100, of_x=0)),
    "ar, trend": ("autocorrelation", trending),
    "ar, panel": ("autocorrelation", partial(panel, units=12, times=20, correlation=0.8)),
    "ar, shuffled panel": (
        "autocorrelation",
        shuffled(partial(panel, units=40, times=5, correlation=0.8)),
    ),
    **{
        f"ar, panel with {term}": (
            "autocorrelation",
            partial(panel, units=20, times=12, correlation=0.8, term=f" + {term}", spread=1),
        )
        for term in ("C(store)", "(1 | store)")
    },
    "counts, 30 rows": ("dispersion", partial(dispersed, rows=30, level=2)),
    "counts, mean 1": ("dispersion", partial(dispersed, rows=100, level=0)),
    "counts, quadratic": ("dispersion", partial(dispersed, rows=100, level=2, quadratic=True)),
    "varied shares": ("dispersion", varied_shares),
    "extra zeros": ("zeros", extra_zeros),
    "unequal spread": ("unequal variance", partial(spreading, term="")),
    "-99.99 in y, 1 of 20": ("outliers", partial(miscoded, column="y", rows=20, wrong=1)),
    "-99.99 in y, 8 of 100": ("outliers", partial(miscoded, column="y", rows=100, wrong=8)),
    "-99.99 in x, 2 of 100": ("outliers", partial(miscoded, column="x", rows=100, wrong=2)),
}


def tally(study, studies, beliefs=False, seed=0):
    """In how many studies each check spoke, "any" did, and the belief was "blamed"."""
    generator, counts = np.random.default_rng(seed), Counter()
    for number in range(studies):
        formula, data, options = study(generator)
        if beliefs:
            options["priors"] = options.get("priors", {}) | {"x": pw.LPTN(SLOPE, 1e-4)}
        fit = pw.fit(formula, data, draws=250, chains=2, seed=number, **options)
        failed = [name for name, passed in fit.check()["passed"].items() if not passed]
        blamed = fit.conflicts().verdict.isin(BLAMED).any()
        counts.update([*failed, *["any"] * bool(failed), *["blamed"] * bool(blamed)])
    return counts


def cost(family, rows):
    """The CPU times of a fit and of its checks: the least of several."""
    times = []
    for seed in range(20 if rows < 10**4 else 2):
        generator = np.random.default_rng(seed)
        data = pd.DataFrame(generator.normal(size=(rows, 10))).add_prefix("x")
        eta = SLOPE * data.x0.to_numpy()
        data["y"] = pw.families.resolve(family).sample(eta, np.ones(rows), np.ones(1), generator)
        start = time.process_time()
        fit = pw.fit("y ~ .", data, family=family, priors={"x0": pw.LPTN(SLOPE, 0.1)}, seed=seed)
        middle = time.process_time()
        fit.check()
        times.append((middle - start, time.process_time() - middle))
    return np.min(times, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the cases that have one of these words")
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--beliefs", action="store_true")
    parser.add_argument("--cost", action="store_true", help="time the checks instead")
    given = parser.parse_args()
    warnings.simplefilter("ignore", pw.PriorwiseWarning)
    if given.cost:
        for family, rows in (("gaussian", 100), ("poisson", 100), ("gaussian", 10**6)):
            print(family, rows, "fit {:.4f} s, checks {:.4f} s".format(*cost(family, rows)))
        return
    kinds = {"right": RIGHT, "curved": NO_SERIES, "wrong": {k: v[1] for k, v in WRONG.items()}}
    for kind, cases in kinds.items():
        for name, study in cases.items():
            if not given.names or any(word in f"{kind} {name}" for word in given.names):
                counts = tally(study, given.studies, given.beliefs).most_common()
                rates = ", ".join(f"{key} {count / given.studies:.1%}" for key, count in counts)
                print(f"{kind:6} {name:28} {rates}", flush=True)


if __name__ == "__main__":
    main()
