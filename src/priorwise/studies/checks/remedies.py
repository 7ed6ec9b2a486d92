"""The calls that mend a misfit, among those that this model can take and does not have.

A call that cannot stand beside a part of the model names that part, after "in place of".
"""

from __future__ import annotations

from dataclasses import replace

from priorwise.data.design.series import SeriesTerm
from priorwise.data.formula.expressions import Node
from priorwise.families.scale_regression import ScaleRegression
from priorwise.inference.clusters import FEWEST_CLUSTERS
from priorwise.inference.reductions.sigma_formula import unsuited_to_series
from priorwise.model.keys import quote
from priorwise.results.result import Result
from priorwise.studies.checks.arrangement import MANY_LEVELS, Series, Variable
from priorwise.studies.checks.finding import Finding

_FEW_VISITS = 6  # with more, a covariance for each pair of times has too many parameters
_STRUCTURES = ("+ ar(", "+ unstructured(")
FOR_MANY_SLOPES = (
    "priors=Ridge()",
    "Shrink the slopes that are only there to adjust, with Ridge() or Horseshoe(), or use fewer.",
)


def for_series(result: Result, series: Series) -> tuple[str, str]:
    """The first call that suits these columns and this model, and all of them in a sentence."""
    time, units = series.time, [unit for unit in series.units if not unit.is_time]
    within = ":".join(quote(unit.name) for unit in units)
    place = (quote(time.name) if time else "time") + f" | {within}" * bool(within)
    clusters = _clusters(result, *series.units)
    slopes = []
    if time and time.predictor and units and not (time.text or time.dated):
        slopes = _effects(result, units, time.name)
    if result.model.errors:
        return _beyond_the_structure(result, series, slopes or _effects(result, units), clusters)
    worded = time is not None and time.text and not time.dated
    calls = slopes + clusters if result.model.groups else clusters + slopes
    if time and _takes_structure(result):
        own = [f"+ ar({place})"] * (not worded)
        if units and time.levels <= _FEW_VISITS and result.model.single:
            rivals = _group_terms(result, {unit.name for unit in units})
            own += [_in_place(f"+ unstructured({place})", rivals)]
        counts = time.levels == len(series.order)  # it may only number the rows
        calls = calls + own if counts else own + calls
    if calls:
        return _refit(result, calls)
    if _takes_structure(result):
        remedy = f"+ ar({place})"
        if time is not None:
            return remedy, f"Make {time.name} a column of dates or numbers, and add {remedy}."
        return remedy, f"Refit with {remedy}, where the column time counts the periods."
    if time and units and time.levels < MANY_LEVELS and all(unit.is_covariate for unit in units):
        return _trends(result, time, units)
    blocks = f"ten or more stretches of {time.name if time and time.is_time else 'the rows'}"
    remedy = _cluster(result, "block") if _takes_clusters(result) else "+ (1 | block)"
    return remedy, f"Refit with {remedy}, where the column block numbers {blocks}."


def _trends(result: Result, time: Variable, units: list[Variable]) -> tuple[str, str]:
    """A slope for each level, where the levels and the times are both too few to be clusters."""
    factors = (quote(unit.name) if unit.text else f"C({quote(unit.name)})" for unit in units)
    remedy = f"+ {':'.join(factors)}:{quote(time.name)}"
    if time.text:
        return remedy, f"Make {time.name} a column of numbers, and add {remedy}."
    return _refit(result, [remedy])


def for_clusters(result: Result, unit: Variable, widest: bool) -> tuple[str, str]:
    """The same for rows that are alike. `widest` says that it holds whole clusters of the fit's."""
    term, effects, calls = result.design.series, _effects(result, [unit]), _clusters(result, unit)
    if effects and term and unit.name not in term.written.keys:
        calls = []  # to cluster by it may lose what the errors allow for
    fixed = [f"+ C({quote(unit.name)})"]
    if term and term.visits and unit.name == term.time.label:
        return _refit(result, fixed)
    if result.model.approximation is not None and not widest:
        calls = fixed + calls
    return _refit(result, effects + calls or fixed)


def for_few_patients(result: Result, term: SeriesTerm) -> tuple[str, str]:
    """The same for an unstructured covariance that has more parameters than they can settle."""
    remedy, advice = _refit(result, _clusters_in_its_place(result, term) or ["fewer visits"])
    others = f"Or give each visit its own coefficients, by interactions with C({term.time.label})."
    return remedy, f"{advice} {others}"


def for_many_levels(result: Result, term: str, factor: Node, matched: bool) -> tuple[str, str]:
    """The same for a factor with few rows at each level. `matched` sets have one event at most."""
    name = quote(factor.variables()[0])
    if matched:
        response = result.design.recipe.formula.response.label
        remedy = f'family="cox" and {_in_place(f"+ strata({name})", [term])}'
        return remedy, (
            "No level has two events, as in matched sets, so fit the conditional logistic model. "
            f"With a column of ones, put Surv(ones, {response}) on the left, and use {remedy}."
        )
    remedy = _in_place(f"+ (1 | {name})", [term])
    remedy += " and cluster=" * (result.model.approximation is not None)
    strata = f" Or use + strata({name})." * (result.model.family.name == "cox")
    means = "and with each level's mean of any predictor whose means differ"
    return remedy, f"Refit with {remedy}, {means}.{strata}"


