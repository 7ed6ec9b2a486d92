"""Under normal errors the Gibbs sampler needs only cross products, and never visits the rows.

With δ the change from a first state whose residuals are e, and rows weighted by √W,

    r = e - X δβ - Z δu.

A nest needs Z'r, at one sparse product with the terms that cross it (Papaspiliopoulos, Roberts and
Zanella 2020). The core, whose columns are Q R, needs Q'r and the length of what Q leaves. Those few
numbers stand for the rows: the core gets a triangle, and the state's eta has its height.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from priorwise.data.triangle import reduce_rows
from priorwise.inference.mcmc.groups.chains import GroupChains
from priorwise.inference.mcmc.groups.target import GRADIENTS, GroupChain
from priorwise.inference.mcmc.updates import GibbsState
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats

_MOST_SQUARES = 1e10  # of the effects, over sigma². Rounding then costs the density 1e-6 nats


def takes_cross_products(state: GibbsState) -> bool:
    """Whether the errors are normal, and large enough beside the effects to survive squaring."""
    model, rows = state.model, state.model.rows
    assert rows is not None
    if not (model.groups and model.family.gaussian and model.single) or model.curves:
        return False
    squares = sum(
        np.square(state.draw[:, state.span(term)][:, members.level] * members.value)
        @ (rows.frequency * rows.size)
        for term, members in enumerate(rows.groups)
    )
    return bool(np.all(squares < _MOST_SQUARES * np.exp(2 * state.log_scales[:, 0])))


class CrossProductChains(GroupChains):
    """For a Gibbs sampler whose only other update is the core's."""

    @property
    def cost(self) -> float:
        by_level = 15 * sum(len(target.moved) for target in self.targets) + len(self.along)
        pairs = sum(across.nnz for across in self.across) + self.others.nnz
        return float(pairs + by_level * self.effects.shape[1])

    def share(self, core: Model) -> tuple[Model, Floats]:
        """The core comes back with a triangle."""
        (core, shared), state, terms = super().share(core), self.state, self.terms
        rows = core.rows
        assert rows is not None
        root = np.sqrt(rows.frequency * rows.size)
        errors, width = root * (rows.response - state.eta[0, 0]), len(state.model.names)
        places = terms.level.ravel(), np.tile(np.arange(len(root)), len(terms.level))
        shape = self.effects.shape[1], len(root)
        loadings = sparse.csr_array(((terms.value * root).ravel(), places), shape)  # Z'
        weighted = np.multiply(rows.matrix, root[:, None], order="F")
        basis, upper = linalg.qr(weighted, overwrite_a=True, mode="economic", check_finite=False)

        self.first = state.coefficients[0].copy(), self.effects[0].copy()
        self.along, self.upper = (loadings @ basis).T.copy(), upper[:, :width]  # Q'Z and Q'X
        self.with_columns = self.upper.T @ self.along  # X'Z
        self.errors = errors @ basis, loadings @ errors, errors @ errors
        self._split(sparse.coo_array(loadings @ loadings.T))
        fitted = upper @ np.append(self.first[0], shared @ state.draw[0])
        self.fitted, factor = fitted, np.pad(upper, (0, 1))
        factor[:-1, -1] = fitted + self.errors[0]
        factor[-1, -1] = self.left = np.linalg.norm(errors - basis @ self.errors[0])
        self.targets = [target.without_rows() for target in self.targets]
        state.eta = np.empty((len(state.draw), 1, len(factor)))
        self._renew_eta(self._pull(len(self.nests) - 1))
        triangle = replace(reduce_rows(replace(rows, matrix=rows.matrix[:, :0])), factor=factor)
        return replace(core, triangle=triangle), shared

    def step(self) -> None:
        state, none = self.state, np.zeros(0)
        by_columns = (state.coefficients - self.first[0]) @ self.with_columns
        for at, target in enumerate(self.targets):
            pull = self._pull(at)
            for number, gradients in enumerate(self.gradients[at] - by_columns - pull):
                target.by_level[GRADIENTS] = gradients
                own = self.effects[number], none, none, state.log_scales[number : number + 1]
                self.step_nest(target, self.followers, GroupChain(self.streams[number], *own))
        self._renew_eta(pull)

    def _split(self, products: sparse.coo_array) -> None:
        """Z'Z as each nest's products with the other terms, and what the last nest's leave."""

        def part(weights: Floats) -> sparse.csr_array:
            found = sparse.csr_array((products.data * weights, (row, column)), products.shape)
            found.eliminate_zeros()
            return found

        row, column, spans = products.row, products.col, self.terms.span
        term_of = np.repeat(np.arange(len(spans)), spans[:, 1] - spans[:, 0])
        self.across, self.gradients = [], []
        for nest in self.nests:
            inside = np.isin(term_of, nest.terms) * 1.0
            self.across.append(part(inside[row] * (1 - inside[column])))
            within = part(inside[row] * inside[column])
            self.gradients.append(self.errors[1] + within @ self.first[1])
        self.others = part((inside[row] == inside[column]) * (1.0 + np.sign(row - column)))

    def _pull(self, nest: int) -> Floats:
        """Z'Z δu, from the terms outside a nest to those within it."""
        return _times(self.across[nest], self.effects - self.first[1])

    def _renew_eta(self, pull: Floats) -> None:
        """From the last nest's `_pull`."""
        change, (along, by_level, squares) = self.effects - self.first[1], self.errors
        slopes = _times(self.others, change) + 2 * (pull - by_level)
        moved, eta = _times(self.along, change), self.state.eta[:, 0]
        left = squares + np.vecdot(change, slopes) - np.square(along - moved).sum(axis=1)
        eta[:, :-1] = self.fitted + moved + (self.state.coefficients - self.first[0]) @ self.upper.T
        eta[:, -1] = self.left - np.sqrt(np.fmax(left, 0))


def _times(matrix: Floats | sparse.csr_array, vectors: Floats) -> Floats:
    """Each chain's product. For so few vectors, that is quicker than one product with them all."""
    return np.array([matrix @ vector for vector in vectors])
