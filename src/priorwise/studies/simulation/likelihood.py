"""The likelihoods of many studies of one design, each reduced to as few rows as it can be."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.families.dispersion import stirling_table
from priorwise.numerics.arrays import Booleans, Floats, Integers, distinct_rows
from priorwise.numerics.compiler import kernel
from priorwise.numerics.rows import Likelihood, address_of, log_rows, plain


class Batch(Protocol):
    """What importance sampling asks of many studies' likelihoods."""

    def __getitem__(self, studies: Integers | slice) -> Self: ...

    def evaluate(self, beta: Floats, log_scale: Floats, slopes: bool = False) -> Floats:
        """The kernel's sum, for beta (studies, columns, points) and log_scale (studies, points).

        The result is (studies, 1, points). `slopes` appends derivatives by beta and log_scale.
        """

    def normaliser(self, log_scale: Floats) -> Floats:
        """The rest of the log likelihood, up to a constant for each study."""

    def reach(self, step: Floats) -> Floats:
        """How far steps (studies, columns) move a row's predictor, if that is behind a link."""


@dataclass(frozen=True, eq=False)
class Likelihoods:
    """Study s has the rows patterns[pattern[s]], padded at the end with frequencies of zero."""

    family: Family
    count: float  # of a study's rows, before they were reduced
    patterns: Floats  # the distinct rows of the matrix, each followed by its offset and size
    pattern: Integers  # (studies, rows), as are the next two
    response: Floats  # with a last axis for the ends, if it is censored
    frequency: Floats

    def __getitem__(self, studies: Integers | slice) -> Self:
        return replace(
            self,
            pattern=self.pattern[studies],
            response=self.response[studies],
            frequency=self.frequency[studies],
        )

    def distinct(self) -> tuple[Integers, Integers]:
        """The first study of each kind, and each study's kind. Counts often repeat."""
        return distinct_rows(np.hstack([self.response, self.frequency, self.pattern]))

    def one_sided(self) -> Booleans:
        """Which studies have a pattern whose rows set no limit on eta in one direction."""
        side = self.family.open_side(self.response.ravel(), self.patterns[self.pattern.ravel(), -1])
        studies, kinds = len(self.pattern), len(self.patterns)
        cell = (self.pattern + kinds * np.arange(studies)[:, None]).ravel()
        net, total = (
            np.bincount(cell, self.frequency.ravel() * x, studies * kinds) for x in (side, 1)
        )
        return ((np.abs(net) == total) & (total > 0)).reshape(studies, kinds).any(axis=1)

    def evaluate(self, beta: Floats, log_scale: Floats, slopes: bool = False) -> Floats:
        return self._summed(self._likelihood(), beta, log_scale, slopes)

    def _likelihood(self) -> Likelihood:
        """With every study's rows. Options that count rows get a mean study's."""
        share = self.frequency.ravel() / len(self.pattern)
        every = self.response.reshape(len(share), *self.response.shape[2:])
        return self.family.likelihood(every, share, share)

    def _summed(
        self, likelihood: Likelihood, beta: Floats, log_scale: Floats, slopes: bool = False
    ) -> Floats:
        (studies, columns, points), width = beta.shape, self.pattern.shape[1]
        out = np.zeros((studies, columns + 2 if slopes else 1, points))
        scratch = np.empty((self.patterns.shape[1] + 4, width + likelihood.ancillary))
        rows = self.patterns, self.pattern, likelihood.response.reshape(studies, width, -1)
        _evaluate(likelihood, *rows, self.frequency, plain(beta), plain(log_scale), scratch, out)
        return out

    def reach(self, step: Floats) -> Floats:
        matrix = self.patterns[:, :-2]
        if self.family.location_scale:
            return np.zeros(len(step))
        return np.abs(step[:, : matrix.shape[1]] @ matrix.T).max(axis=1)

    def normaliser(self, log_scale: Floats) -> Floats:
        if self.family.location_scale:
            return -self.count * log_scale
        family = self.family
        if family.normaliser_kernel is not None:
            return self._compiled_normaliser(address_of(family.normaliser_kernel), log_scale)
        sizes = self.patterns[self.pattern, -1]
        probes = family.normaliser(self.response.ravel(), sizes.ravel(), np.c_[[-1.0, 0.0, 1.0]])
        if (probes == probes[0]).all():
            return np.zeros(log_scale.shape)
        given = zip(self.response, sizes, self.frequency, log_scale, strict=True)
        return np.array([family.total_normaliser(*study) for study in given])

    def _compiled_normaliser(self, address: int, log_scale: Floats) -> Floats:
        """Its kernel takes the log scale as eta, so rows that differ only in columns merge."""
        sizes, kind = np.unique(self.patterns[:, -1], return_inverse=True)
        patterns = np.column_stack([np.ones(len(sizes)), np.zeros(len(sizes)), sizes])
        rows = _merged(kind[self.pattern], self.response, self.frequency)
        alone = Likelihoods(self.family, self.count, patterns, *rows)
        likelihood = alone._likelihood()._replace(kernel=address, options=stirling_table())
        return alone._summed(likelihood, log_scale[:, None], log_scale)[:, 0]