def beside_a_structure(finding: Finding, result: Result, earlier: Finding | None) -> Finding:
    """Errors that have a structure must stay Gaussian, and only ar() takes a formula for sigma.

    That holds too for a structure that is only the remedy of the `earlier` check of dependence.
    """
    unequal = finding.remedy.startswith(";")
    if not (unequal or finding.remedy.startswith("family=")):
        return finding
    term = result.design.series
    if unequal and (not term.visits if term else earlier and earlier.remedy.startswith("+ ar(")):
        return finding
    response = result.design.recipe.formula.response
    logarithm = f"; or model log({response.label})" * (response.operation == "column")
    weights = f"give var_weights=, a column of 1/variance{logarithm}."
    if term is None:
        if earlier is None or not earlier.remedy.startswith(_STRUCTURES):
            return finding
        advice = f"{finding.advice} That cannot stand beside {earlier.remedy[2:]}"
        if "cluster=" in earlier.advice:
            return replace(finding, advice=f"{advice}, but it can beside cluster=.")
        return replace(finding, advice=f"{advice}{f'. With that, {weights}' if unequal else '.'}")
    clusters = "".join(_clusters_in_its_place(result, term))
    if unequal and clusters:
        return replace(finding, remedy=clusters, advice=f"Refit with {clusters}. Or {weights}")
    if unequal:
        return replace(finding, remedy="var_weights=", advice=f"G{weights[1:]}")
    advice = "Correct any mistake. Give a real event a column of its own, or leave its rows blank."
    advice += f" Or refit with {finding.remedy} and {clusters}." * bool(clusters)
    return replace(finding, remedy="correct or drop the rows", advice=advice)


def _beyond_the_structure(
    result: Result, series: Series, effects: list[str], clusters: list[str]
) -> tuple[str, str]:
    """For residuals that ar() or unstructured() has whitened already."""
    calls, time = effects + clusters, series.time
    smooth = f"s({quote(time.name) if time else 'time'})"
    if smooth not in result.design.terms and not (time and (time.text or time.dated)):
        calls += [f"+ {smooth}"] * (not clusters)
    others = "terms for the season or for the last period's predictors"
    advice = "The errors' structure does not account for that."
    if not calls:
        return f"add {others}", f"{advice} Add {others}."
    return calls[0], f"{advice} {_refit(result, calls)[1]} Or add {others}."


def _refit(result: Result, calls: list[str]) -> tuple[str, str]:
    advice = f"Refit with {', or with '.join(calls)}."
    if result.design.recipe.formula.further and any(call.startswith("+") for call in calls):
        advice += " A term goes before the formula's first semicolon."
    return calls[0], advice


def _takes_structure(result: Result) -> bool:
    model, design = result.model, result.design
    if model.rows is not None and model.rows.censored:
        return False
    barred = design.recipe.weights.freq_weights or model.history or model.approximation
    if isinstance(family := model.family, ScaleRegression) and not unsuited_to_series(model):
        family = family.base
    return family.gaussian and not barred


def _takes_clusters(result: Result) -> bool:
    return not (result.model.history or result.model.curves)


def _effects(result: Result, units: list[Variable], slope: str = "") -> list[str]:
    """Their group term with this slope, unless the model has it, or can have none."""
    names, within = {unit.name for unit in units}, ":".join(quote(unit.name) for unit in units)
    terms = {each.term for each in result.design.groups if set(each.grouping.keys) == names}
    series = result.design.series
    if not slope and series and series.visits and set(series.written.keys) == names:
        return []
    if not units or slope in terms or result.model.approximation is not None:
        return []
    return [f"+ ({quote(slope) if slope else 1} | {within})"]


def _clusters(result: Result, *units: Variable) -> list[str]:
    """By the first of these that has enough levels, and is no covariate."""
    enough = [unit for unit in units if unit.levels >= FEWEST_CLUSTERS and not unit.is_covariate]
    return [_cluster(result, unit.name) for unit in enough[:1] if _takes_clusters(result)]


def _clusters_in_its_place(result: Result, term: SeriesTerm) -> list[str]:
    """By the structure's own series, if one column names enough of them."""
    if len(term.keys) != 1 or len(term.labels) < FEWEST_CLUSTERS or not _takes_clusters(result):
        return []
    return [_cluster(result, term.keys[0].variables()[0])]


def _cluster(result: Result, name: str) -> str:
    rivals, series = _group_terms(result), result.design.series
    call = f"cluster={name!r}" if '"' in name else f'cluster="{name}"'
    return _in_place(call, rivals + ([series.written.name] if series else []))


def _group_terms(result: Result, keys: set[str] | None = None) -> list[str]:
    """As they are written: all of them, or those of these keys."""
    formula, terms = result.design.recipe.formula, []
    for each in (g for part in (formula, *formula.further.values()) for g in part.groupings):
        slopes = [":".join(slope) for slope in each.beside if slope]
        left = " + ".join(["0"] * (() not in each.beside) + slopes) or "1"
        bar = "|" if each.correlated or len(each.beside) == 1 else "||"
        if keys in (None, set(each.keys)):
            terms.append(f"({left} {bar} {':'.join(each.keys)})")
    return list(dict.fromkeys(terms))


def _in_place(call: str, rivals: list[str]) -> str:
    return call + f" in place of {' + '.join(rivals)}" * bool(rivals)
