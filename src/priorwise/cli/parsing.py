"""Options' text becomes priors, families and bounds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from priorwise.data.columns import number_in
from priorwise.data.files.formats import read
from priorwise.data.history import History
from priorwise.errors import PriorwiseError
from priorwise.families import resolve
from priorwise.families.base import Family
from priorwise.priors.parse import parse_prior
from priorwise.priors.table import priors_from_table
from priorwise.results.syntax import split_outside

Key = str | tuple[str, ...]


def priors(options: Sequence[str], table: Path | None) -> dict[Key, Any] | None:
    """The priors of a table and of `--prior`. Several on one key are independent sources."""
    found = defaultdict(list)
    for key, prior in [*(_table(table) if table else ()), *map(_option, options)]:
        found[_key(key)].append(prior)
    return {key: each if len(each) > 1 else each[0] for key, each in found.items()} or None


def history(
    files: Sequence[Path], drifts: Sequence[str], weights: Sequence[str]
) -> list[History] | None:
    """The studies of `--history`. Several are labelled by their files' names, if those differ."""
    if not files and (drifts or weights):
        raise PriorwiseError("--drift and --history-weight need --history FILE.")
    if len(weights) not in (0, 1, len(files)):
        raise PriorwiseError("Give one --history-weight, or one for each --history.")
    pieces = (["Intercept", *split_outside(text, "=")[0]] for text in drifts)
    if len(drift := {each[-2]: each[-1] for each in pieces}) < len(drifts):
        raise PriorwiseError("Two --drift options are about the same thing. Keep one.")
    shares = [text if (share := number_in(text)) is None else share for text in weights or ["1"]]
    named = len({path.stem for path in files}) == len(files) > 1
    return [
        History(path, drift or None, share, path.stem if named else None)  # type: ignore[arg-type]
        for path, share in zip(files, cycle(shares))
    ] or None


def family(name: str, link: str | None, cuts: str | None = None) -> Family:
    """The family of this name, with this link or these cuts."""
    found = resolve(name) if link is None else resolve(name).with_option("link", link)
    if cuts is None:
        return found
    try:
        times = [float(cut) for cut in cuts.replace(",", " ").split()]
    except ValueError:
        times = []
    if not times or not hasattr(found, "cuts"):
        raise PriorwiseError("--cuts takes times such as 30,90,180, and needs --family cox.")
    return found.with_option("cuts", times)


def sigma(text: str | None) -> Any:
    """A number or a prior."""
    if text is None:
        return None
    try:
        return float(text)
    except ValueError:
        return parse_prior(text)


def bounds(options: Sequence[str]) -> dict[str, tuple[float | None, float | None]] | None:
    """Limits from `NAME=LOW:HIGH`."""
    found = {}
    for text in options:
        name, _, limits = map(str.strip, text.rpartition("="))
        try:
            low, high = (float(end) if end.strip() else None for end in limits.split(":"))
        except ValueError:
            name = ""
        if not name:
            raise PriorwiseError(
                f'Cannot read --bound {text!r}. Write NAME=LOW:HIGH, as in "a=0:2" or "a=:0".'
            )
        if name in found:
            raise PriorwiseError(f"{name} has two bounds. Give both limits in one: NAME=LOW:HIGH.")
        found[name] = (low, high)
    return found or None


def _option(text: str) -> tuple[str, Any]:
    pieces, _ = split_outside(text, "=")
    if len(pieces) > 2 or not all(pieces):
        raise PriorwiseError(
            f'Cannot read --prior {text!r}. Write KEY=PRIOR, as in "dose=LPTN(0.4, 0.1)".'
        )
    return pieces[0] if len(pieces) == 2 else "*", parse_prior(pieces[-1])


def _key(text: str) -> Key:
    """`a, b` and `(a, b)` name a block."""
    for candidate in (text, text.removeprefix("(").removesuffix(")")):
        names, commas = split_outside(candidate, ",")
        if commas:
            return tuple(filter(None, names))
    return text


def _table(path: Path) -> Iterator[tuple[str, Any]]:
    table = read(path)
    try:
        found = priors_from_table(table)
    except PriorwiseError as error:
        raise PriorwiseError(f"{path}: {error}") from error
    for key, sources in found.items():
        yield from ((key, each) for each in (sources if isinstance(sources, list) else [sources]))
