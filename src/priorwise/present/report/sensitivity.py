"""How the conclusion moves with each belief, and where it tips."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from priorwise.errors import PriorwiseError
from priorwise.model.log_odds import is_level, is_logit
from priorwise.present.beliefs import by_urgency, title
from priorwise.present.conclusion import as_percent, chance
from priorwise.present.document import Paragraph, Table
from priorwise.present.page import Heading, Part
from priorwise.present.report import images
from priorwise.present.report.effect import Measure
from priorwise.present.words import beside, listing, number
from priorwise.results.pointwise import can_refit
from priorwise.results.probability import event_of
from priorwise.results.quantities import describe_quantity
from priorwise.results.result import Result
from priorwise.studies.conflicts import Conflict
from priorwise.studies.curve import VAGUE_WEIGHT, Point
from priorwise.studies.robustness import STUDY_WEIGHT, Effort, Trace, Tracer, effort_for
from priorwise.studies.tipping import sides_of

USUAL_THRESHOLD = 0.975  # as in `tipping_point`
MOST_VARIED = {Effort.FINE: 6, Effort.GRID: 3, Effort.FRUGAL: 3, Effort.LEAST: 1}  # beliefs
_SETTINGS = {
    "loc": "centre",
    "scale": "scale",
    "weight": "narrow part's weight",
    VAGUE_WEIGHT: "vague part's weight",
    STUDY_WEIGHT: "study's weight",
}
_SIDES = {1: "above", 0: "too close to tell", -1: "below"}


def source_of(conflict: Conflict, found: Sequence[Conflict]) -> int:
    """Its place among the beliefs on its key."""
    return [each is conflict for each in found if each.key == conflict.key].index(True)


def natural(result: Result, conflict: Conflict, value: float) -> str:
    """A value of the key as a ratio or a probability; empty if it is neither."""
    weights = next(site.weights for site in result.model.sites if site.key == conflict.key)
    if conflict.ratio:
        with np.errstate(over="ignore"):
            return number(np.exp(value))
    if result.model.family.has_trials and is_logit(result.model, weights):
        return f"{number(100 * special.expit(value))}%" * is_level(result.model, weights)
    return ""


@dataclass(frozen=True)
class Varied:
    """One belief's traces, or the `reason` why there are none."""

    conflict: Conflict
    traces: Sequence[Trace] = ()
    reason: str = ""


