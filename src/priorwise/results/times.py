"""What `predict` and `contrast` mean in a model of times to an event."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.families.censoring import Censorable, is_timed
from priorwise.families.laws import law_arguments, law_of
from priorwise.numerics.arrays import Floats
from priorwise.results.predictor import PredictorDraws

NO_MEAN = (
    "A log-logistic law has no finite mean once sigma reaches 1, as it does in some of the draws. "
    "survival() and restricted_mean() give finite answers."
)


def time_label(family: Family, kind: str | None = None) -> str | None:
    """The heading of a table of predictions, or of a contrast of this kind."""
    if (law := law_of(family)) is None or not is_timed(family):
        return None
    limit = f" up to {law.horizon:.6g}" * (law.horizon < np.inf)
    headings = {
        None: f"time to event{limit}",
        "difference": f"difference in mean time{limit}",
        "ratio": f"ratio of mean times{limit}",
    }
    return headings.get(kind, "hazard ratio")


def new_times(family: Family, eta: Floats, size: Floats, scale: Floats, levels: Floats) -> Floats:
    """The times that leave these shares still to come, one for each draw."""
    law, (eta, scale) = law_of(family), law_arguments(family, eta, scale)
    assert law is not None
    return np.minimum(law.value_at(-np.log(levels), eta, size, scale), law.horizon)


def check_hazard_ratio(family: Family, rows: Rows, base: Rows, average: bool) -> None:
    """Refuse a hazard ratio that would change with time."""
    cause = ""
    if not (isinstance(family, Censorable) and family.proportional):
        cause = "this model's hazards are not proportional"
    elif average:
        cause = "the hazard ratio of two mixed populations changes with time"
    elif rows.censored and (rows.response[:, 3] != base.response[:, 3]).any():
        cause = "rows in different strata have different baselines"
    if cause:
        raise PriorwiseError(
            f"There is no one hazard ratio, since {cause}. Use survival() or restricted_mean()."
        )


def time_values(
    family: Family, kind: str, predictor: PredictorDraws, alike: bool
) -> Callable[[Rows, slice], Floats] | None:
    """What a contrast compares, where that is not simply the mean response.

    Rows are `alike` if no variance weights give them different sigmas.
    """

    def relative_risks(rows: Rows, part: slice) -> Floats:
        eta = predictor(rows, part)
        return np.exp(eta[:, 0] if family.ancillary else eta)

    def finite_means(rows: Rows, part: slice) -> Floats:
        if kind == "ratio" and not family.further and alike:
            return family.mean(predictor(rows, part))  # the medians, which are in proportion
        if np.isinf(means := predictor.means(rows, part)).any():
            raise PriorwiseError(NO_MEAN)
        return means

    if kind == "hazard_ratio":
        return relative_risks
    law = law_of(family)
    return finite_means if law and law.mean_can_be_infinite else None
