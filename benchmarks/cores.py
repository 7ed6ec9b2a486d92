"""Long fits on one core and on all, by the clock: `python -m benchmarks.cores [CASE]`."""

import sys
import time
from functools import partial

import joblib
import numpy as np

import priorwise as pw
from benchmarks import features
from benchmarks.workloads import WORKLOADS, Problem, with_beliefs

TARGET = 1.6  # on two cores


def simulated(*shape: object) -> Problem:
    return Problem(*features.make(*shape))


def with_draws(name: str, draws: int) -> Problem:
    problem = WORKLOADS[name].make(1)
    return Problem(problem.formula, problem.data, problem.options | {"draws": draws})


CASES = {
    "counts, 3,000,000 rows": partial(simulated, 3_000_000, 10, "negative_binomial", "", 2),
    "logistic, 5,000 × 150": partial(with_beliefs, 1, 5000, 150, "binomial"),
    "tight beliefs, 10,000 × 20": partial(with_beliefs, 1, 10_000, 20, "binomial", pw.CTN, 0.1),
    "Student errors, 10,000 × 60": partial(simulated, 10_000, 60, "student", "", 2),
    "Poisson, 1,000 groups": partial(simulated, 5000, 3, "poisson", " + (1 | g)", 1000),
    "logistic, 2,000 groups": partial(simulated, 20_000, 5, "binomial", " + (1 | g)", 2000),
    "horseshoe": partial(with_draws, "horseshoe", 1000),
    "mix, 10,000 draws": partial(with_draws, "mix", 10_000),
}


def timed(problem: Problem, jobs: int) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    fit = problem.fit(seed=1, jobs=jobs)
    return time.perf_counter() - start, fit.result.posterior.coefficients


def compare(name: str) -> bool:
    """Print the better of two runs each way. True if the draws are the same."""
    problem = CASES[name]()
    times, draws = zip(*(timed(problem, jobs) for jobs in (-1, 1, -1, 1)), strict=True)
    one, every = min(times[1::2]), min(times[::2])
    same = all(np.array_equal(draws[0], each) for each in draws)
    print(
        f"{name}: {one:.2f} s on one core, {every:.2f} s on {joblib.cpu_count()}: "
        f"{one / every:.2f} times, for a target of {TARGET}.{'' if same else ' THE DRAWS DIFFER.'}",
        flush=True,
    )
    return same


if __name__ == "__main__":
    same = [compare(name) for name in CASES if not sys.argv[1:] or sys.argv[1] in name]
    raise SystemExit(not all(same))
