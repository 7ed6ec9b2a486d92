"""The warning that some simulated studies could not be analysed."""

from __future__ import annotations

from collections.abc import Sequence

from priorwise.errors import warn
from priorwise.studies.simulation.run import Outcomes


def warn_of_failures(outcomes: Sequence[Outcomes]) -> None:
    if reason := next((each.reason for each in outcomes if each.reason), None):
        failed, fits = sum(each.failed for each in outcomes), sum(each.fits for each in outcomes)
        interim = ", unless a later look has a posterior" * (outcomes[0].answers.shape[1] > 1)
        warn(
            f"{failed:,} of {fits:,} fits failed. They count as studies without success or "
            f"coverage{interim}. The first: {reason}"
        )
