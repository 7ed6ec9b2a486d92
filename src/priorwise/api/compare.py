"""`compare`: several fits in; a table out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from priorwise.api.boundary import public
from priorwise.api.fitted import Fit
from priorwise.errors import PriorwiseError, warn
from priorwise.studies.comparison import by_evidence, by_loo, check_comparable
from priorwise.studies.loo_sets import common_sets


@public
def compare(fits: Mapping[Any, Fit], *, refit: int = 10, jobs: int | None = None) -> pd.DataFrame:
    """Rank fits to the same rows by leave-one-out, with Bayes factors where those are valid.

    If any fit's rows depend on each other, all the fits leave its sets of rows out whole.

    Args:
        fits: Two or more fits, by name.
        refit: The most unreliable rows to refit for each.
        jobs: Processes for those refits; -1 uses every core.
    """
    if not (
        isinstance(fits, Mapping)
        and len(fits) > 1
        and all(isinstance(f, Fit) for f in fits.values())
    ):
        raise PriorwiseError(
            'compare takes two or more fits by name, as in compare({"small": one, "large": other}).'
        )
    results = {name: fit.result for name, fit in fits.items()}
    check_comparable(results)
    sets = common_sets(results)
    loos = {name: fit._loo(refit, jobs, sets) for name, fit in fits.items()}
    for name, loo in loos.items():
        if loo.unreliable:
            warn(f"{name}: {loo.caveat}")
    table = by_loo(loos)
    ranked = {name: results[name] for name in table.index}
    factors, errors, notes = by_evidence(ranked, lambda name: fits[name]._evidence())
    return table.assign(log_bayes_factor=factors, bayes_factor_mcse=errors, note=notes)
