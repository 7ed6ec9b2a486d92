"""Which coefficients, combinations and spreads the user's priors are about."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from priorwise.data.curved import CurveRows
from priorwise.data.design.design import Design
from priorwise.data.design.groups import correlated_sets
from priorwise.data.prepare import Prepared
from priorwise.errors import PriorwiseError
from priorwise.model.averages import curved_key, has_calls, read_key
from priorwise.model.carried import check_carried
from priorwise.model.defaults.covariances import correlation_names
from priorwise.model.keys import CONSTANT, Names, Weights, read_combination
from priorwise.model.layout import Layout, qualified
from priorwise.model.levels import check_cutpoints, for_each_cutpoint, hint, slope_columns
from priorwise.numerics.arrays import Integers
from priorwise.priors import LKJ, Belief, Beta, Flat, Joint, Prior, Spread
from priorwise.priors.beta import LogitBeta
from priorwise.priors.checks import number, positive
from priorwise.priors.parse import parsed, read_parameter

_MOST_COMMAS = 20  # in one name

# Checks what was given under a parameter's name, which is its second argument, and returns it.
Reader = Callable[[Any, str], Any]


@dataclass
class Assignment:
    """The user's priors, each under the one key that its quantity has."""

    beliefs: list[tuple[str, Weights, Belief]] = field(default_factory=list)
    joints: list[tuple[str, tuple[int, ...], Joint]] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)  # as each one's reader returned it
    named: set[int] = field(default_factory=set)  # columns that a key names, if only as `Flat()`
    combinations: list[Weights] = field(default_factory=list)  # the other keys, likewise
    curved: dict[str, CurveRows] = field(default_factory=dict)  # by key: what follows a curve

    def on(self, columns: Integers) -> Assignment:
        """What the keys cover of one predictor's columns alone, numbered among those."""
        place = {column: at for at, column in enumerate(columns.tolist())}
        return Assignment(
            joints=[
                (key, tuple(place[at] for at in own), joint)
                for key, own, joint in self.joints
                if own[0] in place
            ],
            named={place[at] for at in self.named if at in place},
            combinations=[
                {place[at]: weight for at, weight in key.items()}
                for key in self.combinations
                if key.keys() <= place.keys()
            ],
        )


def spread_key(name: str) -> str:
    """The key for the spread of a group term or a smooth."""
    return f"sd({name})"


def as_spread(value: Any, what: str) -> Spread | float:
    """Check what was given for a positive quantity: a prior, its text, or a known value."""
    example = "one prior for a spread, such as HalfNormal(1), HalfCauchy(1) or InverseGamma(2, 1)"
    value = read_parameter(value, what, Spread, example)
    return value if isinstance(value, Spread) else positive(value, what)


def as_share(value: Any, what: str) -> Spread | float:
    """The same for a parameter between 0 and 1. A prior for a spread describes its odds."""
    value = read_parameter(value, what, Beta | Spread, "one Beta(a, b)")
    if isinstance(value, Beta):
        return LogitBeta(value.a, value.b)
    return value if isinstance(value, Spread) else number(value, what, 0, 1)


def as_correlation(value: Any, what: str) -> LKJ | float:
    """The same for a matrix's correlations."""
    value = read_parameter(value, what, LKJ, "LKJ(eta)")
    return value if isinstance(value, LKJ) else number(value, what, -1, 1)


def learned_under(name: str, priors: Mapping[Any, Any]) -> Spread | None:
    """The prior that `priors` gives to a parameter, read before the columns are known."""
    for key, value in priors.items():
        if isinstance(key, str) and key.strip(" `").rstrip("_") == name:
            value = parsed(value)
            if isinstance(value, Spread) and value.proper:
                return value
    return None


