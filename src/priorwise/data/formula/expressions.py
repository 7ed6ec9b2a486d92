"""The arithmetic inside a formula's calls, read into a tree that holds no code."""

from __future__ import annotations

import ast
import inspect
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from priorwise.curves.base import CURVES
from priorwise.data import limits
from priorwise.data.columns import listing
from priorwise.data.transforms.functions import FUNCTIONS, OPERATORS
from priorwise.data.transforms.learned import STATISTICS, TRANSFORMS
from priorwise.errors import PriorwiseError

QUOTED = r"""`[^`]+`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_PIECE = re.compile(
    rf"(?P<quoted>{QUOTED})|(?P<number>\d[\w.]*|\.\w+)|(?P<name>\w[\w.]*)(?P<call>\s*\()?|[\^#\\:]"
)
_KEYWORDS = frozenset({"True", "False", "None", "and", "or", "not", "in"})
_MOST_DIGITS = 15
_BASES = (name for name, transform in TRANSFORMS.items() if transform.basis)
WHOLE_FACTORS = frozenset({"C", "curve", "offset", "strata", *_BASES})
# The left sides that have several columns, and the names of their arguments by their number.
CENSORED: dict[str, dict[int, tuple[str, ...]]] = {
    "Surv": {2: ("time", "event"), 3: ("start", "stop", "event")},
    "Interval": {2: ("low", "high")},
}
_NOT_ARITHMETIC = frozenset({*WHOLE_FACTORS, *TRANSFORMS, *CENSORED}) - {"offset"}


@dataclass(frozen=True, eq=False)
class Node:
    """A column, a constant, or a named operation on other nodes."""

    operation: str
    label: str
    arguments: tuple[Node, ...] = ()
    value: Any = None  # of a constant; the name of a column, or of a curve
    options: Mapping[str, Any] = field(default_factory=dict)

    def walk(self) -> Iterator[Node]:
        """Every node, each after its arguments."""
        for argument in self.arguments:
            yield from argument.walk()
        yield self

    def variables(self) -> list[str]:
        if self.operation == "column":
            return [self.value]
        return [node.value for node in self.walk() if node.operation == "column"]

    @property
    def is_arithmetic(self) -> bool:
        """Whether each row has one value, for which nothing must be learned."""
        return not any(node.operation in _NOT_ARITHMETIC for node in self.walk())

    def inputs(self) -> list[str]:
        """Its variables, but for those that only put a curve's rows in order."""
        return self.arguments[0].inputs() if self.operation == "curve" else self.variables()


def column_node(name: str) -> Node:
    return Node("column", name, value=name)


@lru_cache  # a long formula may repeat a call in many terms
def parse_expression(text: str) -> Node:
    """Read Python-like arithmetic, in which `^` is a power. Nothing is ever executed."""
    cure = "Compute it as a column of the data."
    limits.enforce(len(text), limits.EXPRESSION_LENGTH, "characters in a formula's call", cure)
    reader = _Reader(text)
    return reader.node(reader.tree)


def parse_settings(text: str) -> dict[str, Node]:
    """The arguments of a call such as `at(arm='new', tv=1.2*tv)`, by the columns that they set."""
    limits.enforce(len(text), limits.EXPRESSION_LENGTH, "characters in a call", "Shorten it.")
    reader = _Reader(text)
    if not isinstance(call := reader.tree, ast.Call) or call.args:
        raise PriorwiseError("Name each column that it sets, as in at(arm='new', dose=10).")
    settings = {str(each.arg).strip("`"): reader.node(each.value) for each in call.keywords}
    if len(settings) < len(call.keywords) or not all(each.arg for each in call.keywords):
        raise PriorwiseError("Give each column that it sets one value.")
    return settings


