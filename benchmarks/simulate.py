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


VARIANTS = ("one look", "three looks", "history", "three looks and history")
LOOKS = {"looks": [1 / 3, 2 / 3, 1], "threshold": [0.9997, 0.993, 0.9775], "futility": 0.2}


def compare(seed: int, peer: bool) -> Iterator[str]:
    """A line of the report for each family and variant. nutpie always fits the plain trial."""
    design = pd.DataFrame({"treated": np.repeat([0, 1], [50, 100])})
    for family, (truth, belief) in TRIALS.items():
        priors = {"Intercept": belief, "treated": pw.Normal(0, 5)}
        sample, generator = pw.families.resolve(family).sample, np.random.default_rng(seed)
        y = sample(
            truth["Intercept"] + truth["treated"] * design["treated"].to_numpy(), 1, 1, generator
        )
        old = pd.DataFrame(
            {"treated": 0, "y": sample(np.full(200, truth["Intercept"]), 1, 1, generator)}
        )
        trial = Problem("y ~ treated", design.assign(y=y), {"family": family, "priors": priors})
        theirs = FITS * _nutpie_seconds(trial, seed) if peer else None
        for variant in VARIANTS:
            plan = {"truth": truth, "priors": {"LPTN": priors}, "success": "treated > 0"}
            plan |= LOOKS if "looks" in variant else {}
            if "history" in variant:
                plan |= {
                    "history": pw.History(old),
                    "priors": {"drift": {"treated": priors["treated"]}},
                }
            seconds = _seconds(design, plan | {"family": family}, seed)
            line = f"simulate, {family}, {variant}: {STUDIES:,} trials in {seconds:.2f} s"
            if theirs:
                line += (
                    f", {FITS} nutpie fits in {theirs:.1f} s: {theirs / seconds:.1f}× (target 1×)"
                )
            yield line


def _seconds(design: pd.DataFrame, plan: dict, seed: int) -> float:
    pw.simulate("y ~ treated", design, **plan, studies=20, seed=seed + 1)
    start = time.perf_counter()
    pw.simulate("y ~ treated", design, **plan, studies=STUDIES, seed=seed)
    return time.perf_counter() - start


def _nutpie_seconds(trial: Problem, seed: int) -> float:
    from benchmarks import nuts

    return min(nuts.sample(target_of(trial), 1000, seed + at).seconds for at in range(TIMED_FITS))
