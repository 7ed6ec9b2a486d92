"""A planned trial: what `simulate`, `calibrate` and `sample_size` all read from their options."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from priorwise.api.fit import check_history
from priorwise.api.formulas import completed
from priorwise.api.options import choose_seed, whole_number
from priorwise.api.planned import (
    copies_of,
    earlier_study,
    load,
    observed_responses,
    prepare_planned,
)
from priorwise.api.planned_times import check_slopes, has_times, read_timed, true_law
from priorwise.api.rules import DEFAULT_THRESHOLD, Rules, read_rules, threshold_of
from priorwise.data.history import History, studies_in, title_of
from priorwise.data.prepare import Prepared
from priorwise.errors import PriorwiseError
from priorwise.families import resolve
from priorwise.families.base import Family
from priorwise.model.describe import brief
from priorwise.model.keys import Names
from priorwise.model.layout import Layout
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats
from priorwise.present.words import listing
from priorwise.priors import checks
from priorwise.priors.base import Prior
from priorwise.results.events import Comparison, Event
from priorwise.results.quantities import Reader
from priorwise.studies.simulation.analysis import Analysis
from priorwise.studies.simulation.arms import Arms, patients_in
from priorwise.studies.simulation.growth import Growth
from priorwise.studies.simulation.observed import with_observed
from priorwise.studies.simulation.run import COLUMNS, LOOK_COLUMNS, Case, Look
from priorwise.studies.simulation.times import TimedAnalysis, Timing
from priorwise.studies.simulation.truth import Scenario, read_scenarios, true_values

MOST_STUDIES = 100_000_000  # over all scenarios, priors and looks
ROUNDING = 0.02  # of a margin: a truth that was typed to a few digits may miss it by this much


@dataclass(frozen=True, eq=False)
class Plan:
    """The trial under one label's priors."""

    label: Any
    analysis: Analysis
    rules: Rules
    events: tuple[Event, ...]  # one for each criterion
    scenarios: tuple[Scenario, ...]
    estimand: Comparison
    # These two are read with the true curves, which need not be those that the analysis fixes.
    true_event: Event  # the first
    true_estimand: Comparison
    prob: float | None
    observed: Floats  # NaN in the rows to be simulated
    timing: Timing | None = None

    @functools.cached_property
    def arms(self) -> Arms:
        return Arms.of(self.analysis.own_model(), self.events, ~np.isnan(self.observed))

    def cases(self) -> list[Case]:
        """One for each scenario."""
        looks, model, cases = list(self._looks()), self.analysis.model(), []
        own = self.true_estimand if self.prob and self.estimand.means and model.groups else None
        for scenario in self.scenarios:
            error = self.estimand
            if self.prob and not own:
                error = error.less(self.true_estimand.margin(true_values(scenario, model)))
            asked = (replace(at, question=replace(at.question, error=error)) for at in looks)
            cases.append(Case(scenario, tuple(asked), self.timing, estimand=own))
        return cases

    def has_effect(self, rounding: float = ROUNDING) -> list[bool] | None:
        """Whether the first event holds in each scenario, unless truth leaves that open."""
        model, event = self.analysis.model(), self.true_event
        own = [true_values(scenario, model) for scenario in self.scenarios]
        values = {name: np.array([each[name] for each in own]) for name in own[0]}
        values |= {name: np.zeros(len(own)) for g in model.groups for name in g.effect_names}
        if any(_needed(part, model) - values.keys() for part in event.comparisons()):
            return None

        def clear(part: Comparison) -> Floats:
            margin, size = part.margin(values), abs(part.constant)
            slack = min(size, np.abs(margin).max()) if margin.min() < margin.max() else size
            return margin - rounding * slack - 1e-9 * (size or np.abs(margin).max()) - 1e-14

        return event.given(clear).tolist()

    def _looks(self) -> Iterator[Look]:
        *early, last = self.rules.questions(self.events, self.estimand, self.prob)
        if self.timing or not early:
            size = int(patients_in(self.analysis.own_model())[np.isnan(self.observed)].sum())
            for share, question in zip(self.rules.looks, [*early, last], strict=True):
                yield Look(self.analysis, question, size, share=share)
            return
        arms, counts = self.arms, np.zeros(len(self.observed), np.int64)
        for share, question in zip(self.rules.looks, early, strict=False):
            before, counts = counts, np.maximum(counts, arms.at_look(share))
            sizes = arms.sizes(counts)
            ends = (arms.sizes(before).sum(), arms.sizes(arms.patients).sum())
            if sizes.sum() in ends or (sizes < arms.sizes(arms.patients).clip(0, 1)).any():
                raise PriorwiseError(
                    f"The look at {share:g} has arms of {', '.join(map(str, sizes[:10]))}, so an "
                    "arm is empty or the look sees the same as its neighbour. Move it, or give a "
                    "row for each patient: trials= and freq_weights= count patients too."
                )
            analysis = self.analysis.resized(functools.partial(arms.resized, counts=counts))
            trials = counts if arms.has_totals else None
            yield Look(analysis, question, int(sizes.sum()), arms.rows_for(counts), trials)
        yield Look(self.analysis, last, int(arms.sizes(arms.patients).sum()))


