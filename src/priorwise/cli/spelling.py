"""The library's advice, with its keyword arguments spelt as the command line's options."""

from __future__ import annotations

import re
import shlex

_OPTIONS = "family|cluster|trials|freq_weights|var_weights|missing|sheet|draws|chains|seed"
_KEYWORD = re.compile(
    r"`[^`]*`|\w\((?:[^()]|\([^()]*\))*\)|"  # a name, or a call such as at(family='a'), stays
    rf"""(?<![^\s(])({_OPTIONS})=(?:"([^"]*)"|'([^']*)'|(\d+)\b|(?=[\s,.;:)]|$))"""
)
_DRIFT = re.compile(r'drift=\{"([^"]*)": ([^}]*)\}')


def as_options(text: str) -> str:
    """`cluster="state"` becomes `--cluster state`, and a bare `var_weights=` its option."""
    text = _DRIFT.sub(lambda found: f"--drift {shlex.quote('='.join(found.groups()))}", text)
    return _KEYWORD.sub(_option, text).replace("with sigma=None", "without --sigma")


def _option(found: re.Match[str]) -> str:
    name, *values = found.groups()
    if name is None:
        return found[0]
    given = (shlex.quote(value) for value in values if value is not None)
    return " ".join([f"--{name.replace('_', '-')}", *given])
