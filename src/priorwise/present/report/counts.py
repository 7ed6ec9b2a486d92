"""What the data hold: patients and events by arm, apart from any history's."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from priorwise.data.history import title_of
from priorwise.errors import PriorwiseError
from priorwise.present.document import Paragraph, Table
from priorwise.present.words import count, listing, number
from priorwise.results.arms import Arms
from priorwise.results.counts import Count, by_arm, totals
from priorwise.results.result import Result

PATIENTS, OBSERVATIONS = "patients", "observations"
MOST_LEVELS = 6  # of a categorical response, that get a column each
_CLINICAL = re.compile(r"(?<![a-z])(arm|patient|placebo|drug|responder|therap\w+)s?(?![a-z])")
_TREATED = re.compile(r"(?<![a-z])(trt|treat|rx\b)")


def unit_of(result: Result, arms: Arms | None, given: str | None, planned: bool) -> str:
    """What an observation is called, in the plural. It is a patient only on some sign of that."""
    if given is not None:
        if not (isinstance(given, str) and given.strip()):
            raise PriorwiseError(
                f'unit is a plural noun, such as "patients"; it is {reprlib.repr(given)}.'
            )
        return given.strip()
    design, model = result.design, result.model
    if not design.has_formula or result.prepared.clusters or design.series:
        return OBSERVATIONS
    weights, own = design.recipe.weights, totals(result)[0]
    # A row may be one of a patient's several, or may sum up many.
    repeated = model.groups and not weights.trials
    if repeated or _is_summed(result, own) or weights.var_weights or own.get("late"):
        return OBSERVATIONS
    names = [design.formula, *weights.names, *map(str, arms.levels if arms else ())]
    words = " ".join([*names, *(site.belief.label or "" for site in model.sites)]).lower()
    designed = planned or model.history or "events" in own
    clinical = _CLINICAL.search(words) or (designed and _TREATED.search(words))
    return PATIENTS if clinical else OBSERVATIONS


def _is_summed(result: Result, own: Count) -> bool:
    """Whether each row is a whole arm's events and exposure, so that its patients are unknown."""
    return "exposure" in own and own["observations"] <= len(result.design.names)


def amount(value: float) -> str:
    """A count, which weights may have left fractional."""
    whole = abs(value - round(value)) < 1e-6 or abs(value) >= 1000
    return f"{value:,.0f}" if whole else number(value, 4)


@dataclass(frozen=True)
class Data:
    """The fit's own data and each earlier study's, in words."""

    result: Result
    arms: Arms | None
    unit: str

    @cached_property
    def totals(self) -> Sequence[Count]:
        return totals(self.result)

    @cached_property
    def by_arm(self) -> Sequence[Mapping[str, Count]]:
        return by_arm(self.result, self.arms)

    def phrase(self, study: int = 0) -> str:
        """As in "30 patients with 15 events". The earlier studies are numbered from 1."""
        if not self.result.design.has_formula:
            return "the estimates"
        if not (own := self.totals[study]):
            return "the data"
        if _is_summed(self.result, own):
            return f"{amount(own['total'])} events in an exposure of {amount(own['exposure'])}"
        text = f"{amount(own['observations'])} {self.unit}"
        if "events" in own:
            return f"{text} with {amount(own['events'])} event{'s' * (own['events'] != 1)}"
        if own.get("series", 0) > 1:
            return f"{text} in {amount(own['series'])} series"
        return text

    def parts(self) -> Iterator[Paragraph | Table]:
        result = self.result
        if not result.design.has_formula:
            given = count(len(result.design.names), "estimate")
            yield Paragraph(f"The fit was made from {given}, without the data behind them.")
            return
        if self.totals[0]:
            yield self._table()
        yield Paragraph(" ".join(self._notes()))

    def _table(self) -> Table:
        history, columns = self.result.model.history, self._columns()
        own = "this trial" if self.unit == PATIENTS else "these data"
        names = [own, *(f"earlier: {s.label}" if s.label else "earlier" for s in history)]
        studies = zip(names, self.by_arm, self.totals, strict=True)
        rows = []
        for name, arms, total in studies:
            parts = [*arms.items(), *[("all", total)] * (len(arms) != 1)]
            for place, (arm, each) in enumerate(parts):
                cells = (show(each) if key in each else "" for key, _, show in columns)
                rows.append((*[name * (not place)] * bool(history), arm, *cells))
        variable = self.arms.variable if self.arms else ""
        header = (*["study"] * bool(history), variable, *(title for _, title, _ in columns))
        return Table(header, rows, 1 + bool(history))

    def _columns(self) -> list[tuple[str, str, Callable[[Count], str]]]:
        """The key in a count, a title, and how to show it."""
        design, own = self.result.design, self.totals[0]

        def plain(key: str) -> Callable[[Count], str]:
            return lambda each: amount(each[key])

        def share(key: str) -> Callable[[Count], str]:
            return lambda c: f"{amount(c[key])} ({_percent(c[key], c['observations'])})"

        levels = design.levels if len(design.levels) <= MOST_LEVELS else ()
        event = f"{design.response} is {design.event}" if design.event else "events"
        known = [
            ("observations", self.unit, plain("observations")),
            ("series", "series", plain("series")),
            ("weight", "total weight", plain("weight")),
            ("events", event, plain("events") if own.get("late") else share("events")),
            ("time", "time at risk", plain("time")),
            ("total", f"total {design.response}", plain("total")),
            ("exposure", "exposure", plain("exposure")),
            ("mean", f"mean {design.response}", lambda each: number(each["mean"], 4)),
            ("sd", "sd", lambda each: number(each["sd"])),
            *((f"level {n}", level, share(f"level {n}")) for n, level in enumerate(levels)),
        ]
        return [column for column in known[_is_summed(self.result, own) :] if column[0] in own]

    def _notes(self) -> Iterator[str]:
        result, weights = self.result, self.result.design.recipe.weights
        yield f"The analysis is of {self.phrase()}."
        if counted := [name for name in weights.names if name != weights.var_weights]:
            yield f"They are counted in the column{'s' * (len(counted) > 1)} {listing(counted)}."
        if weights.var_weights:
            yield f"Each has a precision in proportion to {weights.var_weights}."
        if dropped := result.prepared.dropped:
            yield f"Left out for missing values: {count(dropped, 'row')} of the table."
        for place, study in enumerate(result.model.history, 1):
            weight = f", at a weight of {study.weight:.3g}" * (study.weight != 1)
            yield f"Besides those, {title_of(study.label)} has {self.phrase(place)}{weight}."
        if self.arms and result.model.rows is None:
            yield "The rows were not kept, so the arms cannot be counted apart."


def _percent(part: float, whole: float) -> str:
    return f"{number(100 * part / whole)}%" if whole else "n/a"
