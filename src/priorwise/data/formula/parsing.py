"""A formula's text becomes its terms. The algebra and the order of terms are formulaic's.

The tests hold this parser to formulaic's, which is not called because its time grows with the
square of the terms (version 1.2: 2.5 s for 5,000, against under 0.1 s here), and because importing
it adds 0.08 s of CPU time to a process of 0.9 s. Giving it one summand at a time would not do: it
multiplies a power out in full before any limit can apply (2.8 s for eight terms to the sixth).
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

from priorwise.data import limits
from priorwise.data.formula.expressions import (
    QUOTED,
    WHOLE_FACTORS,
    Node,
    column_node,
    parse_expression,
)
from priorwise.data.formula.parts import Formula, Grouping, Series, Term
from priorwise.data.formula.spellings import cure_for
from priorwise.errors import PriorwiseError

Terms = dict[frozenset[str], Term]  # an ordered set, in which a:b is b:a
Token = str | Node | list[Any]  # a symbol or number; a column or call; the tokens in brackets

_TOKEN = re.compile(r"`[^`]+`|[\w.]+|\*\*|\|\||%in%|\S")
_BRACKET = re.compile(rf"{QUOTED}|[(\[{{}}\])`'\"]")
_STRUCTURES = {  # of errors, and how each is written
    "ar": "ar(week) for one series, or ar(week | store) for many",
    "unstructured": "unstructured(visit | id)",
}
_SEMICOLON = re.compile(rf"{QUOTED}|;")


def parse_formula(
    text: str, dot: Sequence[str] = (), further_dots: Mapping[str, Sequence[str]] | None = None
) -> Formula:
    """`dot` is what `.` stands for in the main formula, and `further_dots` in the others."""
    try:
        return _parse_parts(text, dot, further_dots or {})
    except PriorwiseError as error:
        raise PriorwiseError(cure_for(text) or str(error)) from None


def _parse_parts(text: str, dot: Sequence[str], dots: Mapping[str, Sequence[str]]) -> Formula:
    cuts = [found.start() for found in _SEMICOLON.finditer(text) if found[0] == ";"]
    first, *others = (text[start + 1 : end] for start, end in pairwise([-1, *cuts, len(text)]))
    factors: dict[str, Node] = {}
    further: dict[str, Formula] = {}
    main = _Parser(first, dot, factors).formula()
    for part in filter(None, map(str.strip, others)):
        name, tilde, _ = map(str.strip, part.partition("~"))
        if not (tilde and name.isidentifier()) or name in further:
            raise PriorwiseError(
                f"Cannot use `{part[:60]}` after a semicolon. Each further formula names another "
                "parameter, then ~, then its predictors, as in `y ~ x; sigma ~ z`."
            )
        limits.enforce(len(further) + 1, limits.FURTHER_FORMULAS, "further formulas in a model")
        formula = _Parser(part, dots.get(name, ()), factors).formula()
        if formula.series:
            raise PriorwiseError(f"`{formula.series.name}` belongs in the main formula. Move it.")
        further[name] = replace(formula, response=main.response)
    return replace(main, text=text, further=further)


def words_in(text: str) -> set[str]:
    """All that might be a column's name, for finding the header of a file."""
    if not isinstance(text, str):
        raise PriorwiseError('The formula must be text, such as "y ~ x". It comes before the data.')
    cure = "Write `y ~ .` to use every other column."
    limits.enforce(len(text), limits.FORMULA_LENGTH, "characters in a formula", cure)
    uncalled = re.sub(rf"({QUOTED})|(?<![\w.])[\w.]+ *(?:\(|=(?!=))", r"\1 ", text)
    return {token.strip("`") for token in _TOKEN.findall(uncalled)}


