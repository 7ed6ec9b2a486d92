"""What became of each earlier study."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from priorwise.results.borrowed import history_worth
from priorwise.results.result import Result
from priorwise.studies.checks import failures
from priorwise.studies.checks.pooling import check_name
from priorwise.studies.conflicts import Conflict
from priorwise.studies.verdicts import URGENCY

COLUMNS = ["observations", "weight", "worth", "kept", "verdict"]


def borrowing(result: Result, found: Sequence[Conflict]) -> pd.DataFrame:
    """A row for each study. `kept` and `verdict` are those of its most troubled drift.

    A study that is contradicted in what is pooled overrides the data, whatever its drifts do.
    """
    model, rows = result.model, {}
    for study, worth in zip(model.history, history_worth(result), strict=True):
        own = (each for each in found if each.study == study.label)
        worst = min(own, key=lambda each: URGENCY.index(each.verdict), default=None)
        fate = (worst.kept, worst.verdict) if worst else (0.0, "unused")
        if check_name(study) in failures(result):
            fate = fate[0], "overrides data"
        rows[study.label or "history"] = (study.observations, study.weight, worth, *fate)
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="study"), COLUMNS)
