"""A whole posterior beside a classical point estimate: `python -m benchmarks.point_estimates`.

Both are timed on one core, for a second call on a new frame, and priorwise has its default draws.
To add a job, put a `Job` in `JOBS`.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import priorwise as pw
from benchmarks.workloads import _predictors

SLOPES = 10
FITTED_ROWS = 20_000  # before a prediction: enough that the posterior is about the estimate
FORMULA = "y ~ " + " + ".join(f"x{at}" for at in range(SLOPES))
AGREEMENT, WIDTHS = (
    0.15,
    0.1,
)  # in standard errors, and in the ratio of sds: about 6 of Monte Carlo's

Answer = tuple[pd.Series, pd.Series]  # estimates, and their standard errors


class Job(NamedTuple):
    data: Callable[[int, float], pd.DataFrame]  # from a seed, and a share of the full size
    ours: Callable[[pd.DataFrame], Callable[[], Answer]]  # only the outer call is timed
    theirs: Callable[[pd.DataFrame], Callable[[], Answer]]
    peer: str
    target: float  # our time over theirs


def simulated(family: str, seed: int, share: float) -> pd.DataFrame:
    generator, rows = np.random.default_rng(seed), int(1_000_000 * share)
    x, truth = _predictors(generator, rows, SLOPES), np.linspace(-0.3, 0.3, SLOPES)
    eta = 0.5 + x @ truth
    if family == "binomial":
        y = (eta > generator.logistic(size=rows)) * 1
    else:
        y = generator.poisson(np.exp(eta) * generator.gamma(2, 0.5, rows))
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def with_priorwise(family: str, data: pd.DataFrame) -> Callable[[], Answer]:
    """The belief is true, and too wide beside so many rows to move the estimate."""
    fit = pw.fit(FORMULA, data, family=family, priors={"x0": pw.LPTN(-0.3, 0.1)}, seed=1)
    return lambda: (fit.summary()["mean"], fit.summary()["sd"])


def with_statsmodels(name: str, data: pd.DataFrame) -> Callable[[], Answer]:
    import statsmodels.formula.api as models

    fit = getattr(models, name)(FORMULA, data).fit(disp=False)
    return lambda: (fit.params.drop("alpha", errors="ignore"), fit.bse)


def beside_statsmodels(family: str, name: str) -> Job:
    sides = partial(with_priorwise, family), partial(with_statsmodels, name)
    return Job(partial(simulated, family), *sides, f"statsmodels' {name}", 1.0)


def predict_with_priorwise(data: pd.DataFrame) -> Callable[[], Answer]:
    """The time includes a fit to the first rows, as the peer's does."""
    fit = pw.fit(FORMULA, data[:FITTED_ROWS], family="binomial", seed=1)
    found = fit.predict(data)
    return lambda: (found["mean"], found["mean_sd"])


def predict_with_statsmodels(data: pd.DataFrame) -> Callable[[], Answer]:
    import statsmodels.formula.api as models

    fit = models.logit(FORMULA, data[:FITTED_ROWS]).fit(disp=False)
    found = fit.get_prediction(data).summary_frame()
    return lambda: (found["predicted"], found["se"])


JOBS = {
    "predict": Job(
        partial(simulated, "binomial"),
        predict_with_priorwise,
        predict_with_statsmodels,
        "statsmodels' get_prediction",
        5.0,
    ),
    "logistic": beside_statsmodels("binomial", "logit"),
    "negative-binomial": beside_statsmodels("negative_binomial", "negativebinomial"),
}


def timed(job: Job, side: Callable, seed: int, share: float) -> tuple[float, Answer]:
    side(job.data(seed + 1, share / 20))
    data, start = job.data(seed, share), time.process_time()
    answer = side(data)
    return time.process_time() - start, answer()


def compare(name: str, seed: int, share: float) -> bool:
    """Print one line. True if the answers agree."""
    job = JOBS[name]
    ours, (mean, sd) = timed(job, job.ours, seed, share)
    theirs, (estimate, error) = timed(job, job.theirs, seed, share)
    mean, sd, error = (each[estimate.index] for each in (mean, sd, error))
    gap, width = np.max(np.abs((mean - estimate) / error)), np.max(np.abs(sd / error - 1))
    agree = bool(gap < AGREEMENT and width < WIDTHS)
    print(
        f"{name}: {ours:.2f} s, and {theirs:.2f} s for {job.peer}: {ours / theirs:.2f} of it, for "
        f"a target of {job.target:g}. Estimates differ by up to {gap:.2f} standard errors, and "
        f"those by {width:.0%}.{'' if agree else ' THE ANSWERS DISAGREE.'}"
    )
    return agree


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.point_estimates", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(JOBS)}; all by default")
    parser.add_argument("--share", type=float, default=1.0, help="of the full number of rows")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    if unknown := set(given.jobs).difference(JOBS):
        parser.error(f"there is no job {min(unknown)}")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    agreed = [compare(name, given.seed, given.share) for name in given.jobs or JOBS]
    raise SystemExit(not all(agreed))


if __name__ == "__main__":
    main()
