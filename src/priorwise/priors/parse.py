"""Priors from text such as "LPTN(-0.4, 0.05)". The text is read, never evaluated."""

from __future__ import annotations

import ast
import inspect
import reprlib
from typing import Any

from priorwise.errors import PriorwiseError
from priorwise.priors.base import Belief, Prior, check_call
from priorwise.priors.checks import number, suggestion

MAX_LENGTH = 2_000_000  # characters: a 300 × 300 precision matrix at full accuracy
MAX_DEPTH = 12

_WORDS = {"true": True, "false": False, "none": None}
_EXAMPLE = "Write it as a call with plain values, such as LPTN(0.5, 0.1)."


def parse_prior(text: str) -> Any:
    """The prior that the text describes, a list of them, or known values."""
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise PriorwiseError(f"A written prior must be text of at most {MAX_LENGTH:,} characters.")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two: deep nesting
        raise PriorwiseError(f"Cannot read the prior {reprlib.repr(text)}. {_EXAMPLE}") from None
    value = _Reader().value(tree, 0)
    if isinstance(value, Prior):
        return value
    if (
        isinstance(value, list)
        and value
        and any(all(isinstance(item, kind) for item in value) for kind in (Prior, float))
    ):
        return value
    if isinstance(value, float):
        return value
    raise PriorwiseError(f"{reprlib.repr(text)} is not a prior. {_EXAMPLE}")


def parsed(value: Any) -> Any:
    """What it describes if it is text, and otherwise the value itself."""
    return parse_prior(value) if isinstance(value, str) else value


def read_parameter(value: Any, what: str, kind: Any, example: str) -> Any:
    """A prior of that kind, or its text; or else what may be a known value, yet to be checked."""
    value = parsed(value)
    if isinstance(value, Prior | list | tuple | type) and not isinstance(value, kind):
        raise PriorwiseError(
            f"{what} takes a known number or {example}, not {reprlib.repr(value)}."
        )
    return value


def prior_classes() -> dict[str, type[Prior]]:
    """Every prior that has been defined, by its name in lower case. The library's own prevail."""
    found: dict[str, type[Prior]] = {}
    classes = [Prior]
    for cls in classes:
        classes.extend(cls.__subclasses__())
    for cls in sorted(classes[1:], key=lambda cls: not cls.__module__.startswith("priorwise.")):
        if not inspect.isabstract(cls) and not cls.__name__.startswith("_"):
            found.setdefault(cls.__name__.lower(), cls)
    return found


class _Reader:
    """Turns the few kinds of syntax that a prior needs into values."""

    def __init__(self) -> None:
        self.classes = prior_classes()

    def value(self, node: ast.expr, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise PriorwiseError(f"A prior may be nested at most {MAX_DEPTH} deep.")
        match node:
            case ast.Constant(value=bool() | str() | None as value):
                return value
            case ast.Constant(value=int() | float() as value):
                return number(value, "Each number in a prior")
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                size = number(self.value(operand, depth + 1), "What follows a sign")
                return -size if isinstance(sign, ast.USub) else size
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self.value(item, depth + 1) for item in items]
            case ast.Name(id=word) if word.lower() in _WORDS:
                return _WORDS[word.lower()]
            case ast.Name(id=word) if depth and word.lower() not in self.classes:
                return word  # a shell strips the quotes from Ridge("cv")
            case ast.Name() | ast.Attribute():
                return self._call(node, [], [], depth)
            case ast.Call(func=function, args=values, keywords=options):
                return self._call(function, values, options, depth)
        raise PriorwiseError(f"A prior cannot hold arithmetic or other code. {_EXAMPLE}")

    def _call(
        self, function: ast.expr, values: list[ast.expr], options: list[ast.keyword], depth: int
    ) -> Prior:
        name, make = self._maker(function, depth)
        given = [self.value(value, depth + 1) for value in values]
        named = {
            item.arg.lower(): self.value(item.value, depth + 1) for item in options if item.arg
        }
        if len(named) < len(options):
            raise PriorwiseError(f"Give each option of {name} once, by its name.")
        check_call(name, make, given, named)
        try:
            return make(*given, **named)
        except TypeError as error:
            raise PriorwiseError(f"{name}: {error}.") from None

    def _maker(self, function: ast.expr, depth: int) -> tuple[str, Any]:
        """A class, its `from_interval` or a belief's `robustify`, and the name for it."""
        match function:
            case ast.Attribute(value=owner, attr=word) if word.lower() == "robustify":
                if not isinstance(belief := self.value(owner, depth + 1), Belief):
                    raise PriorwiseError(
                        "Only a belief has robustify: Normal(0, 1).robustify(0.2)."
                    )
                return "robustify", belief.robustify
            case ast.Attribute(value=owner, attr=word) if word.lower() == "from_interval":
                cls = self._class(owner)
                if not issubclass(cls, Belief):
                    raise PriorwiseError(f"{cls.__name__} has no from_interval. Beliefs have.")
                return f"{cls.__name__}.from_interval", cls.from_interval
        cls = self._class(function)
        return cls.__name__, cls

    def _class(self, node: ast.expr) -> type[Prior]:
        match node:
            case ast.Name(id=word):
                pass
            case ast.Attribute(ast.Name(id=owner), word) if owner.lower() in ("pw", "priorwise"):
                pass
            case _:
                raise PriorwiseError(
                    f"Only a prior, its from_interval or its robustify can be called. {_EXAMPLE}"
                )
        if word.lower() not in self.classes:
            names = sorted(cls.__name__ for cls in self.classes.values())
            raise PriorwiseError(
                f"There is no prior named {word[:50]!r}.{suggestion(word, names)} "
                f"The priors are: {', '.join(names)}."
            )
        return self.classes[word.lower()]
