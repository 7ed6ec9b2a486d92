"""How many times too narrow each interval is: a sandwich variance over the model's own.

Near the fit, the estimate of a quantity a'β is u'e, for standardised errors e and the influence
u = V⁻¹X (X'V⁻¹X + P)⁻¹ a. X holds the columns times the root of each row's information, V is the
covariance that group effects give the rows, and P is the precision of the joint priors. The model
takes e's covariance to be I. If it is Ω, the variance is larger by u'(Ω - I)u (Huber 1967; White
1980; Liang and Zeger 1986). Errors that have a structure are whitened first, as are the columns.

That is the variance from the data: a belief is not in it. A belief's key does get the beliefs on
other keys, as it does in the conflict table.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from priorwise.data.rows import Rows
from priorwise.inference.clusters.maximum import typical_sds
from priorwise.model.curves import weights_of
from priorwise.model.effects import standard_columns
from priorwise.model.errors import whitening
from priorwise.model.predictors import (
    column_centres,
    information_roots,
    predictor_of_terms,
    whole_matrix,
)
from priorwise.numerics.arrays import Floats, Integers
from priorwise.results.curves import site_draws, typical_values
from priorwise.results.result import Result
from priorwise.studies.checks.finding import LEVEL
from priorwise.studies.verdicts import kept_share

_MOST_COEFFICIENTS = 100  # whose widening is worked out, besides every belief's key
_MOST_COLUMNS = 2500  # beyond these, the most shrunk are held where they are
_RIDGE = 1e-11  # of each column's own information; it stands in where columns are collinear
_MOST_LEVERAGE = 0.9  # a row with more says nothing of its own variance
_FEWEST_TERMS = 4  # effective rows or clusters, for a variance that is estimated from them alone


class Sandwich:
    """Arrays have an entry for each row of each predictor, the main one's first."""

    def __init__(
        self, result: Result, rows: Rows, eta: Floats, given: Result, scales: Floats | None = None
    ) -> None:
        """The hyperparameters are at their medians, unless `scales` has other values."""
        self._result, self._rows, self._eta, self._given = result, rows, eta, given
        drawn = result.posterior.hyperparameters
        self._scales = np.median(drawn, axis=(0, 1)) if scales is None else scales
        self._log_scale = result.model.unconstrain(self._scales)[:1]
        self.count = len(rows.size)

    @cached_property
    def _innovations(self) -> Callable[[Any], Any]:
        """Multiplication by the matrix that makes the errors independent."""
        matrix = whitening(self._result.model, self._rows, self._scales)
        return lambda values: values if matrix is None else matrix @ values

    @cached_property
    def _observed(self) -> tuple[Floats, Floats]:
        """The gradient and curvature by eta, for where no expected information is to be had."""
        given = self._eta, self._rows.response, self._rows.size, float(self._log_scale[0])
        return self._result.model.family.information(*given, True)

    @cached_property
    def _roots(self) -> Floats:
        family, rows = self._result.model.family, self._rows
        if family.ancillary or rows.censored:
            information = self._observed[1]
        else:
            information = family.expected_information(self._eta, rows.size, float(self._scales[0]))
        floor = 1e-9 * np.median(information, axis=-1) * np.eye(len(information))  # for rounding
        return information_roots(rows, information + floor[..., None] + 1e-300)

    @cached_property
    def scores(self) -> Floats:
        """The estimates of e, (predictors, rows): for most families, Pearson's residuals."""
        family, rows = self._result.model.family, self._rows
        if family.ancillary or rows.censored:
            gradient = self._observed[0]
        else:
            given = self._eta[None], rows.response, rows.size, self._log_scale
            gradient = family.evaluate(*given)[1][0]
        if rows.further:
            solved = np.linalg.solve(self._roots.T, gradient.T[..., None])[..., 0].T
            if self._result.model.errors:  # the scores of the innovations' mean and log sd
                white = self._innovations(solved.ravel())[: self.count]
                return np.array([white, (white**2 - 1) / np.sqrt(2)])
            return np.sqrt(rows.frequency) * solved
        return self._innovations((np.sqrt(rows.frequency) * gradient / self._roots[0]).T).T

    @cached_property
    def _groups(self) -> tuple[Callable[[Floats], Floats], Floats]:
        """Multiplication by V⁻¹, and about how much of each row its groups' effects take up."""
        model, rows, taken = self._result.model, self._rows, np.zeros(self.count)
        if not model.groups:
            return lambda values: values, taken
        from scipy import sparse
        from scipy.sparse.linalg import splu

        terms, columns = [], standard_columns(model, rows, self._scales)
        for own, members, number in zip(
            columns, rows.all_groups, predictor_of_terms(rows), strict=True
        ):
            level = np.unique(members.level, return_inverse=True)[1]
            values = own * self._roots[:, number]
            places = np.arange(values.size), np.tile(level, len(values))
            terms.append(sparse.csc_array((values.ravel(), places)))
            squares = np.square(values).sum(axis=0)
            taken += squares / (1 + np.bincount(level, squares))[level]
        effects = self._innovations(sparse.hstack(terms, format="csc"))
        gram = sparse.csc_array(effects.T @ effects)
        gram += sparse.diags_array(1 + _RIDGE * gram.diagonal())
        factor = splu(gram, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        return lambda values: values - effects @ factor.solve(effects.T @ values), taken

    @cached_property
    def _system(self) -> _System:
        return _System(
            self._result, self._rows, self._roots, self._innovations, self._groups[0], self._scales
        )

    @cached_property
    def _quantities(self) -> tuple[list[str], Floats, Floats, Floats]:
        """Their names, influences (entries, quantities), variances, and the ridge's share of it."""
        weights, keys = _quantities(self._given, self._rows), _belief_variances(self._given)
        system, names = self._system, list(weights)
        combinations = system.on_columns(np.array(list(weights.values())))
        at, held = [names.index(key) for key in keys], np.zeros(len(names))
        if len(keys) > 1:  # each key given the others' beliefs, as in leave-one-out kriging
            own, priors = combinations[at], np.array(list(keys.values()))
            covariance = own @ system.inverse @ own.T
            priors = np.fmax(priors, 1e-8 * np.diag(covariance))
            mixing = np.linalg.inv(covariance + np.diag(priors + 1e-300))
            mixing /= np.diag(mixing)[:, None]
            combinations[at], held[at] = mixing @ own, (mixing - np.eye(len(at))) ** 2 @ priors
        solved = system.inverse @ combinations.T
        variance = np.einsum("ij,ji->i", combinations, solved) + held
        ridge = _RIDGE * np.square(solved).sum(axis=0) / variance
        return names, system.whitened @ solved, variance, ridge

    @cached_property
    def influence(self) -> Floats:
        """(predictors, rows, quantities), less its part between groups, whose spread is learned."""
        return self._groups[0](self._quantities[1]).reshape(len(self._roots), self.count, -1)

    @cached_property
    def leverage(self) -> Floats:
        """Of each row on its main predictor."""
        whitened = self._system.whitened[: self.count]
        own = np.einsum("ij,ij->i", whitened @ self._system.inverse, whitened)
        return np.clip(own + self._groups[1], 0, _MOST_LEVERAGE)

    def residualise(self, errors: Floats) -> Floats:
        """What the fit would leave of these errors of the main predictor, (rows, any)."""
        whitened = self._system.whitened
        errors = np.pad(errors, ((0, len(whitened) - self.count), (0, 0)))
        fitted = whitened @ (self._system.inverse @ (whitened.T @ errors))
        return (self._groups[0](errors) - fitted)[: self.count]

    def score_of(self, part: Floats) -> float:
        """In standard errors, what the data say for a part (predictors, rows) of the fitted eta
        that these columns lack."""
        weighted, system = np.sum(self._roots * part, axis=1).reshape(-1, 1), self._system
        own = self._innovations(weighted)
        rest = own - system.columns @ (system.inverse @ (system.whitened.T @ own))
        information = float(np.vdot(rest, self._groups[0](rest)))
        return float((np.vdot(self.scores, rest) + information) / np.sqrt(information))

    def modelled(self, quadratic: Floats) -> Floats:
        """The widening, from u'Ωu for the main predictor's u."""
        return self._widening(quadratic - np.square(self.influence[0]).sum(axis=0))

    def by_variances(self, variances: Floats | float) -> Floats:
        """The widening where the errors are independent, with these variances."""
        return self.modelled((variances * np.ones(self.count)) @ np.square(self.influence[0]))

    def empirical(self, clusters: Integers | None = None) -> Floats:
        """The widening by the residuals alone: HC2, summed within any clusters."""
        terms = np.einsum("kiq,ki->iq", self.influence, self.scores / np.sqrt(1 - self.leverage))
        squares = np.square(self.influence).sum(axis=0)
        if clusters is not None:
            terms, squares = (
                np.column_stack([np.bincount(clusters, column) for column in values.T])
                for values in (terms, squares)
            )
        total = squares.sum(axis=0)
        effective = total**2 / np.square(squares).sum(axis=0)
        robust = np.square(terms).sum(axis=0) / (1 if clusters is None else 1 - 1 / effective)
        return self._widening(np.where(effective >= _FEWEST_TERMS, robust - total, 0))

    def by_deletion(self, deleted: Integers, share: float) -> Floats:
        """The widening that reaches the estimate without these rows, of this share of all."""
        kept = np.delete(np.arange(self.count), deleted)
        rest = Sandwich(self._result, self._rows.take(kept), self._eta[:, kept], self._given)
        shift = rest._newton_step() - self._newton_step()
        return self._widening(shift**2 / share + rest._quantities[2] - self._quantities[2])

    def estimates(self, errors: Floats) -> tuple[Floats, Floats]:
        """What Gaussian errors (any, rows) add to each quantity's estimate; and its variance."""
        _, influence, variance, _ = self._quantities
        return self._innovations((self._roots[0] * errors).T).T @ influence, variance

    def named(self, *widenings: Floats) -> dict[str, float]:
        """The largest of several, by quantity. One that these rows miss takes the mean's."""
        names, _, _, ridge = self._quantities
        largest = np.max(widenings, axis=0)
        if self.count < self._result.prepared.count:
            largest = np.where(ridge < 0.5, largest, largest[names.index(LEVEL)])
        return dict(zip(names, largest.tolist(), strict=True))

    def _newton_step(self) -> Floats:
        return (self.scores * np.sqrt(self._rows.frequency)).ravel() @ self._quantities[1]

    def _widening(self, excess: Floats) -> Floats:
        ratio = 1 + np.fmax(excess / self._quantities[2], 0)
        return np.sqrt(np.fmax(ratio / self._allowed, 1))

    @cached_property
    def _allowed(self) -> Floats | float:
        """The factor by which `cluster=` has multiplied each variance already."""
        if self._result.model.approximation is None:
            return 1.0
        weights = np.array(list(_quantities(self._given, self._rows).values()))
        own = self._system.on_columns(weights)
        share = min(self.count / self._result.prepared.count, 1.0)
        independent = np.sum(own @ self._system.inverse * own, axis=1) * share
        return (self._result.posterior.coefficients @ weights.T).var(axis=(0, 1)) / independent


class _System:
    """V⁻¹X and (X'V⁻¹X + P)⁻¹, for centred columns of length 1."""

    def __init__(
        self, result: Result, rows: Rows, roots: Floats, innovations: Callable[[Floats], Floats],
        whiten: Callable[[Floats], Floats], scales: Floats,
    ) -> None:  # fmt: skip
        model = result.model
        self._centres = column_centres(model)
        matrix, numbers = whole_matrix(model, rows) - self._centres.shift, model.predictor_of
        self._levels = levels = list(model.ancillary)  # they move only together, as one level
        numbers[levels], matrix[:, levels] = 0, 0
        matrix[:, levels[:1]] = -model.family.ancillary_shift
        matrix = innovations(np.vstack([matrix * root[numbers].T for root in roots]))
        length = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
        length[length == 0] = 1
        diagonal, dense = _joint_precisions(result, scales)
        self._kept = kept = np.sort(np.argsort(diagonal / length**2, stable=True)[:_MOST_COLUMNS])
        self._length = length = length[kept]
        self.columns = matrix = matrix[:, kept] / length
        self.whitened = whiten(matrix)
        precision = matrix.T @ self.whitened + np.diag(diagonal[kept] / length**2 + _RIDGE)
        for root in dense:
            precision += (root[:, kept] / length).T @ (root[:, kept] / length)
        self.inverse = np.linalg.inv(precision)

    def on_columns(self, weights: Floats) -> Floats:
        """Combinations of the model's coefficients as combinations of these columns'."""
        weights, levels = self._centres.on_centred(weights), self._levels
        level = weights[:, levels].sum(axis=1, keepdims=True)
        weights[:, levels] = 0
        weights[:, levels[:1]] = level
        return weights[:, self._kept] / self._length


def _joint_precisions(result: Result, scales: Floats) -> tuple[Floats, list[Floats]]:
    """P as a diagonal, and roots of the rest."""
    width = len(result.model.names)
    diagonal, dense = np.zeros(width), []
    for block in result.model.blocks:
        sds = typical_sds(block, scales, result.posterior)
        if block.root.ndim == 1:
            diagonal[block.columns] += (block.root / sds) ** 2
        else:
            dense.append(block.equations(width)[:, :-1] / sds[:, None])
    return diagonal, dense


def _quantities(result: Result, rows: Rows) -> dict[str, Floats]:
    """The weights of each key, of the first coefficients but a smooth's, and of the mean eta."""
    model = result.model
    values = typical_values(result) if model.curves else np.zeros(0)
    weights = {s.key: weights_of(model, s, values) for s in model.sites if not s.default}
    basis = {column for smooth in result.layout.smooths for column in smooth.columns}
    factors = {at for term in result.layout.terms.values() if len(term) > 1 for at in term}
    places = np.arange(len(model.names))
    shown = {at: name for name, at in model.logarithms.items() if name not in model.names}
    for at in sorted(set(places.tolist()) - basis, key=factors.__contains__)[:_MOST_COEFFICIENTS]:
        weights.setdefault(shown.get(at, model.names[at]), (places == at).astype(float))
    weights[LEVEL] = np.zeros(len(places))
    weights[LEVEL][model.predictor_of == 0] = rows.matrix.mean(axis=0)
    weights[LEVEL][list(model.ancillary[:1])] = -model.family.ancillary_shift
    return weights


def _belief_variances(result: Result) -> dict[str, float]:
    """For each key, the variance of a normal belief that acts as its beliefs do."""
    posterior, precisions = result.posterior, dict[str, float]()
    sigma = posterior.hyperparameters[..., 0]
    for site in (site for site in result.model.sites if not site.default):
        belief = site.belief
        kept = kept_share(belief, site_draws(result, site), sigma)
        scale = belief.scale * (np.median(sigma) if belief.per_sigma else 1)
        precisions[site.key] = precisions.get(site.key, 0) + max(kept, 1e-12) / scale**2
    return {key: 1 / precision for key, precision in precisions.items()}
