"""10,000 simulated two-arm trials, beside 100 nutpie fits of one."""

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd

import priorwise as pw
from benchmarks.target import target_of
from benchmarks.workloads import Problem

STUDIES, FITS = 10_000, 100
TIMED_FITS = 3  # each needs compiling, which is not timed; the fastest stands for all
# The truth has middling power, at which the most studies are borderline.
TRIALS = {
    "gaussian": ({"Intercept": 0.0, "treated": 0.3, "sigma": 1.0}, pw.LPTN(0, 0.1)),
    "binomial": ({"Intercept": -1.0, "treated": 0.6}, pw.LPTN(-1, 0.2)),
}


def compare(seed: int, peer: bool) -> Iterator[str]:
    """A line of the report for each family."""
    design = pd.DataFrame({"treated": np.repeat([0, 1], [50, 100])})
    for family, (truth, belief) in TRIALS.items():
        priors = {"Intercept": belief, "treated": pw.Normal(0, 5)}
        plan = {"truth": truth, "priors": {"LPTN": priors}, "success": "treated > 0"}
        pw.simulate("y ~ treated", design, **plan, family=family, studies=20, seed=seed + 1)
        start = time.perf_counter()
        pw.simulate("y ~ treated", design, **plan, family=family, studies=STUDIES, seed=seed)
        seconds = time.perf_counter() - start
        line = f"simulate, {family}: {STUDIES:,} trials in {seconds:.2f} s"
        if peer:
            eta = truth["Intercept"] + truth["treated"] * design["treated"].to_numpy()
            y = pw.families.resolve(family).sample(eta, 1, 1, np.random.default_rng(seed))
            trial = Problem("y ~ treated", design.assign(y=y), {"family": family, "priors": priors})
            theirs = FITS * _nutpie_seconds(trial, seed)
            line += f", {FITS} nutpie fits in {theirs:.1f} s: {theirs / seconds:.1f}× (target 1×)"
        yield line


def _nutpie_seconds(trial: Problem, seed: int) -> float:
    from benchmarks import nuts

    return min(nuts.sample(target_of(trial), 1000, seed + at).seconds for at in range(TIMED_FITS))