def _tokens(text: str) -> Iterator[Token]:
    at = 0
    while found := _TOKEN.search(text, at):
        token, at = found[0], found.end()
        word = token != "in" and not token.strip(".").replace(".", "0").isdigit() and token != "."
        word = word and (token[0].isalnum() or token[0] in "_.")
        if token in _STRUCTURES and (bracket := re.compile(r" *\(").match(text, at)):
            at = _closing(text, bracket.end() - 1)
            yield [f"{token}(", *_tokens(text[bracket.end() : at - 1]), text[at - 1]]
        elif word and text.startswith("(", at):
            at = _closing(text, at)
            yield parse_expression(text[found.start() : at])
        elif token in ("(", "{"):
            at = _closing(text, found.start())
            inner = text[found.end() : at - 1]
            yield parse_expression(inner) if token == "{" else [*_tokens(inner), text[at - 1]]
        elif word or (token[0] == "`" and len(token) > 2):
            yield column_node(token.strip("`"))
        else:
            yield token


def _closing(text: str, start: int) -> int:
    """The end of the brackets that open at `start`."""
    depth = 0
    for found in _BRACKET.finditer(text, start):
        if found[0] in "`'\"":
            break
        depth += (found[0] in "([{") - (found[0] in ")]}")
        limits.enforce(depth, limits.NESTING, "brackets within brackets", "Simplify the formula.")
        if depth == 0:
            return found.end()
    raise PriorwiseError(f"A bracket or quote is never closed in `{text[start : start + 60]}`.")


def _set_of(*products: Term) -> Terms:
    """Each term once, as it first comes, with each of its factors once."""
    terms: Terms = {}
    for labels in products:
        if (key := frozenset(labels)) not in terms:
            terms[key] = tuple(dict.fromkeys(labels))
    return terms


def limit_effects(count: int) -> None:
    """Refuse this many correlated effects, if they are too many."""
    cure = "Write || for independent ones; or, for a factor f, (1 | g) + (1 | g:f)."
    limits.enforce(count, limits.CORRELATED_EFFECTS, "correlated effects in a group term", cure)


def _each_once(groupings: list[Grouping]) -> tuple[Grouping, ...]:
    """A repeated effect counts once, in the term that correlates it with the most others.

    That loses nothing, as a full covariance can take up any further variance of its effects.
    """

    def partners(own: Grouping) -> set[frozenset[str]]:
        return set(map(frozenset, own.beside)) if own.correlated else set()

    found: dict[tuple[frozenset[str], frozenset[str]], Grouping] = {}
    for new in groupings:
        old = found.get(key := (frozenset(new.slope), frozenset(new.keys)), new)
        if partners(new) < partners(old):
            continue
        if not partners(old) <= partners(new):
            raise PriorwiseError(
                f"Two group terms correlate the effect of {':'.join(new.slope) or 'the intercept'} "
                f"in `{':'.join(new.keys)}` with different slopes. Join them, as in (x + z | g), "
                "or keep it in one, as in (x | g) + (0 + z | g)."
            )
        if len(partners(new)) > 1:  # correlated effects must be neighbours
            found.pop(key, None)
        found[key] = new
    return tuple(found.values())


