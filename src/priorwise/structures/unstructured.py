"""A variance for each visit and a correlation for each pair, as in a mixed model for repeated
measures (MMRM; Mallinckrodt et al. 2008). A patient is a unit, whose pattern is the visits made.

sigma is the geometric mean of the sds over the rows. The other hyperparameters are exp of Helmert's
orthonormal contrasts of the log sds, then the canonical partial correlations.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from priorwise.data.rows import SeriesRows
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors.base import Spread
from priorwise.priors.correlations import HaarPartial, LogRatio
from priorwise.priors.lkj import LKJ
from priorwise.structures.correlation import cholesky_of, pairs, partial_priors, partials_of
from priorwise.structures.errors import Errors, Kernel, Parameter, Pattern
from priorwise.structures.patterns import covariance_kernel

DEVIATION = 1.0  # the prior sd of a visit's log sd about the others': a factor of 7 is two sds out
_LARGER = 2.0  # the log of the factor by which a start widens one visit
_ALIKE = 0.9  # the correlation of all visits, in another
_SPARE = 2  # patients beyond those that the right Haar prior needs for a posterior
_DOUBT = 2.0  # patients' worth of independent errors, in a guess


@dataclass(frozen=True, eq=False)
class Unstructured(Errors):
    """A row's time is the number of its visit."""

    column: str  # that names the visits
    visits: tuple[str, ...]
    shares: Floats  # of the rows, at each

    stationary = False

    @property
    def scales(self) -> range:
        return range(self.first, self.first + len(self.visits) * (len(self.visits) + 1) // 2 - 1)

    @property
    def neighbours(self) -> int:
        return len(self.visits) - 1

    @cached_property
    def names(self) -> tuple[list[str], list[str]]:
        """Of the sds and of the correlations."""
        own = [f"{self.column}[{visit}]" for visit in self.visits]
        return [f"sigma({a})" for a in own], [
            f"cor({own[j]}, {own[i]})" for i, j in pairs(len(own))
        ]

    @cached_property
    def contrasts(self) -> Floats:
        """(contrasts, visits): of the log sds."""
        return linalg.helmert(len(self.visits))

    @cached_property
    def _deviations(self) -> Floats:
        """(contrasts, visits): the log sds less log sigma."""
        return self.contrasts - (self.contrasts @ self.shares)[:, None]

    def parameters(
        self, given: Mapping[str, Any], series: SeriesRows, matrix: Floats
    ) -> list[Parameter]:
        key, size, (sds, correlations) = f"cor({self.column})", len(self.visits), self.names
        default = key not in given
        partials = (
            self._default_partials(series, matrix)
            if default
            else partial_priors(given[key], size, key)
        )
        powers = np.zeros(size)  # the right Haar prior has each pair's later sd over its earlier
        for (i, j), law in zip(pairs(size), partials, strict=True):
            powers[[i, j]] += np.array([1, -1]) * isinstance(law, HaarPartial)
        ratios = zip(sds[1:], (self.contrasts @ powers).tolist(), strict=True)
        return [
            Parameter(name, LogRatio(DEVIATION), "log", True, tilt) for name, tilt in ratios
        ] + [
            Parameter(name, law, "atanh", default)
            for name, law in zip(correlations, partials, strict=True)
        ]

    def _default_partials(self, series: SeriesRows, matrix: Floats) -> list[Spread | float]:
        """The right Haar prior, on each partial correlation that enough patients bear on.

        LKJ(1) serves the others. It would narrow the intervals: where visits are alike, it counts
        as visits² - 1 further patients whose errors are all zero.
        """
        size, seen = len(self.visits), self.places(series) >= 0
        columns = [matrix[series.time == visit].any(axis=0).sum() for visit in range(size)]
        so_far = np.logical_and.accumulate(seen, axis=1)
        return [
            HaarPartial(size - 2 * i + j)
            if np.sum(seen[:, i] & so_far[:, j]) >= columns[i] + size + _SPARE
            else LKJ(1).partial(size, j)
            for i, j in pairs(size)
        ]

    def _parts(self, values: Floats) -> tuple[Floats, Floats]:
        """The sds over sigma, and the correlation matrix."""
        ratios, partials = np.split(values[..., self.scales], [self.neighbours], axis=-1)
        lower = cholesky_of(partials)
        return np.exp(np.log(ratios) @ self._deviations), lower @ lower.mT

    def covariance(self, values: Floats, first: Integers, second: Integers) -> Floats:
        sds, correlation = self._parts(values)
        return (correlation * sds[:, None] * sds[..., None])[:, first, second]

    @property
    def shown(self) -> dict[str, int]:
        correlations = zip(self.names[1], self.scales[self.neighbours :], strict=True)
        return dict.fromkeys(self.names[0], self.first) | dict(correlations)

    def reported(self, values: Floats) -> dict[str, Floats]:
        sds, correlation = self._parts(values)
        later, earlier = np.tril_indices(len(self.visits), -1)
        found = np.concatenate([sds * values[..., :1], correlation[..., later, earlier]], axis=-1)
        return dict(zip(self.shown, np.moveaxis(found, -1, 0), strict=True))

    def from_reported(self, given: Mapping[str, Floats]) -> dict[str, Floats]:
        sds, correlations = (np.transpose([given[name] for name in own]) for own in self.names)
        matrix = np.tile(np.eye(len(self.visits)), (len(sds), 1, 1))
        matrix[:, *np.tril_indices(len(self.visits), -1)] = correlations
        if sds.min() <= 0 or np.linalg.eigvalsh(matrix).min() <= 0:
            raise PriorwiseError(
                f"No covariance has these values for {self.name}. Its sds must be positive, and "
                "its correlations must form a positive definite matrix."
            )
        own = np.hstack([np.exp(np.log(sds) @ self.contrasts.T), _partials(matrix)])
        names = ["sigma", *self.names[0][1:], *self.names[1]]
        return dict(zip(names, [np.exp(np.log(sds) @ self.shares), *own.T], strict=True))

    def places(self, series: SeriesRows) -> Integers:
        """(patients, visits): each one's row, or -1."""
        patient = np.unique(series.level, return_inverse=True)[1]
        places = np.full((patient.max() + 1, len(self.visits)), -1)
        places[patient, series.time.astype(np.int64)] = np.arange(len(patient))
        return places

    def patterns(self, series: SeriesRows, table: Floats) -> tuple[list[Pattern], Kernel]:
        places, size, found, listed = self.places(series), len(self.visits), [], []
        codes = (places >= 0) @ (1 << np.arange(size))
        for code in np.unique(codes):
            visits = np.flatnonzero(code >> np.arange(size) & 1)
            rows = places[codes == code][:, visits]
            found.append(Pattern(table[rows], rows[:, 0]))
            listed.append((len(rows), visits))
        loadings = np.eye(len(self.scales) + 1, len(self.scales), -1)
        loadings[:size, : size - 1] = self._deviations.T
        return found, covariance_kernel(
            np.arange(size), listed, loadings, np.array(self.scales, int)
        )

    def guess(self, series: SeriesRows, residuals: Floats) -> Floats:
        """Each pair's mean product, drawn towards independence until it is a covariance."""
        seen = (places := self.places(series)) >= 0
        errors = residuals[places] * seen / (np.sqrt(np.mean(residuals**2)) or 1.0)
        doubt = _DOUBT * np.eye(len(self.visits))
        sds = np.sqrt((np.sum(errors**2, axis=0) + _DOUBT) / (seen.sum(axis=0) + _DOUBT))
        matrix = (errors.T @ errors + doubt) / (seen.T @ (1.0 * seen) + _DOUBT) / np.outer(sds, sds)
        matrix += np.eye(len(sds)) * max(0, -1.5 * np.linalg.eigvalsh(matrix)[0] + 1e-3)
        return np.append(self.contrasts @ np.log(sds), np.arctanh(_partials(matrix)))

    def extremes(self, series: SeriesRows, guess: Floats) -> Floats:
        """Each visit's sd large, beside which the others' are small; and all alike, or none."""
        size = len(self.visits)
        found = np.tile(guess, (size + 2, 1))
        found[:size, : size - 1] += _LARGER * self.contrasts.T
        alike = _ALIKE + (1 - _ALIKE) * np.eye(size)
        found[size, size - 1 :], found[-1, size - 1 :] = 0, np.arctanh(_partials(alike))
        return found

    def singular(self, series: SeriesRows, table: Floats) -> Iterator[tuple[str, Floats]]:
        """A visit's rows, beside the responses at no other visit, at one, and at all before it."""
        places = self.places(series)
        for visit, name in enumerate(self.visits):
            singly = ([other] for other in range(visit))
            for others in ([], *singly, *[list(range(visit))] * (visit > 1)):
                rows = places[:, [*others, visit]]
                rows = rows[(rows >= 0).all(axis=1)]
                given = ", ".join(self.visits[other] for other in others)
                cause = f"the response at {self.column} {name} follows exactly from the predictors"
                cause += f" and from that at {given}" * bool(others)
                yield cause, np.hstack([table[rows[:, :-1], -1], table[rows[:, -1]]])


def _partials(matrix: Floats) -> Floats:
    return partials_of(np.linalg.cholesky(matrix).astype(float))
