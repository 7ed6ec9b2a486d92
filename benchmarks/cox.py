"""A whole Cox posterior beside lifelines' point estimate: `python -m benchmarks.cox`.

Both are timed on one core, for a second call on a new frame. The hazard is a bathtub, a third of
the rows are censored, and priorwise has its default priors and draws.
"""

import argparse
import os
import time
from collections.abc import Callable

import numpy as np
import pandas as pd

import priorwise as pw
from benchmarks.workloads import _predictors

SLOPES = 10
AGREEMENT = 0.35  # standard errors. The full likelihood is a little more efficient than the partial


def simulated(seed: int, rows: int) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    x, truth = _predictors(generator, rows, SLOPES), generator.normal(0, 0.3, SLOPES)
    early, late = generator.exponential(size=(2, rows)) * np.exp(-x @ truth)
    event = np.minimum((early / 0.3) ** 2, late**0.25)
    censoring = generator.uniform(0.2, 2, rows)
    data = pd.DataFrame(x).add_prefix("x")
    return data.assign(time=np.minimum(event, censoring), event=event < censoring)


def with_priorwise(data: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    summary = pw.fit("Surv(time, event) ~ .", data, family="cox", seed=1).summary()
    return summary["mean"], summary["sd"]


def with_lifelines(data: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    from lifelines import CoxPHFitter

    fit = CoxPHFitter().fit(data, "time", "event")
    return fit.params_, fit.standard_errors_


def timed(method: Callable, rows: int, seed: int) -> tuple[float, pd.Series, pd.Series]:
    method(simulated(seed + 1, 5000))
    data, start = simulated(seed, rows), time.process_time()
    found = method(data)
    return time.process_time() - start, *found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cox", description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    ours, mean, sd = timed(with_priorwise, given.rows, given.seed)
    theirs, estimate, error = timed(with_lifelines, given.rows, given.seed)
    gap, widths = ((mean - estimate) / error).abs().max(), (sd / error).dropna()
    print(f"priorwise {ours:.2f} s, lifelines {theirs:.2f} s: {theirs / ours:.1f}×")
    print(
        f"The slopes {'agree' if gap < AGREEMENT else 'DIFFER'}: at most {gap:.2f} standard errors "
        f"apart, with sds of {widths.min():.2f} to {widths.max():.2f} errors."
    )


if __name__ == "__main__":
    main()
