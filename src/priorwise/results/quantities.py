"""Events and quantities that hold `at(...)` or `mean(...)`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from priorwise.data.averages import rows_at
from priorwise.data.curved import CurveRows
from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.model.averages import (
    Call,
    about,
    added,
    calls_in,
    curved_places,
    curved_weights,
    read_call,
    weights_at,
)
from priorwise.model.curves import fixed_weights, summed_weights
from priorwise.model.keys import CONSTANT, Weights, combination
from priorwise.model.model import Model, Site
from priorwise.model.predictors import linear_predictor
from priorwise.numerics.arrays import Floats
from priorwise.numerics.slices import slices
from priorwise.results.events import Comparison, Event, parse_event
from priorwise.results.hazards import mean_responses
from priorwise.results.intervals import describe_draws, describe_law
from priorwise.results.predictor import CHUNK_VALUES, distinct
from priorwise.results.result import Result
from priorwise.results.stretches import Stretches


@dataclass(frozen=True, eq=False)
class MeanResponse:
    """The average of some rows' mean responses, per trial. Each row has its own groups' effects."""

    model: Model  # without its rows
    rows: Rows
    share: Floats

    def __call__(self, values: Mapping[str, Floats]) -> Floats:
        """For arrays of the parameters' values, by name."""
        model, own = self.model, self.model.hyperparameters[0]
        effects = [group.effect_names for group in model.groups]
        scale = values[own.name] if own.varies or own.name in values else np.array(own.prior)
        others = _curves_values(model, values)[1:]
        names = [name for names in (model.names, *effects) for name in names]
        columns = *(values[name] for name in names), scale, *others
        table = np.stack(np.broadcast_arrays(*columns), axis=-1)
        ends = np.cumsum([len(model.names), *map(len, effects)])
        coefficients, *groups, scales = np.split(table.reshape(-1, len(columns)), ends, axis=1)
        total, stretches = np.zeros(len(scales)), Stretches(model, scales)
        means = mean_responses(model.family, scales[:, 0])
        for part in slices(len(self.share), max(CHUNK_VALUES // len(scales), 1)):
            stocks: dict[str, Floats] = {}
            rows = stretches.cut(self.rows.take(part), stocks)
            eta = linear_predictor(model, rows, coefficients, groups, values=scales, stocks=stocks)
            total += self.share[part] @ means(self.rows, part, eta.T)
        return total.reshape(table.shape[:-1])


@dataclass(frozen=True, eq=False)
class CurvedAverage:
    """The part of some multiples of at(...) that follows learned curves."""

    model: Model  # without its rows
    curved: CurveRows

    def __call__(self, values: Mapping[str, Floats]) -> Floats:
        """For arrays of the parameters' values, by name."""
        scales = np.stack(np.broadcast_arrays(*_curves_values(self.model, values)), axis=-1)
        weights, names = summed_weights(self.model, self.curved, scales), self.model.names
        return np.asarray(sum(values[names[at]] * weights[..., at] for at in {*self.curved.places}))


def _curves_values(model: Model, values: Mapping[str, Floats]) -> list[Floats]:
    """An entry for each hyperparameter, NaN unless a curve has it. Empty without curves."""
    own = {at for term in model.curves for at in term.scales}
    scales = model.hyperparameters if own else ()
    return [values[s.name] if at in own else np.array(np.nan) for at, s in enumerate(scales)]


def _bare(model: Model) -> Model:
    return replace(model, rows=None, triangle=None, sites=(), blocks=())


def site_quantity(model: Model, site: Site) -> Comparison:
    """A belief's key, as a comparison whose `margin` it is."""
    fixed = fixed_weights(model, site)
    weights = {model.names[at]: float(fixed[at]) for at in np.flatnonzero(fixed)}
    means = {site.key: CurvedAverage(_bare(model), site.curved)} if site.curved else {}
    return Comparison(weights | dict.fromkeys(means, 1.0), site.offset, True, means)


class Reader:
    """Reads text about one model. `names` are the parameters that it may speak of."""

    def __init__(self, prepared: Prepared, model: Model, names: Sequence[str]) -> None:
        self.prepared, self.model, self.names = prepared, model, names
        self._found: dict[str, Weights | MeanResponse] = {}

    def event(self, text: str) -> Event:
        """Comparisons, chained or joined by `and` and `or`."""
        calls = calls_in(text, self.prepared.design, self.names)
        event = parse_event(text, [*calls, *self.names])
        return self._in_event(event, calls) if calls else event

    def quantity(self, text: str) -> Comparison:
        """A linear expression, as a comparison whose `margin` it is."""
        calls = calls_in(text, self.prepared.design, self.names)
        names = [*calls, *self.names]
        vector, constant = combination(names, text)
        weights = {names[at]: float(vector[at]) for at in np.flatnonzero(vector)}
        return self._worked_out(Comparison(weights, constant, strict=True), calls)

    def subject(self, text: str, comparison: Comparison) -> tuple[str, Comparison]:
        """What a comparison in this text is about, in words too. The first name written gets +1."""
        written = comparison.written or comparison.weights
        order = sorted(written, key=lambda name: (text.find(name) % (len(text) + 1), -len(name)))
        weights = {name: written[name] / written[order[0]] for name in order}
        terms = (
            f"{'+-'[w < 0]} {f'{abs(w):g}*' * (abs(w) != 1)}{name}" for name, w in weights.items()
        )
        calls = calls_in(text, self.prepared.design, self.names)
        found = self._worked_out(Comparison(weights, 0.0, strict=True), calls)
        return " ".join(terms).removeprefix("+ "), found

    def _in_event(self, event: Event, calls: list[str]) -> Event:
        parts = (
            self._in_event(part, calls)
            if isinstance(part, Event)
            else self._worked_out(part, calls)
            for part in event.parts
        )
        return replace(event, parts=tuple(parts))

    def _worked_out(self, comparison: Comparison, calls: list[str]) -> Comparison:
        """With coefficients in place of each call that is linear in them."""
        written, names = comparison.weights, self.model.names
        if not (used := {text: self._call(text) for text in calls if text in written}):
            return comparison
        means: dict[str, Callable[[Mapping[str, Floats]], Floats]]
        means = {text: own for text, own in used.items() if isinstance(own, MeanResponse)}
        linear = {text: own for text, own in used.items() if isinstance(own, dict)}
        curved = curved_weights(self.prepared, [(written[text], text) for text in linear])
        bent, first = curved_places(self.prepared.design), next(iter(linear), "")
        linear = {
            t: {at: w for at, w in own.items() if at not in bent} for t, own in linear.items()
        }
        linear |= {name: {at: 1.0} for at, name in enumerate(names) if name in written}
        total = added((written[text], own) for text, own in linear.items())
        constant = comparison.constant + total.pop(CONSTANT, 0.0)
        weights = {name: weight for name, weight in written.items() if name not in linear}
        weights |= {names[at]: weight for at, weight in total.items()}
        if curved:
            means[first], weights[first] = CurvedAverage(_bare(self.model), curved), 1.0
        if not weights:
            raise PriorwiseError(
                f"No parameter is left once {' and '.join(used)} are worked out, so the value is "
                "known. Set a column to different values on the two sides."
            )
        return Comparison(weights, constant, comparison.strict, means, written)

    def _call(self, text: str) -> Weights | MeanResponse:
        if text not in self._found:
            with about(text):
                call = read_call(text)
                self._found[text] = (
                    self._mean(call) if call.is_mean else weights_at(self.prepared, call)
                )
        return self._found[text]

    def _mean(self, call: Call) -> Weights | MeanResponse:
        model, design = self.model, self.prepared.design
        if call.predictor or design.levels:
            raise PriorwiseError(
                "Only a response that is a number has a mean. Use at(...) for a linear predictor, "
                "or contrast() for the probabilities of levels."
            )
        main = design.recipe.formula.variables(f for t in design.term_factors.values() for f in t)
        if model.family.identity_link and not model.groups and call.settings.keys() <= set(main):
            return weights_at(self.prepared, call)
        rows, share = rows_at(self.prepared, call.settings)
        first, place = distinct(rows)
        return MeanResponse(_bare(model), rows.take(first), np.bincount(place, share).astype(float))


def reader_of(result: Result) -> Reader:
    """For a fit's coefficients, scales and group effects."""
    draws = result.draws
    names = [*draws.effects, *draws.scales, *draws.logarithms, *draws.columns]
    return Reader(result.prepared, result.model, names)


def describe_quantity(result: Result, quantity: Comparison, prob: float = 0.95) -> Floats:
    """One row: mean, sd, median and the interval's ends. It is exact where that can be had."""
    exact, columns = result.posterior.exact, result.draws.columns
    if exact is None or not quantity.weights.keys() <= columns.keys():
        return describe_draws(quantity.margin(result.draws).reshape(1, -1), prob)
    weights = np.array([[quantity.weights.get(name, 0.0) for name in columns]])
    return describe_law(exact.linear(weights), prob) + quantity.constant * np.array([1, 0, 1, 1, 1])