def reduce_studies(family: Family, rows: Rows, responses: Floats) -> Likelihoods:
    """The likelihoods of responses (studies, rows)."""
    return (_rotate if family.gaussian else _tally)(family, rows, responses)


def _rotate(family: Family, rows: Rows, responses: Floats) -> Likelihoods:
    """With X = QR: the rows of R with responses Q'y, and a row of zeros with the residual."""
    root = np.sqrt(rows.size * rows.frequency)
    basis, triangle = np.linalg.qr(rows.matrix * root[:, None])
    net = (responses - rows.offset) * root
    fitted = net @ basis
    response = np.column_stack([fitted, np.linalg.norm(net - fitted @ basis.T, axis=1)])
    patterns = np.pad(triangle, [(0, 1), (0, 2)])
    patterns[:, -1] = 1
    pattern = np.tile(np.arange(len(patterns)), (len(response), 1))
    count = rows.frequency.sum()
    return Likelihoods(family, count, patterns, pattern, response, np.ones_like(response))


def _tally(family: Family, rows: Rows, responses: Floats) -> Likelihoods:
    table = np.column_stack([rows.matrix, rows.offset, rows.size])
    first, kind = distinct_rows(table)
    merged = _merged(kind, responses, np.broadcast_to(rows.frequency, responses.shape))
    return Likelihoods(family, rows.frequency.sum(), plain(table[first]), *merged)


def _merged(kind: Integers, response: Floats, frequency: Floats) -> tuple[Integers, Floats, Floats]:
    """In each study, rows of one kind with one response become one, with their total frequency."""
    pairs = kind + 1j * response
    order = np.argsort(pairs, axis=1)
    pairs, frequency = (np.take_along_axis(each, order, axis=1) for each in (pairs, frequency))
    place = np.pad(np.cumsum(pairs[:, 1:] != pairs[:, :-1], axis=1), [(0, 0), (1, 0)])
    width = int(place.max()) + 1
    cell = (place + width * np.arange(len(pairs))[:, None]).ravel()
    kept = np.repeat(pairs[:, -1:], width, axis=1)
    kept.flat[cell] = pairs.ravel()
    total = np.bincount(cell, frequency.ravel(), kept.size).astype(float).reshape(kept.shape)
    return kept.real.astype(np.int64), kept.imag.copy(), total


@kernel
def _evaluate(
    family: Likelihood, patterns: Floats, pattern: Integers, response: Floats,
    frequency: Floats, beta: Floats, log_scale: Floats, scratch: Floats, out: Floats,
) -> None:  # fmt: skip
    columns, ancillary = patterns.shape[1] - 2, family.ancillary
    offset, size, eta = scratch[columns], scratch[columns + 1], scratch[columns + 2]
    density, slope, scale_slope = scratch[columns + 3], scratch[columns + 4], scratch[columns + 5]
    for study in range(len(beta)):
        count, weight = 0, frequency[study]
        while count < len(weight) and weight[count] > 0:
            for j in range(columns + 2):
                scratch[j, count] = patterns[pattern[study, count], j]
            count += 1
        sizes = weight if ancillary else size
        rows = Likelihood(
            family.kernel, 1, ancillary, family.options, response[study], sizes, weight
        )
        for point in range(beta.shape[2]):
            for i in range(count):
                eta[i] = offset[i]
            for j in range(columns):
                value, column = beta[study, j, point], scratch[j]
                for i in range(count):
                    eta[i] += column[i] * value
            for j in range(ancillary):
                eta[count + j] = beta[study, columns + j, point]
            given = (rows, 0, count, eta, log_scale[study, point], density, slope, scale_slope)
            out[study, 0, point], by_scale = log_rows(*given)
            if out.shape[1] == 1:
                continue
            for j in range(columns):
                total = 0.0
                for i in range(count):
                    total += slope[i] * scratch[j, i]
                out[study, 1 + j, point] = total
            for j in range(ancillary):
                out[study, 1 + columns + j, point] = slope[count + j]
            out[study, 1 + columns + ancillary, point] = by_scale
