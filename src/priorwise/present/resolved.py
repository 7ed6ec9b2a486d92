"""The model as it was resolved: what was fitted, to what, and how."""

from __future__ import annotations

import re

import numpy as np

from priorwise.data.design.design import Design
from priorwise.data.design.groups import FAR_ORIGIN
from priorwise.model.describe import baseline_levels
from priorwise.model.effects import correlated
from priorwise.model.existence.span import listed
from priorwise.model.layout import Layout
from priorwise.present.approximation import approximation_words
from priorwise.present.history import history_facts
from priorwise.present.words import count, listing
from priorwise.results.curves import with_rises
from priorwise.results.result import Result
from priorwise.studies.influence import default_influence

LONGEST_FORMULA = 500  # characters


def model_facts(result: Result) -> list[tuple[str, str]]:
    """The family, the rows, the factors and the method."""
    design, prepared, given = result.design, result.prepared, result.arguments
    rows = rows_used(prepared.count, prepared.dropped)
    options = ("trials", "freq_weights", "var_weights")
    rows += "".join(f"; {name} from {given[name]}" for name in options if given.get(name))
    groups = [
        f"{group.name} ({count(len(group.levels), 'level')})" for group in result.layout.groups
    ]
    law = result.model.approximation
    facts = {
        "Family": result.model.family.describe(),
        "Event": design.event and f"the probability that {design.response} is {design.event}",
        "Rows": rows,
        "Likelihood": law and approximation_words(law),
        "History": history_facts(result),
        "Reference": reference_levels(design),
        "Groups": listing(groups, 20),
        "Errors": design.series.describe() if design.series else "",
        "Method": result.posterior.method,
        "Draws": _draws(result),
    }
    if not design.has_formula:
        del facts["Family"], facts["Rows"]
    return [(label, text) for label, text in facts.items() if text]


def prior_notes(result: Result) -> list[str]:
    """Sentences on where a belief about the intercept lands, and on defaults that matter."""
    model, notes = result.model, []
    site = next((s for s in model.sites if s.key == model.names[0] and not s.default), None)
    if site and (levels := baseline_levels(site, result.design)):
        notes.append(
            f"The belief about the intercept applies to {listing(levels, 20)}. If it is meant for "
            "another level, name that in its key, as in at(factor='level')."
        )
    for terms, covariance in correlated(model.groups):
        first = result.layout.groups[terms[0]]
        distance = np.linalg.norm(covariance.whitening[0, 1:])
        if not first.product and 0 in covariance.as_written and distance > FAR_ORIGIN:
            notes.append(
                f"Your priors on the effects of {first.name} speak of their intercepts where every "
                f"slope's column is zero, {distance:.2g} sds from their means, so the answer "
                f"rests on that origin. Centre the columns, or leave out {first.spread} and "
                f"{covariance.key}."
            )
    outweighed, moved = default_influence(model, with_rises(result))
    cure = "State a prior that you can defend, and try it with another scale."
    if outweighed:
        notes.append(f"The default prior outweighs the data on {listed(outweighed)}. {cure}")
    if moved:
        notes.append(
            f"The default prior moves {listed(moved)} by about a quarter of an sd or more."
            + f" {cure}" * (not outweighed)
        )
    return notes


def rows_used(used: int, dropped: int) -> str:
    return f"{used:,}" + f", after dropping {dropped:,} with missing values" * bool(dropped)


def reference_levels(design: Design) -> str:
    return listing(
        [f"{level} for {factor}" for factor, level in Layout.of(design).references.items()], 20
    )


def short_formula(design: Design, parameters: tuple[str, ...] = ()) -> str:
    """The formula on one line, cut after a term if it is very long.

    The family's `parameters` are sampled as intercepts, whose formulas no user writes.
    """
    formula = " ".join(design.formula.split())
    for name in parameters:
        formula = re.sub(rf"; {name} ~ 1(?=;|$)", "", formula)
    if len(formula) <= LONGEST_FORMULA:
        return formula
    start = formula[:LONGEST_FORMULA].rsplit("+", 1)[0].rstrip()
    return f"{start} + ... ({count(len(design.names), 'coefficient')} in all)"


def _draws(result: Result) -> str:
    chains, draws = result.posterior.hyperparameters.shape[:2]
    text = f"{count(chains, 'chain')} of {draws:,}, seed {result.seed}"
    check = result.posterior.convergence
    if check is None:
        return f"{text}; independent"
    state = "converged" if check.converged else "NOT CONVERGED"
    worth = f"{check.effective_draws:,.0f} effective draws"
    return f"{text}; {state} (R-hat {check.r_hat:.3f} and {worth})"