class Keys:
    """Reads keys against one design.

    `parameters` are all that is neither a coefficient nor a spread, and takes a prior by its name.
    Where a column has that name too, the kind of prior decides, or an underscore after the name.
    With the `prepared` data a key may hold at(...), whose offsets are the weight at `CONSTANT`.
    """

    def __init__(
        self,
        design: Design,
        parameters: Mapping[str, Reader] | None = None,
        prepared: Prepared | None = None,
    ) -> None:
        self.design, self.prepared = design, prepared
        self.layout = layout = Layout.of(design)
        self.coefficients = Names(layout.names)
        self.penalised = {column for smooth in layout.smooths for column in smooth.columns}
        spreads = [spread_key(term.name) for term in (*layout.smooths, *layout.groups)]  # type: ignore[attr-defined]
        self.readers = dict[str, Reader].fromkeys(spreads, as_spread) | dict(parameters or {})
        for terms in ([layout.groups[at] for at in own] for own in correlated_sets(layout.groups)):
            if names := correlation_names(terms):
                self.readers |= dict.fromkeys([terms[0].correlations, *names], as_correlation)
        self.of_columns = dict.fromkeys([*layout.terms, *layout.names])
        self.parameters = {name: name for name in self.readers}  # by each key that means one
        self.parameters |= {
            f"{name}_": name
            for name in self.readers
            if name in self.of_columns and f"{name}_" not in self.of_columns
        }
        self.in_every_level: dict[str, list[str]] = {}  # sd(g) stands for sd(bus~g), sd(car~g)...
        for level in design.levels if design.title else ():
            for name in (name for name in self.readers if f"({level}~" in name):
                self.in_every_level.setdefault(name.replace(f"{level}~", ""), []).append(name)
        self.valid = Names(self.of_columns | self.parameters | self.in_every_level)

    def read(self, key: object) -> str | Weights:
        """The name of the coefficient, term or parameter that a key means, or else its weights."""
        if not isinstance(key, str):
            raise PriorwiseError(
                f"A key must be a name, a combination or a tuple of names, not {reprlib.repr(key)}."
            )
        name = self.valid.find(key)
        if name is not None and (name == key or name not in self.coefficients.place):
            return name
        try:
            if self.prepared and has_calls(key):
                weights, offset = read_key(self.prepared, self.coefficients, key, self.valid)
            else:
                weights, offset = read_combination(self.coefficients, key, self.valid), 0.0
        except PriorwiseError as error:
            raise PriorwiseError(f"{error}{self._hint(key)}") from None
        if weights.keys() <= {CONSTANT}:
            raise PriorwiseError(f"The key {key!r} holds no coefficient. Name at least one.")
        if CONSTANT in weights:
            raise PriorwiseError(
                f"The key {key!r} has a constant term. Leave that out, and move the belief's loc "
                f"by {-weights[CONSTANT]:g} instead."
            )
        if list(weights.values()) == [1.0] and not has_calls(key):
            return self.layout.names[next(iter(weights))]
        return weights | {CONSTANT: offset} if offset else weights

    def listed(self, key: object) -> object:
        """Text such as "a, b" or "(a, b)" as a tuple, for the command line and for tables."""
        if not isinstance(key, str) or "," not in key or self.valid.find(key):
            return key
        text = key.strip()
        pieces = (text[1:-1] if text[0] + text[-1] == "()" else text).rstrip(", ").split(",")
        parts: list[str] = []
        start = 0
        for end in range(1, len(pieces) + 1):  # a name can hold commas too
            if name := self.valid.find(",".join(pieces[start:end])):
                parts.append(name)
                start = end
            elif end - start > _MOST_COMMAS:
                return key
        return tuple(parts) if start == len(pieces) else key

    def columns(self, key: object) -> tuple[int, ...]:
        """The columns of a coefficient, a term or a tuple of those, in the order written."""
        found: dict[int, None] = {}
        for part in key if isinstance(key, tuple) and key else [key]:
            name = self.read(part)
            if not isinstance(name, str) or name not in self.of_columns:
                raise PriorwiseError(f"Only coefficients and terms can stand here, not {part!r}.")
            if name in self.coefficients.place:
                found[self.coefficients.place[name]] = None
                continue
            free = [column for column in self.layout.terms[name] if column not in self.penalised]
            if not free:
                raise PriorwiseError(
                    f"{name} has a prior of its own. Size it with the key {spread_key(name)!r}."
                )
            found.update(dict.fromkeys(free))
        return tuple(found)

    def _hint(self, key: str) -> str:
        if found := hint(self.design, key):
            return found
        if key.strip() in self.design.further:
            return f" {key.strip()} has a formula, so give priors to its coefficients."
        if key.strip().startswith("drift"):
            return " The belief about a history's drift is given as History(old, drift=...)."
        if has_calls(key) and not self.prepared:
            return " Here a key cannot hold at(...): write it out in coefficients."
        if key.strip() == "sigma":
            return " The prior on sigma is an option of its own: sigma=HalfNormal(1), for one."
        for factor, level in self.layout.references.items():
            if re.search(rf"{re.escape(factor)}\[(T\.)?{re.escape(level)}\]", key):
                return f" {level!r} is the reference level of {factor}, so it has no coefficient."
        return ""


