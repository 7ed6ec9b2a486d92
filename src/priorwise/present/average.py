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
    return [_setting(result), _terms(result), _models(result), _coefficients(summary)]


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
        "family": result.family.describe(),
        "references": dict(result.design.references),
        "rows": int(result.count),
        "dropped": int(result.dropped),
        "prior": result.prior,
        **({"prior_n": result.observations} if result.observations else {}),
        "model_prior": result.model_prior,
        "beliefs": dict(result.beliefs),
        "include": list(result.terms[: result.space.forced]),
        "method": _method(result),
        "seed": result.seed,
        "converged": warning is None,
        **{name: by_term(result, array, name).to_dict() for name, array in arrays.items()},
        "models": [model | {"terms": list(model["terms"])} for model in models],
        "summary": summary.to_dict("index"),
        "warnings": _warnings(result),
        "notes": _notes(result),
    }
    return finite(values)


def _warnings(result: Averaging) -> list[str]:
    return [text for text in (average_warning(result), *result.cautions) if text]


def _method(result: Averaging) -> str:
    found, check = result.findings, result.findings.convergence
    if check is None:
        listed = f"all {count(found.count, 'model')}, enumerated"
        error = f", with importance sampling (errors up to {found.inclusion_error.max():.4f})"
        return listed if result.family.gaussian else listed + error
    state = "converged" if check.converged else "NOT CONVERGED"
    draws = found.states.weights if found.states else found.coefficients
    assert draws is not None
    return (
        f"{len(draws):,} draws of {count(found.count, 'model')}, seed "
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
        scarce = "rows" if result.family.gaussian else "distinct rows, or events,"
        notes.append(
            f"Models with more than {count(space.most_columns, 'column')} under the g-prior are "
            f"excluded: there are too few {scarce} for them."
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


def _slopes(result: Averaging) -> str:
    level = ["flat intercept"] * result.design.intercept
    if result.observations is None:
        return f"{result.prior}; {', '.join([*level, 'p(sigma) = 1/sigma'])}"
    scaled = f"on the information with no terms, and n = {number(result.observations)}"
    return "; ".join([f"{result.prior} {scaled}", *level])


def _setting(result: Averaging) -> Section:
    design = result.design
    facts = {
        "Family": "" if result.family.gaussian else result.family.describe(),
        "Rows": rows_used(result.count, result.dropped),
        "Reference": reference_levels(design),
        "Slopes": _slopes(result),
        "Beliefs": listing([f"{text} on {name}" for name, text in result.beliefs.items()], 20),
        "Models": result.model_prior,
        "Always in": listing(result.terms[: result.space.forced], 20),
        "Method": _method(result),
    }
    parts: list[Facts | Paragraph] = [Facts([row for row in facts.items() if row[1]])]
    parts += map(Paragraph, _notes(result))
    parts += (Paragraph(text, warning=True) for text in _warnings(result))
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
    best = best_models(result, MOST_MODELS)
    explained = "R-squared" if result.family.gaussian else "deviance R-squared"
    columns = {
        "": [" + ".join(terms) or "(no terms)" for terms in best["terms"]],
        "probability": [*map(_probability, best["probability"])],
    }
    for title, name, digits in (
        ("log Bayes factor", "log_bayes_factor", 4),
        (explained, "r_squared", 3),
    ):
        if best[name].notna().any():
            columns[title] = [number(value, digits) for value in best[name]]
    return Section("Best models", [Table(tuple(columns), [*zip(*columns.values(), strict=True)])])


def _coefficients(summary: pd.DataFrame) -> Section:
    rows = [
        (name, beside(mean, sd), number(sd), beside(low, sd), beside(high, sd))
        for name, mean, sd, _, low, high, _ in _likeliest(summary).itertuples()
    ]
    table = Table(("", *summary.columns.drop(["median", "inclusion"])), rows)
    title = "Averaged coefficients, which are zero in the models that lack them"
    return _with_rest(title, table, len(summary), "coefficient", "summary()")