class Sensitivity:
    """It follows the first measure of the effect, and the event if there is one."""

    def __init__(
        self, result: Result, found: Sequence[Conflict], measure: Measure | None,
        event: str | None, threshold: float | None,
    ) -> None:  # fmt: skip
        self.result, self.found, self.measure, self.event = result, found, measure, event
        self.stated, self.threshold = threshold is not None, threshold or USUAL_THRESHOLD
        self.varied: list[Varied] = []
        if not (found and measure and can_refit(result)):
            return
        parsed, self.effort = None if event is None else event_of(result, event), effort_for(result)
        tracer = Tracer(result, measure.quantity, parsed, self.threshold, self.effort)
        named = parsed.names if parsed else measure.quantity.weights
        ordered = sorted(by_urgency(found), key=lambda each: each.key not in named)
        for conflict in ordered[: MOST_VARIED[self.effort]]:
            try:
                traces = list(tracer.traces(conflict, source_of(conflict, found)))
                self.varied.append(Varied(conflict, traces))
            except PriorwiseError as error:
                self.varied.append(Varied(conflict, reason=str(error)))

    def tipping(self, conflict: Conflict) -> str:
        """Where the conclusion changes; empty if that was not sought."""
        traces = (t for each in self.varied if each.conflict is conflict for t in each.traces)
        return " ".join(self._flips(conflict, t) for t in traces if t.flips is not None)

    def _flips(self, conflict: Conflict, trace: Trace) -> str:
        name, limit = _SETTINGS[trace.setting], as_percent(self.threshold)
        given = self._value(conflict, trace, trace.current)
        if trace.flips:
            flips = listing([self._value(conflict, trace, at) for at in sorted(trace.flips)])
            rough = self.effort > Effort.FINE or trace.setting == STUDY_WEIGHT
            return (
                f"The probability crosses {limit} where the {name} is {'about ' * rough}{flips}; "
                f"it is {given} as given."
            )
        sides = set(sides_of(list(trace.points.values()), self.threshold))
        words = {1: "above", -1: "below", 0: "near"}
        place = " or ".join(word for side, word in words.items() if side in sides)
        low, high = (self._value(conflict, trace, end(trace.points)) for end in (min, max))
        return f"As the {name} runs from {low} to {high}, the probability stays {place} {limit}."

    def _value(self, conflict: Conflict, trace: Trace, value: float) -> str:
        if trace.setting != "loc":
            return f"{value:.3g}" if trace.setting == "scale" else f"{value:.2g}"
        own = natural(self.result, conflict, value)
        own = f"{conflict.ratio} {own}" if conflict.ratio else own
        spread = np.nanmax([conflict.sd, conflict.scale, conflict.without_sd])
        return beside(value, spread) + f" ({own})" * bool(own)

    def parts(self) -> Iterator[Part]:
        if not can_refit(self.result):
            yield Paragraph(
                "This fit was saved without its rows, so other beliefs cannot be tried."
            )
        if not self.varied:
            return
        yield Paragraph(self._introduction())
        for each in self.varied:
            yield Heading(title(each.conflict))
            if each.reason:
                yield Paragraph(f"It cannot be varied: {each.reason}")
                continue
            yield self._table(each)
            sought = [trace for trace in each.traces if trace.flips is not None]
            if sought and self.effort < Effort.FRUGAL:
                labels = [_SETTINGS[trace.setting] for trace in sought]
                words = f"The probability of {self.event} as {title(each.conflict)} varies."
                yield images.tipping(words, sought, labels, self.threshold)

    def _introduction(self) -> str:
        words = "Each belief is changed in one way at a time, while the others stay as given."
        if self.event is not None:
            words += f" The probability is that of {self.event}."
            if not self.stated:
                words += (
                    f" No threshold was stated, so tipping points are for {USUAL_THRESHOLD:.1%}."
                )
        if len(self.found) > len(self.varied):
            covered = f"{len(self.varied)} of {len(self.found):,}"
            words += f" This covers {covered}; sensitivity() gives any other."
        if self.effort >= Effort.FRUGAL:
            words += (
                " The fit is large, so only two other centres are tried, with fewer draws. Others "
                "may move the estimate further; sensitivity() traces the whole curve."
            )
        elif self.event is not None:
            words += (
                " Tipping points are sought between these settings; tipping_point() tries more."
            )
        return words

    def _table(self, varied: Varied) -> Table:
        assert self.measure is not None
        first = varied.traces[0]
        given = describe_quantity(self.result, self.measure.quantity)  # as the opening has it
        rows = [("as given", "", *self._cells(replace(first.points[first.current], table=given)))]
        for trace in varied.traces:
            others = [value for value in trace.listed if value != trace.current]
            rows += [
                (
                    _SETTINGS[trace.setting] * (not place),
                    self._value(varied.conflict, trace, value),
                    *self._cells(trace.points[value]),
                )
                for place, value in enumerate(others)
            ]
        more = ["probability"] * (self.event is not None)
        more += [f"against {as_percent(self.threshold)}"] * self.stated
        return Table(("changed", "to", f"{self.measure.name} (95% interval)", *more), rows, 2)

    def _cells(self, point: Point) -> list[str]:
        assert self.measure is not None
        cells = [self.measure.phrase(point.table[0]) + ", not converged" * (not point.converged)]
        cells += [] if self.event is None else [chance(point.probability)]
        cells += [_SIDES[int(sides_of([point], self.threshold)[0])]] if self.stated else []
        return cells