@dataclass(frozen=True, eq=False)
class Trial:
    truth: pd.DataFrame
    plans: tuple[Plan, ...]  # one for each label
    seed: int
    jobs: int | None
    formula: str
    given: Mapping[str, Any]  # the keyword arguments

    def resized(self, plan: Plan, growth: Growth, size: int) -> Plan:
        """The plan for a study of this size."""
        kept = growth.rows_at(size)
        seen = plan.timing[kept] if plan.timing else plan.observed[kept]
        analysis = plan.analysis.resized(functools.partial(growth.resized, size=size))
        return _plan(plan.label, analysis, seen, self.truth, self.given, None, self.seed)

    def studies(self, given: Any) -> int:
        """How many to simulate for each scenario. By default, fewer if each needs a full fit."""
        if given is None:
            given = min(plan.cases()[0].default_studies for plan in self.plans)
        studies, looks = whole_number("studies", given, 1), len(self.plans[0].rules.looks)
        if studies * len(self.truth) * len(self.plans) * looks > MOST_STUDIES:
            raise PriorwiseError(
                f"Studies × scenarios × priors{' × looks' * (looks > 1)} may be at most "
                f"{MOST_STUDIES:,}. Ask for fewer studies."
            )
        return studies

    def attributes(self, options: Mapping[str, Any], studies: int) -> dict[str, Any]:
        """What a table says of how it was made, as plain values."""
        plan = self.plans[0]
        stated = {name: _plain(options.get(name)) for name in ("success", "threshold")}
        if stated["threshold"] is None and any(None in own for own in plan.rules.criteria.values()):
            stated["threshold"] = DEFAULT_THRESHOLD
        if len(plan.rules.looks) > 1:
            stated |= {"looks": [*plan.rules.looks], "futility": _plain(options.get("futility"))}
        seen = int(np.isfinite(plan.observed).sum())
        stated |= {"studies": studies, "seed": self.seed, "observed_rows": seen}
        return stated | self._described(options)

    def _described(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """What was simulated, for a report."""
        plan = self.plans[0]
        patients = patients_in(plan.analysis.own_model())[np.isnan(plan.observed)]
        values = {name: self.truth[name].drop_duplicates().tolist() for name in self.truth}
        return {
            "formula": self.formula,
            "size": int(patients.sum()),
            "priors": {str(label): _written(own) for label, own in options["priors"].items()},
            "history": listing([title_of(s.label) for s in studies_in(options.get("history"))]),
            "truth": "; ".join(f"{name} = {_values(own)}" for name, own in values.items()),
        }

    def by_label(self, rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
        """A row for each label, which is both its index and its column `priors`."""
        labels = [plan.label for plan in self.plans]
        table = pd.DataFrame(
            [{"priors": own, **row} for own, row in zip(labels, rows, strict=True)]
        )
        return table.set_axis(pd.Index(labels, tupleize_cols=False))


def read_trial(formula: str, design: Any, given: Mapping[str, Any], covering: bool) -> Trial:
    """From `simulate`'s keyword arguments. Only if `covering` is there an estimand to cover."""
    option, priors = given.get, given["priors"]
    seed, jobs = choose_seed(option("seed")), option("jobs")
    prob = checks.number(option("prob", 0.95), "prob", 0, 1)
    law, truth = resolve(option("family", "gaussian")), load(given["truth"])
    columns = {name: option(name) for name in ("trials", "freq_weights", "var_weights", "cluster")}
    frame = load(design, formula, option("sheet"), *columns.values())
    _check_table(truth, priors)
    history = studies_in(option("history"))
    check_history(history, columns["cluster"])
    reading, entry = {**columns, "event": option("event")}, option("entry")
    timed = has_times(formula, law, entry)

    def read(text: str, own: Any = None) -> tuple[Prepared, Floats | Timing]:
        design = (text, frame, law, reading, history)
        return read_timed(*design, entry, own) if timed else _read_design(*design, own)

    read_once = functools.cache(read)
    plans = []
    for label, own in priors.items():
        beliefs = {"priors": own, "sigma": option("sigma"), "bounds": option("bounds")}
        prepared, seen = read_once(text := completed(formula, law, own))
        freed = None
        if prepared.curve_parameters and isinstance(own, Mapping):
            prepared, freed = (read(text, each)[0] for each in (own, _without_truth(own, truth)))
        analysis = (
            TimedAnalysis(prepared, law, beliefs, true_law(law, truth), freed=freed)
            if isinstance(seen, Timing)
            else Analysis(prepared, law, beliefs, freed=freed)
        )
        plans.append(_plan(label, analysis, seen, truth, given, prob if covering else None, seed))
    return Trial(truth, tuple(plans), seed, jobs, formula, given)


def _plan(
    label: Any, analysis: Analysis, seen: Floats | Timing, truth: pd.DataFrame,
    given: Mapping[str, Any], prob: float | None, seed: int,
) -> Plan:  # fmt: skip
    threshold = threshold_of(label, given.get("threshold"))
    rules = read_rules(given["success"], threshold, given.get("looks"), given.get("futility"))
    drawn, reader = _models(analysis, label)
    events = tuple(map(reader.event, rules.criteria))
    target = _estimand(reader, events[0], rules.first, given.get("estimand"))
    if isinstance(analysis, TimedAnalysis) and analysis.law:
        asked = [target, *(part for each in events for part in each.comparisons())]
        check_slopes(asked, drawn, analysis.family)
    found = tuple(read_scenarios(truth, analysis.prepared, drawn))
    true = Reader(*analysis.as_true().borrowed(), reader.names) if analysis.freed else reader
    true_event = true.event(rules.first)
    true_target = _estimand(true, true_event, rules.first, given.get("estimand"))
    if prob:
        _check_estimand(true_target, reader.model, found[0])
    read = target, true_event, true_target, prob
    if isinstance(seen, Timing):
        return Plan(label, analysis, rules, events, found, *read, seen.observed, seen)
    found = tuple(with_observed(scenario, drawn, seen, seed) for scenario in found)
    return Plan(label, analysis, rules, events, found, *read, seen)


def _written(priors: Any) -> str:
    if isinstance(priors, Mapping) and priors:
        return "; ".join(f"{key}: {brief(prior)}" for key, prior in priors.items())
    return "the defaults" if priors is None or isinstance(priors, Mapping) else brief(priors)


def _values(values: Sequence[Any]) -> str:
    return listing([f"{each:.4g}" if isinstance(each, float) else str(each) for each in values], 12)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping | pd.Series):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [*map(_plain, value)]
    return value if value is None or isinstance(value, str) else float(value)


def _check_table(truth: pd.DataFrame, priors: Any) -> None:
    if not isinstance(priors, Mapping) or not priors:
        raise PriorwiseError(
            "priors maps a label to each set of priors that is to be tried, as in "
            '{"none": None, "robust": {"Intercept": LPTN(0, 0.1)}}.'
        )
    for name in truth.columns.intersection(["priors", *COLUMNS, *LOOK_COLUMNS]):
        raise PriorwiseError(f"The results have a column {name!r}. Rename that in truth.")


def _without_truth(priors: Mapping[str, Any], truth: pd.DataFrame) -> dict[str, Any]:
    """Less each number that fixes a parameter whose true value is given."""
    true = Names(dict.fromkeys(map(str, truth.columns)))
    return {k: own for k, own in priors.items() if isinstance(own, Prior) or not true.find(str(k))}


def _read_design(
    formula: str,
    frame: pd.DataFrame,
    family: Family,
    reading: Mapping[str, Any],
    history: Sequence[History],
    priors: Any,
) -> tuple[Prepared, Floats]:
    """A study's rows, and the response of each: as observed, or NaN if it is to be simulated."""
    sizes = {name: reading[name] for name in ("trials", "var_weights", "cluster")}
    copies = copies_of(frame, frequency := reading["freq_weights"])
    repeated = frame.drop(columns=frequency or []).iloc[copies]
    earlier = tuple(earlier_study(study, formula, family, **reading) for study in history)
    prepared = prepare_planned(
        formula, repeated, family, priors, missing="raise", history=earlier, **sizes
    )
    assert prepared.rows is not None
    found = observed_responses(formula, frame, family, **reading)
    return prepared, found[copies][prepared.rows.position]


def _models(analysis: Analysis, label: Any) -> tuple[Model, Reader]:
    """The model of the study alone, and a reader for the one that has any history too."""
    given = analysis.beliefs["priors"]
    if isinstance(given, Prior | list) and label in (
        *Layout.of(analysis.prepared.design).names,
        "*",
    ):
        raise PriorwiseError(
            f"{label!r} is a key, but simulate's priors map labels to sets of priors. "
            f"Write priors={{'my label': {{{label!r}: {given!r}}}}}."
        )
    try:
        (prepared, model), own = analysis.borrowed(), analysis.own_model()
    except PriorwiseError as error:
        raise type(error)(f"In the priors {label!r}: {error}") from None
    return own, Reader(prepared, model, _names(model))


def _names(model: Model) -> list[str]:
    learned = [scale.name for scale in model.hyperparameters if scale.varies]
    learned += [
        name for name in (model.errors.shown if model.errors else ()) if name not in learned
    ]
    return [*learned, *model.logarithms, *model.names]


def _estimand(reader: Reader, event: Event, success: str, text: str | None) -> Comparison:
    """By default, what the event first compares, with +1 on the name that is written first."""
    if text is None:
        return reader.subject(success, next(event.comparisons()))[1]
    if not (found := reader.quantity(str(text))).weights:
        raise PriorwiseError(f"The estimand {text!r} depends on no parameter. Name one in it.")
    return found


def _needed(quantity: Comparison, model: Model) -> set[str]:
    return {*quantity.weights, *(model.names if quantity.means else ())} - quantity.means.keys()


def _check_estimand(estimand: Comparison, model: Model, scenario: Scenario) -> None:
    values = true_values(scenario, model)
    for name in _needed(estimand, model) - values.keys():
        raise PriorwiseError(
            f"Bias and coverage need the true {name}. Add it to truth, or name another estimand."
        )
    if drifts := estimand.weights.keys() & values.keys() - scenario.values.keys():
        raise PriorwiseError(
            f"{min(drifts)} has no true value, since the history stays as observed. Name another "
            "estimand."
        )
