"""Hazard ratios that change with time, and a baseline hazard of the wrong shape."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from priorwise.families.censoring import Censorable
from priorwise.families.hazards import LearnedBaseline, has_smooth_baseline
from priorwise.families.laws import law_arguments, law_of
from priorwise.families.partial import PartialCox
from priorwise.model.risk_sets import RiskSets, strata_of
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.results.head import MOST_COLUMNS
from priorwise.studies.checks.finding import CHANCE, FEWEST_ROWS, MATTERS, Finding
from priorwise.studies.checks.sample import Sample, Samples, copies_of
from priorwise.studies.checks.variance import term_of

_PERIODS = 4  # that hold equal numbers of events
_FEWEST_EFFECTIVE = 5  # events, that a column's test must rest on to have its normal law
_FEW_VALUES = 8  # of a column that could be strata


def proportional_hazards(samples: Samples) -> Finding | None:
    """The factor by which a hazard ratio moves between the earlier and the later events.

    It is Grambsch and Therneau's (1994) score test for a slope that is linear in the rank of time,
    with Bonferroni's correction over the columns.
    """
    sample = samples.spread
    family, design = sample.result.model.family, sample.result.design
    if not (isinstance(family, Censorable) and family.proportional):
        return None
    if isinstance(family, PartialCox):  # a sample of the rows would leave few in any one stratum
        sample = sample.of(sample.result.model.rows or sample.rows)
    sample = _with_single_events(sample, family)
    rows = sample.rows
    curves = {column for smooth in design.smooths for column in smooth.columns}
    columns = [at for at in range(design.intercept, len(design.names)) if at not in curves]
    columns = [at for at in columns[:MOST_COLUMNS] if np.ptp(rows.matrix[:, at])]
    entry, time, event = _times(sample, family)
    if not columns or rows.frequency @ event < FEWEST_ROWS:
        return Finding()
    x = rows.matrix[:, columns] - rows.matrix[:, columns].mean(axis=0)
    x /= np.minimum(np.ptp(x, axis=0), np.where(_two_valued(x), np.inf, 2 * x.std(axis=0)))
    score, variance, effective = _trend_scores(sample, x, entry, time, event)
    if not (tested := np.flatnonzero(effective >= _FEWEST_EFFECTIVE)).size:
        return Finding()
    best = tested[np.argmax(score[tested] ** 2 / variance[tested])]
    p_value = len(tested) * special.chdtrc(1, score[best] ** 2 / variance[best])
    change = score[best] / variance[best] / 2
    found = Finding(float(np.exp(min(abs(change), 50))), float(min(p_value, 1)))
    if not (found.p_value < CHANCE and found.statistic > MATTERS):
        return found
    name = design.names[columns[best]]
    misfit = (
        f"The hazard ratio for {name} {'rises' if change > 0 else 'falls'} with time, by a factor "
        f"of about {found.statistic:,.1f} from the earlier events to the later, so its one "
        "estimate is an average that depends on the follow-up."
    )
    remedy, advice = _remedy(sample, family, columns[best])
    return replace(found, misfit=misfit, remedy=remedy, advice=advice, column=name)


def _two_valued(x: Floats) -> Booleans:
    return ((x == x.min(axis=0)) | (x == x.max(axis=0))).all(axis=0)


def _remedy(sample: Sample, family: Censorable, column: int) -> tuple[str, str]:
    term, formula = term_of(sample.result.design, column), sample.result.design.recipe.formula
    node, strata = formula.factors.get(term.strip("`")), formula.strata
    compare = "and compare survival() or restricted_mean()"
    few = len(np.unique(sample.rows.matrix[:, column])) <= _FEW_VALUES
    if isinstance(family, LearnedBaseline | PartialCox) and node and few:
        levels = node.arguments[0].label if node.operation == "C" else term
        if strata is None:
            return f"strata({levels})", f"Write strata({levels}) in place of {term}, {compare}."
        remedy = f"{strata.label.removesuffix(')')}, {levels}) in place of {term} + {strata.label}"
        return remedy, f"Write {remedy}, {compare}."
    split = "split the rows by period"
    how = f"{split}, as Surv(start, stop, event), and let {term} interact with the period."
    if strata is not None:  # which no family with a shape takes
        return split, f"To see how it changes, {how}"
    call, other = f"; shape ~ {term}", ' with family="weibull"' * (not family.takes_shape_formula)
    return call + other, f'End the formula with "{call}"{other}, {compare}. Or {how}'


def _first_draw(sample: Sample) -> tuple[Floats, Floats]:
    eta, values = sample.drawn
    return law_arguments(sample.result.model.family, eta[0], values[0, :1])


def _with_single_events(sample: Sample, law: Censorable) -> Sample:
    """Events that share an interval and a row did not share a time, so each gets its own row."""
    rows = sample.rows
    low, high, _ = law.ends(rows.response)
    shared = (low < high) & np.isfinite(high) & (rows.frequency > 1)
    return sample.of(copies_of(rows, sample.generator)) if shared.any() else sample


def _times(sample: Sample, law: Censorable) -> tuple[Floats, Floats, Booleans]:
    """Entries, times and events. An event within an interval gets a time drawn from the model."""
    low, high, entry = np.maximum(law.ends(sample.rows.response), 0)
    if (within := (low < high) & np.isfinite(high)).any():
        (eta, scale), size = _first_draw(sample), sample.rows.size
        before, after = (law.cumulative_hazard(end, eta, size, scale) for end in (low, high))
        share = np.random.default_rng(sample.result.stream("event times")).random(len(low))
        drawn = law.value_at(before - np.log1p(share * np.expm1(before - after)), eta, size, scale)
        low = np.where(within, np.clip(drawn, low, high), low)
    return entry, low, np.isfinite(high) & (low > entry)


def _trend_scores(
    sample: Sample, x: Floats, entry: Floats, time: Floats, event: Booleans
) -> tuple[Floats, Floats, Floats]:
    """Each column's efficient score, its variance, and the events that this rests on."""
    rows, eta, every = sample.rows, np.atleast_2d(_first_draw(sample)[0])[0], np.sort(time[event])
    stratum = strata_of(rows)
    sets = RiskSets(entry, time, event, rows.frequency, stratum)
    top = np.full(stratum.max() + 1, -np.inf)
    np.maximum.at(top, stratum, eta)
    risk = np.exp(eta - top[stratum])
    total = np.fmax(sets.total(risk), 1e-300)
    means = np.array([sets.total(risk * column) for column in x.T]).T / total[:, None]
    trend, at = np.searchsorted(every, sets.times) / len(every) - 0.5, sets.end[event] - 1
    residuals = (x[event] - means[at]) * rows.frequency[event, None]
    scores, information = (residuals.sum(axis=0), trend[at] @ residuals), []
    for power in range(3):
        weights = sets.events * trend**power
        exposure = rows.frequency * risk * sets.while_at_risk(weights / total)
        information.append((x.T * exposure) @ x - (means.T * weights) @ means)
    along = np.linalg.lstsq(information[0], information[1], 1e-10)[0]
    variance = np.diag(information[2] - information[1] @ along)
    effective = 12 * variance / np.square(x).max(axis=0).clip(max=1)
    return scores[1] - scores[0] @ along, variance, effective


