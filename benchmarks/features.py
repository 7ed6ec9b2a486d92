"""Seconds and peak memory of every feature, by interface: `python -m benchmarks.features [CASE]`.

Each case runs in a process of its own, after a small fit that loads the compiled code.
"""

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import priorwise as pw

# rows, slopes, family, further terms, levels of g
CASES = {
    "tiny": (30, 3, "gaussian", "", 2),
    "wide": (3000, 300, "gaussian", "", 2),
    "factor": (20_000, 3, "gaussian", " + g", 300),
    "tall": (1_000_000, 10, "gaussian", "", 2),
    "counts": (2000, 8, "negative_binomial", "", 2),
    "outliers": (10_000, 8, "student", "", 2),
    "logistic-10k": (10_000, 10, "binomial", "", 2),
    "logistic-100k": (100_000, 10, "binomial", "", 2),
    "logistic-1m": (1_000_000, 10, "binomial", "", 2),
    "groups-1k": (5000, 3, "gaussian", " + (1 | g)", 1000),
    "groups-10k": (50_000, 3, "gaussian", " + (1 | g)", 10_000),
    "poisson-groups-1k": (5000, 3, "poisson", " + (1 | g)", 1000),
    "poisson-groups-10k": (50_000, 3, "poisson", " + (1 | g)", 10_000),
}


def make(
    rows: int, slopes: int, family: str, terms: str, levels: int
) -> tuple[str, pd.DataFrame, dict]:
    """A formula, data and options, with a right belief on one slope and a wrong one on another."""
    generator = np.random.default_rng(0)
    x, level = generator.standard_normal((rows, slopes)), generator.integers(levels, size=rows)
    eta = x[:, :3] @ [0.3, -0.2, 0.1] + bool(terms) * generator.normal(0, 0.5, levels)[level]
    ones = np.ones(rows)
    y = pw.families.resolve(family).sample(eta, ones, 0.7 * ones, generator)
    data = pd.DataFrame(x).add_prefix("x").assign(y=y, g=np.char.add("g", level.astype(str)))
    priors = {"x0": pw.LPTN(0.3, 2 / rows**0.5), "x1": pw.LPTN(40 / rows**0.5, 1 / rows**0.5)}
    formula = "y ~ " + " + ".join(data.columns[:slopes]) + terms
    return formula, data, {"family": family, "priors": priors}


def run(name: str, folder: Path) -> None:
    _, slopes, family, terms, _ = CASES[name]
    formula, data, options = make(600, min(slopes, 5), family, terms, 60)
    pw.fit(formula, data, **options, seed=1).conflicts()
    formula, data, options = make(*CASES[name])
    times = []

    def timed(label, action):
        start = time.perf_counter()
        answer = action()
        times.append(f"{label} {time.perf_counter() - start:.2f}")
        return answer

    fit = timed("fit", lambda: pw.fit(formula, data, **options, seed=1))
    timed("conflicts", fit.conflicts)
    timed("summary", fit.summary)
    timed("print", fit.__repr__)
    timed("predict", lambda: fit.predict(data))
    timed("loo", lambda: fit.loo(refit=0))
    timed("report", lambda: fit.report(folder / "report.html"))
    timed("save", lambda: fit.save(folder / "fit.pw"))
    timed("load", lambda: pw.load(folder / "fit.pw"))
    if not terms:
        data.to_csv(folder / "data.csv", index=False)
        command = [sys.executable, "-m", "priorwise", "fit", folder / "data.csv", formula]
        command += [f"--prior={key}={prior}" for key, prior in options["priors"].items()]
        timed("command", lambda: subprocess.check_output([*command, "--family", family]))
    if not terms and family in ("gaussian", "binomial"):
        from priorwise.sklearn import BayesianClassifier, BayesianRegressor

        estimator = (BayesianRegressor if family == "gaussian" else BayesianClassifier)(
            priors=options["priors"]
        )
        x = data.iloc[:, :slopes]
        timed("sklearn", lambda: estimator.fit(x, data.y).predict(x))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{name}: {', '.join(times)}; peak {peak:.0f} MB; converged {fit.converged}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        warnings.simplefilter("ignore", pw.PriorwiseWarning)
        with tempfile.TemporaryDirectory() as scratch:
            run(sys.argv[1], Path(scratch))
    else:
        for case in sys.argv[1:] or CASES:
            subprocess.run([sys.executable, "-m", "benchmarks.features", case], check=True)
