"""`priorwise interim`."""

from __future__ import annotations

from json import dumps
from pathlib import Path

import priorwise
from priorwise.cli.options import Repeated, Switch, data_path
from priorwise.cli.trial import criteria
from priorwise.errors import PriorwiseError


def interim(
    fit: Path,
    remaining: str,
    /,
    *,
    success: Repeated,
    threshold: float | None = None,
    studies: int | None = None,
    jobs: int = 1,
    json: Switch = False,
) -> None:
    """Give the chance that a study which is under way will succeed.

    Args:
        fit: A file from `fit --save --save-rows`, of the rows so far.
        remaining: A table of the rows still to come, in any format that `fit` reads.
        success: An event, as in "treated > 0". Repeat it as for `simulate`.
        threshold: The finished study succeeds if the event's probability is above this, 0.975 by
            default.
        studies: Completions to simulate: by default 10,000, or 1,000 if each needs a full fit.
        jobs: Processes to use, or -1 for every core.
        json: Print the result as JSON, at full precision.
    """
    from priorwise.api.boundary import public
    from priorwise.api.interim import probability_of_success
    from priorwise.numerics.threads import one_thread

    fitted = priorwise.load(fit)
    if not isinstance(fitted, priorwise.Fit):
        raise PriorwiseError(f"{fit} holds an average of models. Save a single fit.")
    with one_thread():
        chance, error = public(probability_of_success)(
            fitted.result, data_path(remaining), criteria(success), threshold, studies, jobs
        )
    words = f"Probability of success: {chance:.1%} ± {error:.1%} (Monte Carlo error)"
    print(dumps({"probability_of_success": chance, "mcse": error}) if json else words)
