"""Finding the belief that a user means, by its key and its source."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.model.defaults import is_joint_default
from priorwise.model.keys import combination, match
from priorwise.model.model import Model, Site
from priorwise.numerics.arrays import Floats
from priorwise.priors import Normal

_LISTED = 20


def sites_on(model: Model, key: str) -> list[int]:
    """The numbers of the sites on a quantity, however it is spelt."""
    keys = list(dict.fromkeys(s.key for s in model.sites if not is_joint_default(s)))
    name = match(key, keys) or _same_weights(model, key) or _net_of_others(model, key)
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


def _net_of_others(model: Model, key: str) -> str | None:
    """The key of a coefficient net of others that have their own, as `as_prior` writes them."""
    if (name := match(key, model.names)) is None:
        return None
    left = {site.key: site.weights for site in model.sites if not site.default}
    settled, column = np.zeros(len(model.names), bool), model.names.index(name)
    while ready := [each for each, row in left.items() if np.count_nonzero(row[~settled]) == 1]:
        if own := [each for each in ready if left[each][column] and not settled[column]]:
            return own[0] if len(own) == 1 and left[own[0]][column] == 1 else None
        settled |= np.any([left.pop(each) for each in ready], axis=0)
    return None


def default_marginal(model: Model, column: int) -> Floats | None:
    """A coefficient as a combination of the joint default's standard normals, if it is one."""
    root = _joint_root(model)
    if not root[:, column].any():
        return None
    length = np.where(root.any(axis=0), np.linalg.norm(root, axis=0), 1)
    root, target = root / length, np.eye(1, len(length), column)[0]
    shares = np.linalg.lstsq(root.T, target, rcond=1e-14)[0]
    return shares / length[column] if np.linalg.norm(shares @ root - target) < 1e-4 else None


def with_own_default(model: Model, key: object) -> Model:
    """The same model, with a site on this coefficient alone if the joint default covers it.

    The joint default becomes the key's marginal, times the law of the rest given the key.
    """
    name = match(key, model.names) if isinstance(key, str) else None
    if name is None or (shares := default_marginal(model, model.names.index(name))) is None:
        return model
    rest = np.linalg.qr(shares[:, None], "complete")[0][:, 1:].T @ _joint_root(model)
    sites = [site for site in model.sites if not is_joint_default(site)]
    for site, row in zip(filter(is_joint_default, model.sites), rest, strict=False):
        sites.append(replace(site, weights=row * site.belief.scale))
    weights = np.eye(1, len(model.names), model.names.index(name))[0]
    own = Site(name, weights, Normal(0, float(np.linalg.norm(shares))), default=True)
    return replace(model, sites=(*sites, own))


def _joint_root(model: Model) -> Floats:
    rows = [site.weights / site.belief.scale for site in filter(is_joint_default, model.sites)]
    return np.reshape(rows, (-1, len(model.names)))
