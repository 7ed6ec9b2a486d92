"""Finding the belief that a user means, by its key and its source."""

from __future__ import annotations

from numbers import Integral

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.model.keys import combination, match
from priorwise.model.model import Model

_LISTED = 20


def sites_on(model: Model, key: str) -> list[int]:
    """The numbers of the sites on a quantity, however it is spelt."""
    keys = list(dict.fromkeys(site.key for site in model.sites))
    name = match(key, keys) or _same_weights(model, key)
    if name is None:
        known = f"Its beliefs are on: {', '.join(keys[:_LISTED])}. " if keys else ""
        raise PriorwiseError(
            f"The fit has no belief on {key!r}. {known}Give a coefficient or a combination one, "
            "such as LPTN(0.5, 0.1), and fit again."
        )
    return [number for number, site in enumerate(model.sites) if site.key == name]


def find_site(model: Model, key: str, source: int | str | None) -> int:
    """The number of one site. A source is a label, or a place among the key's beliefs from 0."""
    numbers = sites_on(model, key)
    labels = [model.sites[number].belief.label for number in numbers]
    if source is None and len(numbers) == 1:
        return numbers[0]
    if isinstance(source, str) and labels.count(source) == 1:
        return numbers[labels.index(source)]
    if isinstance(source, Integral) and 0 <= int(source) < len(numbers):
        return numbers[int(source)]
    listed = "; ".join(f"{at} is {model.sites[n].belief!r}" for at, n in enumerate(numbers))
    problem = "has several sources" if source is None else f"has no single source {source!r}"
    raise PriorwiseError(f"{key} {problem}. Pick one by its number or its label: {listed}.")


def _same_weights(model: Model, key: str) -> str | None:
    try:
        weights, constant = combination(model.names, key)
    except PriorwiseError:
        return None
    same = (site.key for site in model.sites if np.array_equal(site.weights, weights))
    return None if constant else next(same, None)
