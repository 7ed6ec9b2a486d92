"""Numbers and lists as people write them."""

from __future__ import annotations

import math
from collections.abc import Sequence


def number(value: float, digits: int = 3) -> str:
    """A number to significant digits, with an exponent only when it is very large or small."""
    if value == 0 or not math.isfinite(value):
        return "n/a" if math.isnan(value) else f"{value + 0.0:g}"
    scientific = f"{value:.{digits - 1}e}"
    exponent = int(scientific.partition("e")[2])
    if not -5 <= exponent < max(6, digits):
        return scientific
    return f"{value:.{max(digits - 1 - exponent, 0)}f}"


def beside(value: float, spread: float) -> str:
    """An estimate, with the digits that its spread makes meaningful: three at least."""
    if not (0 < spread < math.inf and 0 < abs(value) < math.inf):
        return number(value)

    def digits(value: float) -> int:
        extra = math.floor(math.log10(abs(value))) - math.floor(math.log10(spread))
        return min(max(3, extra + 2), 16)

    shown = float(f"{value:.{digits(value) - 1}e}")  # 0.9999 becomes 1.000, as 1.0001 does
    return number(shown, digits(shown))


def p_value(value: float) -> str:
    """A p-value, whose digits far out in the tail are only noise."""
    return "<0.001" if value < 0.001 else number(value, 2)


def listing(items: Sequence[str], most: int = 6) -> str:
    """As in "a, b and c", or "a, b and 12 more"."""
    shown = list(items) if len(items) <= most else [*items[:most], f"{len(items) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def count(amount: int, noun: str) -> str:
    """As in "1 row" or "1,200 rows"."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def rounded(value: float, spread: float) -> str:
    """A value to the second digit of a spread."""
    shown = number(spread, 2)
    if "e" in shown or not abs(value) < min(1e9, 1e12 * spread) or math.isinf(spread):
        return beside(value, spread)
    decimals = len(shown.partition(".")[2])
    return f"{value:z.{decimals}f}"


def plus_minus(value: float, spread: float) -> str:
    """As in "-0.735 ± 0.081"."""
    return f"{rounded(value, spread)} ± {number(spread, 2)}"