def assign(keys: Keys, priors: Any) -> Assignment:
    """Sort out what `fit` was given as `priors`."""
    if not isinstance(priors, Mapping):
        priors = {} if priors is None else {"*": priors}
    check_carried(priors, keys.design)
    sorter = _Sorter(keys)
    rest = [key for key in priors if isinstance(key, str) and key.strip() == "*"]
    for key, value in priors.items():
        if key not in rest:
            sorter.add(keys.listed(key), value)
    if rest:
        sorter.add_rest([source for key in rest for source in _sources(key, priors[key])])
    given, layout = sorter.finished(), keys.layout
    if keys.design.levels:
        check_cutpoints(layout.names, layout.ancillary, given.beliefs, given.joints)
    return given


def _sources(key: object, value: Any) -> list[Prior]:
    """The priors on coefficients that a value stands for."""
    value = parsed(value)
    listed = value if isinstance(value, list | tuple) and value else [value]
    sources = [parsed(item) for item in listed]
    for source in sources:
        if isinstance(source, Belief | Joint | Flat):
            continue
        cure = "Give a prior such as LPTN(0.5, 0.1) or Ridge(), or a list of beliefs."
        if isinstance(source, Spread):
            cure = (
                "That is a prior for a spread: give it as sigma=, or under a key like 'sd(g)'. To "
                "keep a coefficient positive, give it a belief such as Normal(0, 1) and use "
                f"bounds={{{key if key != '*' else 'x'!r}: (0, None)}}."
            )
        elif isinstance(source, type) and issubclass(source, Prior):
            cure = f"Call it, as in {source.__name__}(...)."
        raise PriorwiseError(f"{reprlib.repr(source)} cannot be the prior for {key!r}. {cure}")
    return sources


