"""The models to choose among, and the data as they see it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from priorwise.numerics.arrays import Booleans, Floats, Integers

COLLINEAR = 1e-10  # a unit column with less than this left is spanned by those before it
EXACT_FIT = 1e-26  # of 1 - R²


@dataclass(frozen=True, eq=False)
class Space:
    """Slopes' columns, term by term. Forced terms come first, and a term follows its parents.

    The columns and the response, which is last, are centred if there is an intercept, and have
    unit length. They are rotated so that there are no more rows than columns.
    """

    factor: Floats
    lengths: Floats  # what they were divided by
    centres: Floats
    weight: float  # X'X of the intercept, or infinity without one
    df: float  # rows, less the intercept
    starts: Integers  # term t has the columns from starts[t] up to starts[t + 1]
    forced: int
    links: Integers  # (links, 2): a term, and a parent without which it cannot enter
    log_prior: Floats  # of one model, by its number of free terms, up to a constant
    believed: Booleans  # the columns that have a belief instead of the g-prior

    @property
    def terms(self) -> int:
        return len(self.starts) - 1

    @property
    def free(self) -> int:
        return self.terms - self.forced

    @property
    def most_columns(self) -> int:
        """The largest g-prior block that leaves the residuals a degree of freedom."""
        return math.ceil(self.df) - 1

    @property
    def term_of(self) -> Integers:
        return np.repeat(np.arange(self.terms), np.diff(self.starts))

    @property
    def least_ratio(self) -> float:
        """No model has a smaller 1 - R²."""
        return float(np.square(self.factor[len(self.believed) :, -1]).sum())

    def spanned(self, columns: Integers) -> Integers:
        """Those of these columns that the ones before them span. There must be as many rows."""
        return columns[np.abs(np.diag(triangular(self.factor[:, columns]))) < COLLINEAR]

    def symmetric_inclusion(self, most_terms: int) -> Floats:
        """Prior inclusion probabilities, when any set of up to this many free terms may enter."""
        log_mass = (self.log_prior + log_choose(self.free))[: most_terms + 1]
        size = special.softmax(log_mass) @ np.arange(len(log_mass))
        return np.where(np.arange(self.terms) < self.forced, 1.0, size / max(self.free, 1))


def triangular(matrices: Floats) -> Floats:
    """The R of a matrix's QR factorisation, or of each in a stack."""
    return np.asarray(np.linalg.qr(matrices, "r"))


def log_choose(total: int) -> Floats:
    """log C(total, k), for each k."""
    size = np.arange(total + 1)
    return -np.log(total + 1) - special.betaln(size + 1, total - size + 1)


def size_prior(free: int, inclusion: float | None) -> Floats:
    """Terms enter independently, with this probability or else with one that is uniform."""
    if inclusion is None:
        return -log_choose(free)
    return np.arange(free + 1) * special.logit(inclusion)
