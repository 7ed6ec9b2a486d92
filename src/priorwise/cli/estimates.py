"""`priorwise estimates`."""

from __future__ import annotations

from pathlib import Path

import priorwise
from priorwise.cli.fit import show
from priorwise.cli.options import PriorOptions, Repeated, Switch, check_threshold
from priorwise.cli.outputs import check_outputs
from priorwise.cli.report import ReportOptions


def estimates(
    table: Path,
    /,
    *,
    covariance: Path | None = None,
    df: float | None = None,
    ratio: str | None = None,
    beliefs: PriorOptions | None = None,
    bound: Repeated = (),  # type: ignore[assignment]
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    jobs: int | None = None,
    json: Switch = False,
    save: Path | None = None,
    page: ReportOptions | None = None,
    conclusion: str | None = None,
    threshold: float | None = None,
) -> None:
    """Combine a table of another tool's estimates with beliefs.

    Args:
        table: A file with a row for each estimate, and the columns term, estimate and se.
        covariance: A file of their covariance, in place of se. Its header and its first column
            hold the terms.
        df: The degrees of freedom of Student's tails. By default they are normal.
        ratio: Such as "hazard ratio", if the estimates are its logarithms.
        bound: NAME=LOW:HIGH, a hard limit. Leave a side open, as in "price=:0". Repeatable.
        draws: Kept draws in each chain.
        chains: Independent chains.
        seed: Fixes every random step.
        jobs: The most cores to use. By default all are.
        json: Print the results as JSON, at full precision.
        save: Write the fit to this file.
        conclusion: An event, such as "dose > 0", whose probability to give, with the beliefs
            and without them. A report leads with it.
        threshold: Say whether that probability is above this, below it, or too close to tell.
    """
    from priorwise.cli import parsing

    beliefs, page = beliefs or PriorOptions(), page or ReportOptions()
    check_threshold(threshold, conclusion)
    check_outputs([save, page.report], [table, covariance, beliefs.priors, *page.checked_inputs()])
    fitted = priorwise.from_estimates(
        table,
        covariance,
        df=df,
        priors=parsing.priors(beliefs.prior, beliefs.priors),
        bounds=parsing.bounds(bound),
        ratio=ratio,
        draws=draws,
        chains=chains,
        seed=seed,
        jobs=jobs,
    )
    if save:
        fitted.save(save)
    show(fitted, page, json, conclusion, threshold)
