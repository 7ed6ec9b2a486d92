"""A model average at a glance, and as plain values."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from priorwise.present.document import Facts, Paragraph, Section, Table
from priorwise.present.record import finite
from priorwise.present.resolved import reference_levels, rows_used, short_formula
from priorwise.present.words import beside, count, listing, number
from priorwise.results.averaging import Averaging, best_models, by_term

MOST_ROWS = 25
MOST_MODELS = 5


def average_overview(result: Averaging, summary: pd.DataFrame) -> list[Section]:
    """The models and their priors, the terms, the best models and the averaged coefficients."""
    sections = _setting(result), _terms(result), _models(result), _coefficients(summary)
    return list(sections)


def average_warning(result: Averaging) -> str | None:
    """A sentence on a model sampler that did not converge, or None if all is well."""
    check = result.findings.convergence
    if check is None or check.converged:
        return None
    return (
        f"The model sampler did not converge for {listing(check.troubled)}: R-hat reaches "
        f"{check.r_hat:.3f}, and an inclusion probability has an error of "
        f"{result.findings.inclusion_error.max():.3f}. Do not rely on these results. Ask for more "
        "draws, drop near-duplicate terms, or set model_prior to a small inclusion probability."
    )


def average_record(result: Averaging, summary: pd.DataFrame) -> dict[str, Any]:
    """All that the printout says. A number that is not finite becomes None."""
    found, warning = result.findings, average_warning(result)
    arrays = {
        "inclusion": found.inclusion,
        "prior_inclusion": found.prior_inclusion,
        "inclusion_mcse": found.inclusion_error,
    }
    models = best_models(result, 100).to_dict("records")
    values = {
        "formula": result.design.formula,
        "references": dict(result.design.references),
        "rows": int(result.count),
        "dropped": int(result.dropped),
        "prior": result.prior,
        "model_prior": result.model_prior,
        "beliefs": dict(result.beliefs),
        "include": list(result.terms[: result.space.forced]),
        "method": _method(result),
        "seed": result.seed,
        "converged": warning is None,
        **{name: by_term(result, array, name).to_dict() for name, array in arrays.items()},
        "models": [model | {"terms": list(model["terms"])} for model in models],
        "summary": summary.to_dict("index"),
        "warnings": [warning] if warning else [],
        "notes": _notes(result),
    }
    return finite(values)


def _method(result: Averaging) -> str:
    found, check = result.findings, result.findings.convergence
    if check is None or found.states is None:
        return f"all {count(found.count, 'model')}, enumerated"
    state = "converged" if check.converged else "NOT CONVERGED"
    return (
        f"{len(found.states.weights):,} draws of {count(found.count, 'model')}, seed "
        f"{result.seed}; {state} (R-hat {check.r_hat:.3f}, errors up to "
        f"{found.inclusion_error.max():.3f})"
    )


def _notes(result: Averaging) -> list[str]:
    """What was done to the data, and which models are left out."""
    space, notes = result.space, list(result.notes)
    columns = np.flatnonzero(~space.believed)
    if len(space.links):
        notes.append("An interaction enters only with its parts.")
    if len(columns) > space.most_columns:
        notes.append(
            f"Models with more than {count(space.most_columns, 'column')} under the g-prior are "
            "excluded: there are too few rows for them."
        )
        spanned = columns[~space.factor[:, columns].any(axis=0)]
    else:
        spanned = space.spanned(columns)
    if len(spanned):
        names = listing([result.design.names[result.columns[column]] for column in spanned])
        notes.append(
            f"Constant, or collinear with other columns: {names}. Models with collinear columns "
            "have no g-prior and are excluded."
        )
    return notes


def _setting(result: Averaging) -> Section:
    design = result.design
    facts = {
        "Rows": rows_used(result.count, result.dropped),
        "Reference": reference_levels(design),
        "Slopes": f"{result.prior}; {'flat intercept, ' * design.intercept}p(sigma) = 1/sigma",
        "Beliefs": listing([f"{text} on {name}" for name, text in result.beliefs.items()], 20),
        "Models": result.model_prior,
        "Always in": listing(result.terms[: result.space.forced], 20),
        "Method": _method(result),
    }
    parts: list[Facts | Paragraph] = [Facts([row for row in facts.items() if row[1]])]
    parts += map(Paragraph, _notes(result))
    if warning := average_warning(result):
        parts.append(Paragraph(warning, warning=True))
    return Section(f"Model average: {short_formula(design)}", parts)


def _probability(value: float) -> str:
    return "<0.001" if value < 0.0005 else ">0.999" if value >= 0.9995 else f"{value:.3f}"


def _likeliest(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[
        np.sort(np.argsort(-table["inclusion"].to_numpy(), kind="stable")[:MOST_ROWS])
    ]


def _with_rest(title: str, table: Table, total: int, noun: str, where: str) -> Section:
    rest = total - len(table.rows)
    more = [Paragraph(f"{where} has {count(rest, f'less likely {noun}')} too.")] if rest else []
    return Section(title, [table, *more])


def _terms(result: Averaging) -> Section:
    found, forced = result.findings, result.terms[: result.space.forced]
    pair = (
        by_term(result, found.prior_inclusion, "prior"),
        by_term(result, found.inclusion, "inclusion"),
    )
    rows = [
        (term, *("always" if term in forced else _probability(value) for value in values))
        for term, *values in _likeliest(pd.concat(pair, axis=1)).itertuples()
    ]
    table = Table(("", "prior", "posterior"), rows)
    return _with_rest("Inclusion probabilities", table, len(result.terms), "term", ".inclusion")


def _models(result: Averaging) -> Section:
    rows = [
        (
            " + ".join(model.terms) or "(no terms)",
            _probability(model.probability),
            number(model.log_bayes_factor, 4),
            number(model.r_squared),
        )
        for model in best_models(result, MOST_MODELS).itertuples()
    ]
    shown = 2 if result.beliefs else 4
    header = ("", "probability", "log Bayes factor", "R-squared")
    return Section("Best models", [Table(header[:shown], [row[:shown] for row in rows])])


def _coefficients(summary: pd.DataFrame) -> Section:
    rows = [
        (name, beside(mean, sd), number(sd), beside(low, sd), beside(high, sd))
        for name, mean, sd, _, low, high, _ in _likeliest(summary).itertuples()
    ]
    table = Table(("", *summary.columns.drop(["median", "inclusion"])), rows)
    title = "Averaged coefficients, which are zero in the models that lack them"
    return _with_rest(title, table, len(summary), "coefficient", "summary()")