class _Sorter:
    """Builds an assignment, one key at a time."""

    def __init__(self, keys: Keys) -> None:
        self.keys, self.assignment = keys, Assignment()
        self.written: dict[frozenset[tuple[int, float]], str] = {}  # each combination's first key
        self.shrunk = {
            column: smooth.name for smooth in keys.layout.smooths for column in smooth.columns
        }

    def add(self, key: object, value: Any) -> None:
        if isinstance(key, tuple):
            columns = self.keys.columns(key)
            title = ", ".join(str(self.keys.read(part)) for part in key)
            self._on_columns(title, columns, _sources(key, value))
        elif not isinstance(meant := self.keys.read(key), str):
            self._on_combination(" ".join(str(key).split()), meant, _sources(key, value))
        elif meant in self.keys.in_every_level:
            for name in self.keys.in_every_level[meant]:
                self._on_parameter(name, value)
        elif self.keys.design.levels and self._is_cutpoint(meant):
            self._on_cutpoints(meant, value)
        elif self._is_parameter(meant, value):
            self._on_parameter(self.keys.parameters[meant], value)
        else:
            self._on_columns(meant, self.keys.columns(meant), _sources(key, value))

    def add_rest(self, sources: list[Prior]) -> None:
        """The key "*": all slopes of the main formula that no other key names."""
        design, named = self.keys.design, self.assignment.named
        taken = named | self.keys.penalised
        columns = [at for at in slope_columns(design) if at not in taken]
        sizes = [source.size for source in sources if isinstance(source, Joint)]
        if design.intercept and 0 not in named and sizes == [len(columns) + 1]:
            columns.insert(0, 0)
        if not columns and not any(at < len(design.names) for at in named):
            cuts = design.levels and design.ancillary
            raise PriorwiseError(
                "The prior is for all slopes, and this model has none. To put it on the "
                + (
                    "cutpoints, give it under the key 'cut'."
                    if cuts
                    else "intercept, give it under the key 'Intercept'."
                )
            )
        if columns:
            self._on_columns("*", tuple(columns), sources)

    def finished(self) -> Assignment:
        """An at(...) that is one coefficient shares its key, if that has a belief too."""
        found, place = self.assignment, self.keys.coefficients.place
        own = {place[key]: key for key, *_ in found.beliefs if key in place}
        found.beliefs = [
            (own.get(min(weights), key) if [*weights.values()] == [1.0] else key, weights, belief)
            for key, weights, belief in found.beliefs
        ]
        return found

    def _on_columns(self, key: str, columns: tuple[int, ...], sources: list[Prior]) -> None:
        layout, names = self.keys.layout, self.keys.layout.names
        self.assignment.named.update(columns)
        for source in sources:
            if isinstance(source, Belief):
                self.assignment.beliefs += [(names[at], {at: 1.0}, source) for at in columns]
            elif isinstance(source, Joint):
                several = len({layout.number_of(at) for at in (min(columns), max(columns))}) > 1
                if several and self.keys.design.title:  # each category gets one of its own
                    for each in layout.predictors:
                        if own := tuple(at for at in columns if at in each.columns):
                            self._on_columns(qualified(each.name, key), own, [source])
                    continue
                if several:
                    raise PriorwiseError(
                        f"{type(source).__name__} on {key!r} covers several formulas, whose "
                        "coefficients have different units. Give each formula its own."
                    )
                for column in self.shrunk.keys() & columns:
                    raise PriorwiseError(
                        f"{names[column]} has two joint or shrinkage priors, from "
                        f"{self.shrunk[column]} and {type(source).__name__} on {key!r}. Keep one."
                    )
                self.shrunk.update(dict.fromkeys(columns, f"{type(source).__name__} on {key!r}"))
                self.assignment.joints.append((key, columns, source))

    def _on_combination(self, key: str, weights: Weights, sources: list[Prior]) -> None:
        self.assignment.combinations.append({c: w for c, w in weights.items() if c != CONSTANT})
        prepared = self.keys.prepared
        curved = prepared and curved_key(prepared, self.keys.coefficients, key)
        key = self.written.setdefault(frozenset(weights.items()), key)
        if curved:
            self.assignment.curved[key] = curved
        for source in sources:
            if isinstance(source, Joint):
                raise PriorwiseError(
                    f"{type(source).__name__} is a prior on columns, and {key!r} is a combination. "
                    "Give it a belief such as Normal(0, 1), or use a tuple of names as the key."
                )
            if isinstance(source, Belief):
                self.assignment.beliefs.append((key, weights, source))

    def _is_cutpoint(self, name: str) -> bool:
        design = self.keys.design
        if name == "cut" and design.ancillary and name in design.terms:
            raise PriorwiseError(
                "The key 'cut' could mean the cutpoints or the column. Write the column as C(cut) "
                "or I(cut) in the formula."
            )
        return name in design.ancillary or (name == "cut" and bool(design.ancillary))

    def _on_cutpoints(self, key: str, value: Any) -> None:
        columns = self.keys.columns(key)
        values = for_each_cutpoint(key, [self.keys.layout.names[at] for at in columns], value)
        for column, own in zip(columns, values, strict=True):
            self._on_columns(key, (column,), _sources(key, own))

    def _is_parameter(self, name: str, value: Any) -> bool:
        if name not in self.keys.parameters or name not in self.keys.of_columns:
            return name in self.keys.parameters
        return not isinstance(parsed(value), Belief | Joint | Flat | list | tuple)

    def _on_parameter(self, name: str, value: Any) -> None:
        if name in self.assignment.parameters:
            raise PriorwiseError(f"{name} has two priors. Keep one.")
        self.assignment.parameters[name] = self.keys.readers[name](value, name)
