"""A fit as plain values that JSON can hold, at full precision."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from priorwise.model.describe import effective_priors
from priorwise.present.approximation import approximation_record, approximation_sentence
from priorwise.present.beliefs import chance_caveat, conflict_warning, explain
from priorwise.present.checks import misfit_warnings
from priorwise.present.conclusion import conclusion_record
from priorwise.present.convergence import convergence_warning
from priorwise.present.overview import caveats
from priorwise.present.ratios import belief_record, estimate_records
from priorwise.results.ratios import Ratios
from priorwise.results.result import Result
from priorwise.studies.borrowing import borrowing
from priorwise.studies.checks import findings
from priorwise.studies.conflicts import Conflict, conflict_table


def record(
    result: Result,
    summary: pd.DataFrame,
    found: Sequence[Conflict],
    conclusion: pd.DataFrame | None,
) -> dict[str, Any]:
    """All that the printout says. A number that is not finite becomes None."""
    design, check = result.design, result.posterior.convergence
    chains, draws = result.posterior.hyperparameters.shape[:2]
    rows = zip(conflict_table(found).to_dict("records"), found, strict=True)
    checked = findings(result)
    others = convergence_warning(check), conflict_warning(found, checked)
    notes = [approximation_sentence(result), *result.notes, *caveats(result), chance_caveat(found)]
    values = {
        "formula": design.formula,
        "family": result.model.family.describe(),
        "event": design.event,
        "references": dict(result.layout.references),
        "rows": int(result.prepared.count),
        "dropped": int(result.prepared.dropped),
        "approximation": approximation_record(result),
        "priors": [
            {"key": key, "prior": text} for key, text in effective_priors(result.model, design)
        ],
        "method": result.posterior.method,
        "method_reason": result.posterior.reason or None,
        "chains": chains,
        "draws": draws,
        "seed": result.seed,
        "converged": check is None or bool(check.converged),
        "not_converged": [] if check is None or check.converged else list(check.troubled),
        "summary": summary.to_dict("index"),
        "ratios": estimate_records(summary, Ratios(result).of_coefficients(summary.index)),
        "checks": {name: each.row for name, each in checked.items()},
        "conflicts": [row | _details(each) for row, each in rows],
        "warnings": [*misfit_warnings(result), *filter(None, others)],
        "notes": list(filter(None, notes)),
    }
    if not design.has_formula:
        values |= dict.fromkeys(["formula", "family", "rows", "dropped"])
    if result.model.history:
        values["history"] = borrowing(result, found).reset_index().to_dict("records")
    if conclusion is not None:
        values["conclusion"] = conclusion_record(conclusion)
    return finite(values)


def _details(conflict: Conflict) -> dict[str, Any]:
    return {
        "widening": conflict.widening,
        "p_widened": conflict.p_widened,
        "ratio": belief_record(conflict),
        "modes": [mode._asdict() for mode in conflict.modes],
        "explanation": explain(conflict),
    }


def finite(value: Any) -> Any:
    """Nested lists and dictionaries with None for NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: finite(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [finite(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
