"""A fit at a glance: what `print` shows."""

from __future__ import annotations

from collections.abc import Sequence

from priorwise.families.hazards import has_smooth_baseline
from priorwise.model.describe import effective_priors
from priorwise.model.existence import prior_driven
from priorwise.present.approximation import cluster_caveats
from priorwise.present.beliefs import beliefs_section
from priorwise.present.checks import check_facts, misfit_sections
from priorwise.present.convergence import convergence_warning
from priorwise.present.document import Facts, Paragraph, Section, Table
from priorwise.present.ratios import with_ratios
from priorwise.present.resolved import model_facts, prior_notes, short_formula
from priorwise.present.words import beside, count, listing, number
from priorwise.results.curves import has_long_tail
from priorwise.results.discounted import discounted, discounts_rows
from priorwise.results.intervals import description_labels
from priorwise.results.ratios import Ratios
from priorwise.results.result import Result
from priorwise.results.summary import estimates
from priorwise.studies.checks import findings
from priorwise.studies.conflicts import Conflict
from priorwise.studies.straightness import straight_terms

MOST_ROWS = 40
MOST_NOTES = 10
LONG_TERM = 10  # columns. Such a factor is mostly there to be adjusted for, as states or years are


def overview(result: Result, found: Sequence[Conflict]) -> list[Section]:
    """Any failed checks, the model, its priors, the estimates, and what became of the beliefs."""
    sections = [model_section(result), priors_section(result), estimates_section(result)]
    sections = [*misfit_sections(result), *sections]
    return [*sections, beliefs_section(found, findings(result))] if found else sections


def model_section(result: Result) -> Section:
    parts: list[Facts | Paragraph] = [Facts([*model_facts(result), *check_facts(result)])]
    parts += map(Paragraph, _first(result.notes))
    return Section(f"Model: {short_formula(result.design, result.model.family.parameters)}", parts)


def priors_section(result: Result) -> Section:
    rows = effective_priors(result.model, result.design)
    rest = max(len(rows) - MOST_ROWS, 0)
    if rest:  # the defaults and the scales come last, and must not be lost
        rows[MOST_ROWS - 10 : -10] = [("...", f"{rest:,} more, which to_dict() lists")]
    return Section("Priors", [Facts(rows)])


def estimates_section(result: Result) -> Section:
    draws, coefficients = result.draws, readable_coefficients(result)
    names = [*most_wanted(result, coefficients), *draws.parameters[:MOST_ROWS]]
    found = dict(zip(names, estimates(result, names).tolist(), strict=True))
    tailed = [name for name in names if has_long_tail(result.model, draws[name])]
    rows = [(name, *_cells(own, name in tailed)) for name, own in found.items()]
    table, logs = Table(("", *description_labels(0.95)), rows), {n: found[n][2:] for n in names}
    parts = with_ratios(table, logs, Ratios(result).of_coefficients(names))
    if warning := convergence_warning(result.posterior.convergence):
        parts.insert(0, Paragraph(warning, warning=True))
    if hidden := len(draws) - len(names):
        splines = len(draws.coefficients) - len(coefficients)
        kind = "spline coefficient" if hidden == splines else "parameter"
        note = f"summary() has {count(hidden, f'more {kind}')}."
        if len(coefficients) > MOST_ROWS:
            note += (
                " Those shown have beliefs, or lie the most standard deviations from zero; a long"
                " factor's levels give way to other terms."
            )
        parts.append(Paragraph(note))
    if tailed:
        note = f"A long tail leaves no stable mean or sd for {listing(tailed)}: read the median."
        parts.append(Paragraph(note))
    parts += map(Paragraph, _first(caveats(result)))
    return Section("Estimates", parts)


def _cells(figures: list[float], long_tail: bool) -> list[str]:
    mean, sd, *quantiles = figures
    moments = ["", ""] if long_tail else [beside(mean, sd), number(sd)]
    return [*moments, *(beside(each, sd) for each in quantiles)]


def caveats(result: Result) -> list[str]:
    """Sentences on what only the priors identify, and on the rows that were discounted."""
    if "caveats" in result.stored:
        return list(result.stored["caveats"])
    sentences = [*cluster_caveats(result), *prior_driven(result.model), *prior_notes(result)]
    sentences += [
        f"The data cannot tell {label} from a straight line. So {listing(names)} and the "
        "coefficient rest on their priors, and so does any prediction beyond the fitted values. "
        "Within those, the effect is estimated much as a line's would be."
        for label, names in straight_terms(result)
    ]
    if discounts_rows(result.model.family):
        places = [str(position + 1) for position in discounted(result).index]
        if places:
            many = len(places) > 1
            sentences.append(
                f"Row{'s' * many} {listing(places, 10)} (counting from 1) "
                f"{'were' if many else 'was'} discounted, lying far from the fit. Check "
                f"{'them' if many else 'it'} for mistakes; discounted() gives the details."
            )
        else:
            sentences.append("No row lies far enough from the fit to be discounted.")
    return sentences


def readable_coefficients(result: Result) -> list[str]:
    """All but a smooth's penalised ones, which mean nothing on their own."""
    basis = {column for smooth in result.layout.smooths for column in smooth.columns}
    if has_smooth_baseline(result.model.family):
        basis.update(result.model.ancillary)
    return [name for name in result.draws.coefficients if result.draws.columns[name] not in basis]


def without_intercepts(result: Result, names: list[str]) -> list[str]:
    """The slopes among these coefficients; or all of them, if none is one."""
    model = result.model
    levels = {model.names[each.columns[0]] for each in model.predictors if each.intercept}
    levels.update(model.names[at] for at in model.ancillary)
    return [name for name in names if name not in levels] or names


def most_wanted(result: Result, names: list[str]) -> list[str]:
    """All, or else those with beliefs, then those of short terms, and those farthest from zero."""
    if len(names) <= MOST_ROWS:
        return names
    model, draws = result.model, result.posterior.coefficients[:, :100]
    distance = abs(draws.mean((0, 1))) / draws.std((0, 1)).clip(1e-300)
    believed = {site.key for site in model.sites if not site.default} | {"Intercept"}
    columns = result.draws.columns
    long = {at for term in result.layout.terms.values() if len(term) > LONG_TERM for at in term}

    def rank(name: str) -> tuple[bool, bool, float]:
        return name not in believed, columns[name] in long, -distance[columns[name]]

    wanted = sorted(names, key=rank)
    return sorted(wanted[:MOST_ROWS], key=columns.__getitem__)


def _first(sentences: Sequence[str]) -> list[str]:
    rest = len(sentences) - MOST_NOTES
    more = [f"to_dict() has {count(rest, 'more note')}."] if rest > 0 else []
    return [*sentences[:MOST_NOTES], *more]
