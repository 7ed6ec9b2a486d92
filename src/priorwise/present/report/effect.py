"""The effect on the scales on which people read it: a ratio, or a difference in risk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from priorwise.data.columns import Level
from priorwise.errors import PriorwiseError
from priorwise.model.averages import calls_in, read_call, weights_at
from priorwise.numerics.arrays import Floats
from priorwise.present.overview import readable_coefficients, without_intercepts
from priorwise.present.ratios import ratio_cells
from priorwise.present.words import beside
from priorwise.results.arms import Arms
from priorwise.results.events import Comparison
from priorwise.results.quantities import MeanResponse, Reader, reader_of
from priorwise.results.ratios import Ratios
from priorwise.results.result import Result
from priorwise.studies.conflicts import Conflict

MOST_ASKED = 5  # quantities of the event, or else coefficients
_MOST_MEANS = 3e7  # rows × draws, up to which risks that no event asks for are averaged
PLAIN, RATIO, RISK, POINTS = "plain", "ratio", "risk", "points"


@dataclass(frozen=True)
class Measure:
    """A quantity, and how it is shown. That of a `RATIO` is the logarithm."""

    name: str  # as in "odds ratio"
    quantity: Comparison
    shown: str = PLAIN
    between: str = ""  # as in "drug against placebo"

    @property
    def title(self) -> str:
        return ", ".join(filter(None, [self.name, self.between]))

    def cells(self, described: Floats) -> tuple[str, str]:
        """The median and the interval, from a row of `describe_quantity`."""
        if self.shown == RATIO:
            return ratio_cells(described[2:].tolist())
        ends = described[2:] * (1 if self.shown == PLAIN else 100)
        sign = "%" * (self.shown == RISK)
        median, low, high = (beside(end, (ends[2] - ends[1]) / 4) + sign for end in ends)
        return median + " points" * (self.shown == POINTS), f"{low} to {high}"

    def phrase(self, described: Floats) -> str:
        return "{} ({})".format(*self.cells(described))


def measures(
    result: Result, found: Sequence[Conflict], arms: Arms | None, event: str | None
) -> list[Measure]:
    """What the event is about comes first, then the arms' contrasts; or else some coefficients."""
    reader, asked = reader_of(result), dict[str, Comparison]()
    if event is not None:
        asked.update(reader.subject(event, part) for part in reader.event(event).comparisons())
    usual: list[Measure] = []
    with suppress(PriorwiseError):  # of categories, or if the rows that it needs are gone
        usual.extend(_of_arms(result, reader, arms, event, [*asked.values()]) if arms else ())
    if not (asked or usual):
        asked = {name: Comparison({name: 1.0}, 0.0, True) for name in _leading(result, found)}
    first = []
    for name, quantity in list(asked.items())[:MOST_ASKED]:
        same = [each for each in usual if _same(result, each.quantity, quantity)]
        first.append(same[0] if same else _named(result, name, quantity))
    return [*first, *(each for each in usual if not any(each is own for own in first))]


def _leading(result: Result, found: Sequence[Conflict]) -> list[str]:
    """The slopes with beliefs, and then the others."""
    curves = {f"{smooth.name}[linear]" for smooth in result.layout.smooths}
    drifts = {result.model.names[at] for study in result.model.history for at in study.drifts}
    names = [name for name in readable_coefficients(result) if name not in curves | drifts]
    believed = {each.key for each in found}
    return sorted(without_intercepts(result, names), key=lambda name: name not in believed)


def _ratio(result: Result, quantity: Comparison) -> str | None:
    names = result.model.names
    if quantity.constant or not quantity.weights.keys() <= set(names):
        return None
    return Ratios(result).name(np.array([quantity.weights.get(name, 0.0) for name in names]))


def _named(result: Result, name: str, quantity: Comparison) -> Measure:
    if ratio := _ratio(result, quantity):
        return Measure(f"{ratio} for {name}", quantity, RATIO)
    return Measure(name, quantity)


def _same(result: Result, one: Comparison, other: Comparison) -> bool:
    """Whether they agree in a few draws."""
    draws = _FirstDraws(result)
    return bool(np.allclose(one.margin(draws), other.margin(draws), 1e-9, 0))


class _FirstDraws(dict[str, Floats]):
    def __init__(self, result: Result) -> None:
        self.draws = result.draws

    def __missing__(self, name: str) -> Floats:
        return self.draws[name][:1, :4]


def _of_arms(
    result: Result, reader: Reader, arms: Arms, event: str | None, asked: list[Comparison]
) -> Iterator[Measure]:
    family, pairs = result.model.family, _pairs(result, reader, arms, event, asked)

    def difference(function: str, pair: tuple[Level, Level]) -> Comparison:
        return reader.quantity(" - ".join(arms.call(function, level) for level in pair))

    for pair in pairs:
        linear, between = difference("at", pair), " against ".join(map(arms.name, pair))
        if ratio := _ratio(result, linear):
            yield Measure(ratio, linear, RATIO, between)
        elif family.identity_link:
            yield Measure(f"difference in {result.design.response}", linear, PLAIN, between)
        else:
            yield Measure("difference on the scale of the link", linear, PLAIN, between)
    wanted = any(each.means for each in asked)
    reads_in = result.model.stream is not None and len(result.design.variables) > 1
    if not family.has_trials or (reads_in and not wanted):
        return
    risks = {at: reader.quantity(arms.call("mean", at)) for pair in pairs for at in pair}
    cost = len(pairs) * _cost(result, risks[pairs[0][0]])
    if cost > _MOST_MEANS and not wanted:
        return
    for pair in pairs:
        between = " minus ".join(map(arms.name, pair))
        yield Measure("difference in risk", difference("mean", pair), POINTS, between)
    for level, risk in risks.items():
        yield Measure("risk", risk, RISK, arms.name(level))


def _cost(result: Result, risk: Comparison) -> int:
    rows = sum(len(own.share) for own in risk.means.values() if isinstance(own, MeanResponse))
    return rows * result.draw_count


def _pairs(
    result: Result, reader: Reader, arms: Arms, event: str | None, asked: list[Comparison]
) -> list[tuple[Level, Level]]:
    """The two arms that the event compares, in its order; or else each arm and the control."""
    calls = {level: arms.call("at", level) for level in arms.levels}
    linear = {level: weights_at(result.prepared, read_call(text)) for level, text in calls.items()}
    written = []
    for call in map(read_call, calls_in(event, result.design, result.model.names)):
        if (value := call.settings.get(arms.variable)) is not None and not call.predictor:
            own = weights_at(result.prepared, call._replace(settings={arms.variable: value}))
            written += [level for level in linear if linear[level] == own]
    if len(both := list(dict.fromkeys(written))) == 2:
        return [(both[0], both[1])]
    for one, other in permutations(arms.levels, 2) if asked else ():
        if _same(result, reader.quantity(f"{calls[one]} - {calls[other]}"), asked[0]):
            return [(one, other)]
    return [(level, arms.levels[0]) for level in arms.levels[1:]]
