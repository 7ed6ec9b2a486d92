"""The hyperparameters of correlated group effects, and the basis on which their defaults stand.

The defaults are on the effects of centred and whitened columns, so origins and units drop out. A
factor's reference level still turns its contrasts. Their sds therefore share their sum of squares
as the diagonal of a Wishart matrix does. With LKJ(eta) on the correlations, that matrix has
2 eta + size - 1 degrees of freedom, and no rotation changes its law. Terms are whitened
symmetrically (Löwdin 1950), so that their order drops out as well.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import linalg

from priorwise.data.design.groups import GroupTerm
from priorwise.data.formula.parts import Formula
from priorwise.errors import PriorwiseError
from priorwise.model.model import Hyperparameter
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.priors import LKJ, Spread
from priorwise.priors.lkj import SpreadRatio
from priorwise.structures.correlation import pairs, partial_priors
from priorwise.structures.effects import EffectCovariance

DEFAULT_CORRELATIONS = LKJ(1)
_COLLINEAR = 1e-12  # the least singular value of columns of unit length
_CONSTANT, _INVOLVED = 1e-9, 1e-4  # of a constant: what columns leave of it, and one's part in it


def covariance_of(
    formula: Formula, terms: Sequence[GroupTerm], columns: Floats, share: Floats,
    given: Mapping[str, Any], default: Callable[[float], Spread], first: int,
) -> tuple[EffectCovariance, list[Hyperparameter]]:  # fmt: skip
    """The terms' covariance, and its hyperparameters, which are to be numbered from `first`.

    Each is named as the reported quantity that it stands for. `default` gives the prior on the sd
    of an effect whose column has a given root mean square.
    """
    size, key, names = len(terms), _key(terms, given), [term.spread for term in terms]
    factor, ranks = _factor(terms, columns, share), _ranks(formula, terms)
    whitening, sets = _basis(terms, ranks, factor, np.ones(size, bool))
    basis, stated = whitening, np.array([name in given for name in names])
    units = np.ones(size)
    if key in given:
        basis, sets, units = np.eye(size), np.arange(size), 1 / np.linalg.norm(whitening, axis=1)
    elif stated.any():
        basis, sets = _basis(terms, ranks, factor, ~stated)
    df, scales = 2 * DEFAULT_CORRELATIONS.eta + size - 1, []
    for at, name in enumerate(names):
        if before := np.count_nonzero(sets[:at] == sets[at]):
            scales.append(Hyperparameter(name, SpreadRatio(df, before * df), default=True))
        else:
            prior = given[name] if stated[at] else default(float(units[at]))
            scales.append(Hyperparameter(name, prior, default=not stated[at]))
    priors = partial_priors(given.get(key, DEFAULT_CORRELATIONS), size, key)
    for name, prior in zip(correlation_names(terms), priors, strict=True):
        scales.append(Hyperparameter(name, prior, default=key not in given, transform="atanh"))
    return EffectCovariance(key, first, sets, basis, whitening), scales


def correlation_names(terms: Sequence[GroupTerm]) -> list[str]:
    return [terms[j].correlation_with(terms[i]) for i, j in pairs(len(terms))]


def _key(terms: Sequence[GroupTerm], given: Mapping[str, Any]) -> str:
    """That of all the correlations. A lone one answers to its own name too."""
    key = terms[0].correlations
    for name in given.keys() & set(correlation_names(terms)):
        if len(terms) > 2 or key in given:
            raise PriorwiseError(
                f"{name} cannot have a prior apart from {key}, since correlations limit one "
                f"another. Give one for all, as in {{{key!r}: LKJ(2)}}."
            )
        return name
    return key


def _factor(terms: Sequence[GroupTerm], columns: Floats, share: Floats) -> Floats:
    """R of the weighted columns, with a constant one after them."""
    weighted = np.vstack([columns, np.ones(len(share))]) * np.sqrt(share)
    factor: Floats = np.asarray(np.linalg.qr(weighted.T, "r"))
    own = factor[:, :-1] / np.fmax(np.linalg.norm(factor[:, :-1], axis=0), 1e-300)
    if (empty := linalg.null_space(own, _COLLINEAR)).size:
        involved = np.abs(empty).max(axis=1) > _INVOLVED
        slopes = [term.slope for term, own in zip(terms, involved, strict=True) if own]
        raise PriorwiseError(
            f"The effects of {', '.join(slopes)} in `{terms[0].factor}` cannot be told apart, as "
            "those columns are collinear, constant or empty. Take one out of the group term."
        )
    return factor


def _ranks(formula: Formula, terms: Sequence[GroupTerm]) -> dict[str, int]:
    """For each term, the length of its chain of simpler terms that share a variable.

    A new origin for x adds some of x to x:z and to I(x**2), so those are cleared of x, and not x
    of them.
    """
    uses = {term.term: set(formula.variables(term.grouping.slope)) for term in terms}
    ranks = {"": 0}
    for label in sorted(uses.keys() - {""}, key=lambda own: (len(uses[own]), len(own), own)):
        below = (rank for other, rank in ranks.items() if uses.get(other, set()) & uses[label])
        ranks[label] = 1 + max(below, default=0)
    return ranks


def _basis(
    terms: Sequence[GroupTerm], ranks: Mapping[str, int], factor: Floats, free: Booleans
) -> tuple[Floats, Integers]:
    """B and the sets. The `free` effects are whitened, and take up what they can of the others."""
    basis, sets, places = np.eye(len(free)), np.arange(len(free)), np.flatnonzero(free)
    if not len(places):
        return basis, sets
    combined, labels = _constant_first(terms, factor, places)
    white = combined @ _whitening(factor[:, :-1] @ combined, labels, ranks)
    basis[:, ~free] -= white @ (factor[:, :-1] @ white).T @ factor[:, :-1][:, ~free]
    basis[:, free] = white
    sets[free] = places[[labels.index(label) for label in labels]]
    return basis, sets


def _whitening(columns: Floats, labels: list[str], ranks: Mapping[str, int]) -> Floats:
    """Weights that make the columns orthonormal: rank by rank, and within one symmetrically."""
    rank, terms = np.array([ranks[label] for label in labels]), np.array(labels)
    white = np.zeros((len(labels), len(labels)))
    for each in np.unique(rank):
        lower, peers = np.flatnonzero(rank < each), np.flatnonzero(rank == each)
        for label in set(terms[peers]):
            own = np.flatnonzero(terms == label)
            both = np.append(lower, own)
            triangle = np.linalg.qr(columns[:, both], "r")
            inverse = linalg.solve_triangular(triangle, np.diag(np.sign(np.diag(triangle))))
            white[np.ix_(both, own)] = inverse[:, len(lower) :]
        _, sizes, turn = np.linalg.svd(columns @ white[:, peers], full_matrices=False)
        white[:, peers] = white[:, peers] @ (turn.T / sizes @ turn)
    return white


def _constant_first(
    terms: Sequence[GroupTerm], factor: Floats, places: Integers
) -> tuple[Floats, list[str]]:
    """Weights that pick these columns, and their terms. If they span a constant, that leads."""
    combined, labels = np.eye(len(terms))[:, places], [terms[at].term for at in places]
    lengths = np.linalg.norm(factor[:, places], axis=0)
    parts = np.linalg.lstsq(factor[:, places] / lengths, factor[:, -1])[0]
    left = np.linalg.norm(factor[:, places] @ (parts / lengths) - factor[:, -1])
    if not labels[0] or left > _CONSTANT:
        return combined, labels
    last = int(np.flatnonzero(np.abs(parts) > _INVOLVED)[-1])
    others = np.delete(combined, last, axis=1)
    del labels[last]
    return np.column_stack([combined @ (parts / lengths), others]), ["", *labels]