def baseline_hazard(samples: Samples) -> Finding | None:
    """Events over those that the model expects, in the period where that lies farthest from 1."""
    sample = samples.spread
    law = law_of(sample.result.model.family)
    if law is None or not (sample.rows.censored and law.timed) or has_smooth_baseline(law):
        return None
    sample = _with_single_events(sample, law)
    rows, (entry, time, event) = sample.rows, _times(sample, law)
    if rows.frequency @ event < _PERIODS * FEWEST_ROWS / 2:
        return Finding()
    times = np.unique(time[event])
    cuts = np.unique(
        np.searchsorted(times, np.quantile(time[event], np.arange(1, _PERIODS) / _PERIODS))
    )
    edges = np.concatenate([[0], times[cuts[cuts < len(times) - 1]], [time.max()]])
    eta, scale = _first_draw(sample)
    reached = law.cumulative_hazard(edges[:, None].clip(entry, time), eta, rows.size, scale)
    expected = np.diff(reached, axis=0) @ rows.frequency
    observed = np.bincount(np.searchsorted(edges, time[event]) - 1, rows.frequency[event])
    if len(observed) < 2:
        return Finding()
    expected *= observed.sum() / expected.sum()
    deviance, ratios = 2 * observed @ np.log(observed / expected), observed / expected
    worst = int(np.abs(np.log(ratios)).argmax())
    found = Finding(float(ratios[worst]), float(special.chdtrc(len(ratios) - 1, deviance)))
    if not found.p_value < CHANCE / 2 or 1 / MATTERS < found.statistic < MATTERS:
        return found
    misfit = (
        f"Between the times {edges[worst]:.4g} and {edges[worst + 1]:.4g} there are "
        f"{observed[worst]:,.0f} events, where the model expects {expected[worst]:,.0f}."
    )
    further = sample.result.design.further
    remedy = 'family="cox"' + "".join(f" in place of the formula for {name}" for name in further)
    advice = f"Refit with {remedy}, and so learn the shape of the hazard."
    return replace(found, misfit=misfit, remedy=remedy, advice=advice)
