"""A range cut into consecutive slices of about equal lengths."""

from __future__ import annotations

from collections.abc import Iterator


def shares(count: int, most: int) -> Iterator[slice]:
    """At most so many, and none empty."""
    parts = min(count, most)
    return (slice(count * at // parts, count * (at + 1) // parts) for at in range(parts))


def slices(count: int, longest: int) -> Iterator[slice]:
    return shares(count, -(-count // longest))