class _Reader:
    """Names are hidden from Python's parser, so that `yield` and `Sepal.Length` are columns."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.names: dict[str, str] = {}
        self.caret = False
        self.is_curve = text.partition("(")[0].strip() in CURVES  # in which a:b crosses two keys
        try:
            masked = _PIECE.sub(self._mask, text).replace("\n", " ").strip()
            self.tree = ast.parse(masked, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self.refusal("it is not valid arithmetic") from None
        level: list[ast.AST] = [self.tree]
        for _ in range(limits.OPERATION_DEPTH):
            for part in level:
                self._unmask(part)
            level = [child for part in level for child in ast.iter_child_nodes(part)]
            if not level:
                return
        raise self.refusal(f"it chains more than {limits.OPERATION_DEPTH} operations")

    def _mask(self, piece: re.Match[str]) -> str:
        name, call = piece["name"] or piece[0], piece["call"] or ""
        if name == "^":
            self.caret = True
            return "**"
        if name == ":":
            return "@" if self.is_curve else name
        if name in ("#", "\\"):
            raise SyntaxError
        if piece["number"] or name in _KEYWORDS or name[0] in "'\"":
            return piece[0]
        owner, _, method = name.rpartition(".")
        if call and method in STATISTICS and owner not in ("", "np", "numpy"):
            name, call = owner, f".{method}("
        self.names[mask := f"_{len(self.names)}"] = name
        return f" {mask} {call}"

    def _unmask(self, part: ast.AST) -> None:
        if isinstance(part, ast.Name):
            name = self.names.get(part.id, part.id)
            part.id = name[1:-1] if name[0] == "`" and name[1:-1].isidentifier() else name
        elif isinstance(part, ast.keyword) and part.arg:
            part.arg = self.names.get(part.arg, part.arg)

    def refusal(self, reason: str) -> PriorwiseError:
        return PriorwiseError(f"Cannot use `{self.text[:200]}` in a formula: {reason}.")

    def label(self, part: ast.expr) -> str:
        text = ast.unparse(part)
        text = text.replace(" @ ", ":") if self.is_curve else text
        return text.replace(" ** ", " ^ ") if self.caret else text

    def node(self, part: ast.expr) -> Node:
        match part:
            case ast.Name(id="np.pi" | "np.e" | "np.inf" as name):
                return Node("constant", name, value=getattr(math, name.removeprefix("np.")))
            case ast.Name(id=name):
                return column_node(name.strip("`"))
            case ast.Constant(value=int() | float() | str()):
                return Node("constant", self.label(part), value=self._literal(part))
            case ast.Call():
                return self._call(part)
            case ast.Compare(ops=[ast.In() | ast.NotIn() as test], comparators=[listed]):
                members = self._literal(listed)
                if not isinstance(members, list) or any(
                    isinstance(m, list | dict) for m in members
                ):
                    raise self.refusal("`in` needs a list of values, such as ['a', 'b']")
                subject = (self.node(part.left),)
                return Node(type(test).__name__, self.label(part), subject, members)
            case ast.Compare(ops=[_, _, *_]):
                raise self.refusal("bracket each comparison, as in (x > 1) & (x < 5)")
            case ast.Compare(left, [operator], [right]) | ast.BinOp(left, operator, right):
                return self._operator(part, operator, [left, right])
            case ast.UnaryOp(op=sign, operand=operand):
                return self._operator(part, sign, [operand])
            case ast.BoolOp():
                raise self.refusal("join bracketed conditions with & or |")
        raise self.refusal("only columns, numbers, arithmetic and known functions are allowed")

    def _operator(self, part: ast.expr, sign: ast.AST, sides: list[ast.expr]) -> Node:
        if type(sign).__name__ not in OPERATORS:
            raise self.refusal("only + - * / // % ** ^, comparisons, &, | and ~ are allowed")
        return Node(type(sign).__name__, self.label(part), tuple(map(self.node, sides)))

    def _call(self, call: ast.Call) -> Node:
        match call.func:
            case ast.Attribute(value=subject, attr=name) if name in STATISTICS:
                arguments = [subject, *call.args]
            case ast.Name(id=spelled):
                name, arguments = re.sub(r"^(np|numpy)\.", "", spelled), call.args
            case _:
                raise self.refusal("only known functions can be called")
        if name in CURVES and name not in {*FUNCTIONS, *TRANSFORMS}:
            if call is not self.tree:
                raise self.refusal(f"{name}() can stand inside another curve, and in nothing else")
            return self._curve(name, call)
        if call is not self.tree and (name in WHOLE_FACTORS or name in CENSORED):
            raise self.refusal(f"{name}() cannot stand inside another call or arithmetic")
        if name in CENSORED:
            return self._censored(name, call)
        if name == "strata":
            if call.keywords or not arguments:
                raise self.refusal("strata() takes one or more columns, as in strata(site, stage)")
            return Node(name, self.label(call), tuple(map(self.node, arguments)))
        if name == "round" and len(arguments) == 2 and not call.keywords:
            return self._rounded(call)
        count, options = FUNCTIONS[name][1] if name in FUNCTIONS else 1, {}
        if name not in FUNCTIONS and name not in ("I", "Q", "offset"):
            options = self._options(name, arguments, call)
        elif len(arguments) != count or call.keywords:
            raise self.refusal(f"{name}() takes {count} unnamed argument{'s' * (count > 1)}")
        if name == "Q" and isinstance(column := self._literal(arguments[0]), str):
            return Node("column", self.label(call), value=column)
        nodes = tuple(map(self.node, arguments[:count]))
        return Node("I" if name == "Q" else name, self.label(call), nodes, options=options)

    def _rounded(self, call: ast.Call) -> Node:
        """round(x, digits), as the arithmetic by which NumPy does it."""
        subject, digits = self.node(call.args[0]), self._literal(call.args[1])
        if digits not in range(-_MOST_DIGITS, _MOST_DIGITS + 1):
            raise self.refusal(f"round() takes a whole number of digits, up to {_MOST_DIGITS}")
        unit = Node("constant", f"1e{abs(digits):g}", value=10.0 ** abs(digits))
        there, back = ("Mult", "Div") if digits >= 0 else ("Div", "Mult")
        scaled = Node(there, f"{subject.label} in units of 1e{-digits:g}", (subject, unit))
        whole = Node("round", f"round({scaled.label})", (scaled,))
        return Node(back, self.label(call), (whole, unit))

    def _curve(self, name: str, call: ast.Call) -> Node:
        """Its arguments are its input, and then the time and the keys of one that carries."""
        kind = CURVES[name]
        options = {str(keyword.arg): self._literal(keyword.value) for keyword in call.keywords}
        settings = inspect.signature(kind).parameters
        if len(call.args) != 1 + kind.carries or not options.keys() <= settings.keys():
            forms = (
                f"{name}(tv, week) or {name}(tv, week | region)" if kind.carries else f"{name}(x)"
            )
            more = f", with the options {listing(settings)}" * bool(settings)
            raise self.refusal(
                f"write {forms}{more}. Its parameters are set or believed in priors="
            )
        try:
            kind(**options)
        except (TypeError, ValueError) as error:
            raise self.refusal(str(error).rstrip(".")) from None
        match call.args[0]:
            case ast.Call(func=ast.Name(id=inner)) as nested if inner in CURVES:
                subject = self._curve(inner, nested)
            case other:
                subject = self.node(other)
        order = self._order(call.args[1]) if kind.carries else []
        for each in (each for each in subject.walk() if each.operation == "curve"):
            if each.value == name or (order and each.arguments[1:]):
                raise self.refusal("a term takes each curve once, and only one that carries over")
        if not all(each.variables() for each in (subject, *order)):
            raise self.refusal(f"{name}() takes columns, not numbers. Fix a parameter in priors=")
        return Node("curve", self.label(call), (subject, *order), name, options)

    def _order(self, part: ast.expr, sign: type[ast.operator] = ast.BitOr) -> list[Node]:
        """The columns in `time | key:key`."""
        if isinstance(part, ast.BinOp) and isinstance(part.op, sign):
            return [*self._order(part.left, ast.MatMult), *self._order(part.right, ast.MatMult)]
        return [self.node(part)]

    def _censored(self, name: str, call: ast.Call) -> Node:
        roles = CENSORED[name].get(len(call.args) + len(call.keywords), ())
        given = dict(zip(roles, call.args, strict=False))
        given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
        if name == "Surv" and len(call.args) == 1 and not call.keywords:
            raise self.refusal("write Surv(time, event); or the time alone, if none is censored")
        if not roles or given.keys() != set(roles):
            raise self.refusal(
                "write Surv(time, event) or Surv(start, stop, event); or Interval(low, high) for a "
                "value that lies between two ends, of which an empty one is open"
            )
        nodes = tuple(self.node(given[role]) for role in roles)
        if name == "Surv" and not nodes[-1].variables():
            raise self.refusal("its event must be a column, or a comparison such as status == 2")
        return Node(name, self.label(call), nodes)

    def _options(self, name: str, arguments: list[ast.expr], call: ast.Call) -> dict[str, Any]:
        """Check a call's arguments, and return the values of those that are settings."""
        if name != "C" and name not in TRANSFORMS:
            known = listing(
                sorted({*FUNCTIONS, *TRANSFORMS, *CURVES, "C", "I", "offset", "strata"}), most=100
            )
            raise self.refusal(f"{name}() is not one of the functions {known}")
        signature = inspect.signature(_categorical if name == "C" else TRANSFORMS[name].learn)
        settings = list(signature.parameters)[1:]
        named = {str(keyword.arg): keyword.value for keyword in call.keywords}
        try:
            given = signature.bind(*arguments, **named)
        except TypeError:
            given = None
        if given is None or not arguments or len(named) < len(call.keywords):
            raise self.refusal(f"{name}() takes a column, then {listing(settings) or 'no more'}")
        options = {
            setting: (self._contrasts if setting == "contrasts" else self._literal)(value)
            for setting, value in given.arguments.items()
            if setting in settings
        }
        if name == "std" and getattr(call.func, "id", "").startswith(("np.", "numpy.")):
            options.setdefault("ddof", 0)
        return options

    def _contrasts(self, part: ast.expr) -> tuple[str, list[Any], dict[str, Any]]:
        """The name of a coding, and its arguments."""
        match part:
            case ast.Name(id=name):
                return name, [], {}
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords):
                named = {str(k.arg): self._literal(k.value) for k in keywords}
                return name, [self._literal(argument) for argument in arguments], named
            case ast.Constant(value=str() | int()):
                raise self.refusal("contrasts are a name, such as contr.sum, or a table of weights")
        return "contr.custom", [self._literal(part)], {}

    def _literal(self, part: ast.expr | None) -> Any:
        match part:
            case ast.Constant(value=str() | None as text):
                return text
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e308:
                return number
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float()) as size):
                return -self._literal(size)
            case ast.Name(id="TRUE" | "FALSE" | "T" | "F" as truth):
                return truth.startswith("T")
            case ast.List(members) | ast.Tuple(members) | ast.Call(ast.Name("c"), members, []):
                return [self._literal(member) for member in members]
            case ast.Dict(keys=keys, values=values):
                pairs = zip(keys, values, strict=True)
                return {str(self._literal(key)): self._literal(value) for key, value in pairs}
        raise self.refusal("write each setting out as a finite number, quoted text or a list")


def _categorical(column: Any, contrasts: Any = None, *, levels: Any = None) -> None:
    """The arguments of C()."""
