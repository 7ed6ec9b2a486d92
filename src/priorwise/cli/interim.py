"""`priorwise interim`."""

from __future__ import annotations

from json import dumps
from pathlib import Path
from typing import Any

from priorwise.cli.options import Repeated, Switch, data_path
from priorwise.cli.saved import open_fit
from priorwise.cli.trial import criteria
from priorwise.errors import PriorwiseError


def interim(
    fit: Path,
    remaining: str | None = None,
    /,
    *,
    success: Repeated,
    threshold: float | None = None,
    follow_up: str | None = None,
    studies: int | None = None,
    jobs: int | None = None,
    json: Switch = False,
) -> None:
    """Give the chance that a study which is under way will succeed.

    Args:
        fit: A file from `fit --save --save-rows`, of the rows so far.
        remaining: A table of the rows still to come, in any format that `fit` reads. For
            times to an event, it gives each new patient's follow-up, and is left out if none enter.
        success: An event, as in "treated > 0". Repeat it as for `simulate`.
        threshold: The finished study succeeds if the event's probability is above this, 0.975 by
            default.
        follow_up: For times to an event, how much longer the censored patients are followed: a
            number, or a file of one column with a number for each row of the fitted table.
        studies: Completions to simulate: by default 10,000, or 1,000 if each needs a full fit.
        jobs: Processes to use, or -1 for every core.
        json: Print the result as JSON, at full precision.
    """
    from priorwise.api.boundary import public
    from priorwise.api.interim import probability_of_success

    fitted = open_fit(fit, None)
    rows, longer = remaining and data_path(remaining), follow_up and _follow_up(follow_up)
    chance, error = public(probability_of_success)(
        fitted.result, rows, criteria(success), threshold, studies, longer, jobs=jobs
    )
    words = f"Probability of success: {chance:.1%} ± {error:.1%} (Monte Carlo error)"
    print(dumps({"probability_of_success": chance, "mcse": error}) if json else words)


def _follow_up(text: str) -> Any:
    from priorwise.api.planned import load

    try:
        return float(text)
    except ValueError:
        table = load(data_path(text))
    if table.shape[1] != 1:
        raise PriorwiseError(
            f"--follow-up takes a number, or a file of one column. {text} has more."
        )
    return table.iloc[:, 0].to_numpy()