class _Parser:
    """Recursive descent. From loosest to tightest: ~, |, + and -, * and /, :, ** and ^."""

    def __init__(self, text: str, dot: Sequence[str], factors: dict[str, Node]) -> None:
        self.text, self.dot, self.dot_used = text, tuple(dot), False
        self.tokens: list[Token] = ["", *reversed(list(_tokens(text)))]
        self.factors = factors
        self.groupings: dict[str, list[Grouping]] = {}  # by a stand-in factor's label
        self.series: dict[str, Series] = {}  # likewise
        self.products = 0
        self.idle: dict[str, bool] = {}

    def formula(self) -> Formula:
        response = self.tokens.pop()
        if not isinstance(response, Node) or not self._take("~"):
            raise PriorwiseError(
                "A formula needs one response, then ~, then the predictors, as in `y ~ x`. Put "
                "arithmetic inside I(...), and name totals or weights with trials= or var_weights=."
            )
        terms = sorted(self._sum(_set_of(())).values(), key=len)
        self._expect("")
        offsets = {label for label, node in self.factors.items() if node.operation == "offset"}
        apart = offsets | set(self.groupings) | set(self.series)
        groupings = [g for term in terms if term for g in self.groupings.get(term[0], [])]
        joined = [term for term in terms if len(term) > 1]
        if not apart.isdisjoint(chain(*joined, *(g.slope + g.keys for g in groupings))):
            raise PriorwiseError(
                "An offset or a group term must stand alone, as must ar() and unstructured(). "
                "Add it with +."
            )
        series = [self.series[term[0]] for term in terms if term and term[0] in self.series]
        if len(series) > 1:
            raise PriorwiseError(
                f"The errors have one structure, so `{series[0].name}` and `{series[1].name}` "
                "cannot stand together. Keep one."
            )
        return Formula(
            self.text,
            self.dot if self.dot_used else None,
            response,
            tuple(term for term in terms if apart.isdisjoint(term)),
            tuple(term[0] for term in terms if not offsets.isdisjoint(term)),
            _each_once(groupings),
            self.factors,
            tuple(self.idle.items()),
            series=series[0] if series else None,
        )

    def _take(self, *symbols: str) -> str | None:
        return str(self.tokens.pop()) if self.tokens[-1] in symbols else None

    def _expect(self, *symbols: str) -> str:
        if (token := self.tokens.pop()) in symbols:
            return str(token)
        if token == "":
            raise PriorwiseError("The formula ends too soon. Add the missing term.")
        if token in ("|", "||"):
            raise PriorwiseError("Put a group term in brackets, as in `y ~ x + (1 | g)`.")
        text = "(" if isinstance(token, list) else token if isinstance(token, str) else token.label
        raise PriorwiseError(
            f"Unexpected `{text[:60]}` in the formula. Join terms with "
            "+, put arithmetic inside I(...), and put `backticks` around an unusual name."
        )

    def _sum(self, terms: Terms) -> Terms:
        inner = not terms  # in plain brackets, where there is no intercept
        while True:
            add = True
            while sign := self._take("+", "-"):
                add ^= sign == "-"
            if self._take("0"):
                add, operand = not add, _set_of(())
            else:
                operand = self._product()
            for key, term in operand.items():
                if add == (key in terms) and (term or (inner and not add)):
                    self._note_idle(term, add, len(operand) == 1)
                if add:
                    terms.setdefault(key, term)
                else:
                    terms.pop(key, None)
            self._spend(len(operand), len(terms))
            if self.tokens[-1] not in ("+", "-"):
                return terms

    def _note_idle(self, term: Term, add: bool, alone: bool) -> None:
        """A term is added again, or removed though it is not there."""
        name = ":".join(term)
        kind = self.factors[name].operation if name in self.factors else None
        if kind == "offset":
            how, factor = ("again", "2") if add else ("after a minus", "-1")
            cure = f"Write + offset({factor} * {name.removeprefix('offset')})."
            self.idle[f"`{name}` {how} has no effect. {cure}"] = not add
        elif not term:
            self.idle["Only outside brackets does `- 1` or `+ 0` remove the intercept."] = False
        elif not add and (name in self.groupings or name in self.series):
            self.idle["A group term follows a minus sign. Add it with +, or leave it out."] = True
        elif not add and alone and not (self.dot_used and kind == "column"):
            cure = "A minus removes an earlier term; a difference is written I(a - b)."
            self.idle[f"`- {name}` has no effect. {cure}"] = False

    def _product(self) -> Terms:
        left = self._interaction()
        while symbol := self._take("*", "/", "%in%", "in"):
            right = self._interaction()
            if symbol == "*":
                left = _set_of(*left.values(), *right.values(), *self._cross(left, right).values())
            else:
                outer, inner = (left, right) if symbol == "/" else (right, left)
                common = _set_of(tuple(chain(*outer.values())))
                left = _set_of(*outer.values(), *self._cross(common, inner).values())
            self._spend(len(left), len(left))
        return left

    def _interaction(self) -> Terms:
        terms = self._power()
        while self._take(":"):
            terms = self._cross(terms, self._power())
        return terms

    def _power(self) -> Terms:
        terms = base = self._atom()
        if self._take("**", "^"):
            power = self.tokens.pop()
            if not isinstance(power, str) or not re.fullmatch("[1-9][0-9]{0,8}", power):
                raise PriorwiseError(
                    "After ** a formula needs a whole number, as in (a + b)**2. "
                    "For the power of a column, write I(x**0.5)."
                )
            if power != "1":
                self._refuse_power(base, power)
            for _ in range(min(int(power), len(base)) - 1):
                terms = self._cross(terms, base)
        return terms

    def _cross(self, left: Terms, right: Terms) -> Terms:
        if left.keys() == right.keys():
            self._refuse_power(left, "2")
        if len(left) == len(right) == 1 and (name := min(min(left) & min(right), default="")):
            self.idle[f"Twice in an interaction, `{name}` counts once. Use I({name}**2)."] = False
        longest = sum(max(map(len, side), default=0) for side in (left, right))
        self._spend(len(left) * len(right) * (1 + longest // 16), 0)
        return _set_of(*(first + second for first in left.values() for second in right.values()))

    def _refuse_power(self, terms: Terms, power: str) -> None:
        """x**2 and x*x would silently mean x."""
        if len(terms) == 1 and not self.dot_used and (name := " * ".join(*terms.values())):
            base = name if name.isidentifier() else f"({name})"
            raise PriorwiseError(
                f"In a formula, `{name}` crossed with itself is just `{name}`. "
                f"For its power, write I({base}**{power})."
            )

    def _spend(self, products: int, terms: int) -> None:
        self.products += products
        if self.products > limits.PRODUCTS or terms > limits.COLUMNS:
            raise PriorwiseError(
                f"The formula expands to too many terms (the limit is {limits.COLUMNS:,} columns). "
                "Use fewer interactions."
            )

    def _atom(self) -> Terms:
        token = self.tokens[-1]
        if isinstance(token, Node):
            self.tokens.pop()
            return _set_of(self._factor(token))
        if isinstance(token, list):
            self.tokens[-1:] = reversed(token)
            if opening := self._take(*(f"{kind}(" for kind in _STRUCTURES)):
                return self._series_term(opening.removesuffix("("))
            terms = self._group_term() if "|" in token or "||" in token else self._sum({})
            self._expect(")")
            return terms
        if self._expect("1", ".") == "1":
            return _set_of(())
        self.dot_used = True
        return _set_of(*(self._factor(column_node(name)) for name in self.dot))

    def _factor(self, node: Node) -> Term:
        if self.factors.setdefault(node.label, node).operation != node.operation:
            raise PriorwiseError(f"`{node.label}` is both a column and a call. Rename the column.")
        return (node.label,)

    def _series_term(self, kind: str) -> Terms:
        nodes, symbol = list[Node](), "|"
        while isinstance(node := self.tokens[-1], Node) and symbol in ("|", ":"):
            nodes.append(node)
            self.tokens.pop()
            symbol = self._take(")", ":" if nodes[1:] else "|") or ""
        plain = all(node.operation not in WHOLE_FACTORS - {"C"} for node in nodes)
        if symbol != ")" or not plain or len(nodes) < 1 + (kind == "unstructured"):
            raise PriorwiseError(f"Cannot read the term {kind}(...). Write {_STRUCTURES[kind]}.")
        time, *keys = (self._factor(node)[0] for node in nodes)
        term = Series(kind, time, tuple(keys))
        self.series[label := f"`{term.name}`"] = term
        return _set_of((label,))

    def _group_term(self) -> Terms:
        slopes = list(self._sum(_set_of(())).values())
        bar = self._expect("|", "||")
        keys = list(self._sum({}).values())
        nested = any(label in self.groupings for label in chain(*slopes, *keys))
        if nested or not slopes or not keys or () in keys:
            raise PriorwiseError("A group term needs an effect and a column, as in (1 | g).")
        if bar == "|":
            limit_effects(len(slopes))
            slopes.sort(key=len)
        pairs = len(keys) * len(slopes)
        self._spend(pairs * (max(map(len, keys)) + max(map(len, slopes))), pairs)
        beside = tuple(slopes)
        groupings = [Grouping(slope, key, beside, bar == "|") for key in keys for slope in slopes]
        label = f"`{slopes}{bar}{keys}`"  # no column's name holds a backtick
        self.groupings[label] = groupings
        return _set_of((label,))
