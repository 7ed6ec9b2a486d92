"""Shrunk columns beside errors that have a structure, by Metropolis within Gibbs (Tierney 1994):

    β, λ, τ | the errors' covariance,   then that covariance | β, λ, τ.

The first step is the shrinkage sampler's, on rows that are whitened afresh. The second is split
HMC. To it the shrunk columns' priors are sigma^-count × exp(-squares / (2 sigma²)), which it reads
as one normal site whose known scale is 1/√squares.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from priorwise.data.triangle import Triangle
from priorwise.inference.mcmc.dense.unimodal_chains import UnimodalChains
from priorwise.inference.mcmc.shrinkage.chains import ShrinkageChains
from priorwise.inference.mcmc.shrinkage.target import precisions
from priorwise.inference.mcmc.updates import TargetChains
from priorwise.inference.modes.newton import joint_basis
from priorwise.inference.posterior import Parameters
from priorwise.inference.target.conditional_normal import POSITION, THETA
from priorwise.inference.target.whitened import Whitened
from priorwise.model.model import Block, Hyperparameter, Model
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import NormalShape

_ITERATIONS = 2  # of the shrinkage sampler, in one step
_OVERHEAD = 6e4  # nanoseconds in Python for one step of one chain
_FAINT = 1e-150  # the weight of a site that is only there for its scales


class WhitenedChains(TargetChains):
    """Draws are the θ of the second step, in which the first one's scales count as known."""

    method = f"{ShrinkageChains.method}, with {UnimodalChains.method} for the errors"

    def __init__(
        self, whitened: Whitened, shrunk: list[Block], starts: list[Parameters],
        generators: list[np.random.Generator],
    ) -> None:  # fmt: skip
        self.whitened, rest, rows = whitened, whitened.rest, whitened.rows
        guess, rows.joint = starts[0].log_scales, [0, *rows.shaping]
        second = _given_shrinkage(_with_known(rest, guess, rows.joint, False), shrunk)
        super().__init__(
            replace(whitened, rest=second, guess=np.append(guess, 0)).pose(), generators
        )
        self.thetas = np.array([self._theta(start) for start in starts])
        assert rest.triangle is not None
        self.table = whitened.table(self.problem, self.thetas[0])
        triangle = Triangle(self.table.T, rest.triangle.count, rest.triangle.constant)
        held = rows.joint if rows.terms else rows.shaping  # effects tie the whitening to sigma
        first = _with_known(replace(rest, triangle=triangle), guess, held, True)
        self.columns = ShrinkageChains(first, shrunk, starts, generators)
        # Where each entry of the first step's θ is in ours.
        self.places = np.full(self.columns.shape[1], self.shape[1] - 1)
        self.places[: len(rest.names)] = range(len(rest.names))
        self.places[self.columns.problem.place] = self.problem.place[:-1]
        self._take_columns()
        self.errors, self.accepted, target = None, list[float](), self.problem.target
        if len(target.scales):
            basis = joint_basis(target, self.thetas[0].copy(), self.problem.widest)
            self.errors = UnimodalChains(self.problem, self.thetas[0], basis, generators)
            self.inverse, self.extra_window = np.linalg.inv(basis), self.errors.extra_window

    @property
    def cost(self) -> float:
        own = _OVERHEAD + (2 + self.whitened.rows.terms) * self.table.size
        return own + _ITERATIONS * self.columns.cost + (self.errors.cost if self.errors else 0)

    def advance(self, out: Floats, thin: int) -> None:
        for draw, _ in np.ndindex(out.shape[1], thin):
            self._move_columns()
            self._take_columns()
            if self.errors:
                self._move_errors(self.errors)
            out[:, draw] = self.thetas

    def adapt(self, history: list[Floats]) -> bool:
        settled = self.columns.adapt([*history[:-1], history[-1][..., self.places]])
        if self.errors:
            self.errors.accepted, self.accepted = float(np.mean(self.accepted)), []
            settled &= self.errors.adapt(history) or len(history) > 8
            self.inverse = np.linalg.inv(self.errors.basis)
        return settled

    def discard(self) -> None:
        self.accepted = []

    def monitored(self, out: Floats) -> tuple[Sequence[str], Floats]:
        rest = self.whitened.rest
        own = {
            s.name: at
            for s, at in zip(rest.hyperparameters, self.problem.place, strict=False)
            if s.learned
        }
        return [*rest.names, *own], out[..., [*range(len(rest.names)), *own.values()]]

    def parameters(self, out: Floats) -> Parameters:
        """In the terms of the whitened model's `rest`."""
        return Parameters(out[..., : self.problem.width], out[..., self.problem.place[:-1]])

    def restore(self, drawn: Parameters) -> Parameters:
        """The whole model's parameters, from those."""
        padded = drawn._replace(log_scales=np.pad(drawn.log_scales, [(0, 0), (0, 0), (0, 1)]))
        whole = self.whitened.restore(self.problem, padded, self.generators[0])
        return whole._replace(log_scales=drawn.log_scales)

    def _theta(self, start: Parameters) -> Floats:
        return self.problem.from_model(start.coefficients, np.append(start.log_scales, 0))

    def _move_columns(self) -> None:
        columns, length = self.columns, self.table.shape[1]
        columns.thetas[:], out = self.thetas[:, self.places], np.empty((1, columns.shape[1]))
        for number, theta in enumerate(self.thetas):
            self.whitened.table(self.problem, theta, self.table)
            columns.target.columns[:, :length] = self.table[:-1]
            columns.target.dense.likelihood.response[:, 0] = self.table[-1]
            columns.follow_rows()
            columns.advance_chain(columns.target, number, out, _ITERATIONS)

    def _take_columns(self) -> None:
        """Bring θ up to the first step's state."""
        columns, (sampled, sigma) = self.columns, (self.problem.target.sigma, self.problem.place[0])
        shear = self.thetas[:, sampled] - self.thetas[:, sigma]
        self.thetas[:, self.places] = columns.thetas
        self.thetas[:, sampled] = self.thetas[:, sigma] + shear
        priors, local = columns.target.priors, columns.local_scales
        squares = precisions(priors, columns.thetas, local) * columns.thetas[:, : len(priors)] ** 2
        squares = squares @ (priors["sigma"] == columns.problem.target.sigma) + 1e-300
        self.thetas[:, self.problem.place[-1]] = -0.5 * np.log(squares) - self.thetas[:, sigma]

    def _move_errors(self, errors: UnimodalChains) -> None:
        states, moving = errors.states[:, 0], errors.moving
        states[:, THETA] = self.thetas
        states[:, POSITION, moving] = (self.thetas[:, moving] - errors.centre) @ self.inverse.T
        errors.advance(self.thetas[:, None], 1)
        self.accepted.append(errors.accepted)


def _with_known(model: Model, log_scales: Floats, places: Sequence[int], inside: bool) -> Model:
    """The model with the hyperparameters at these places fixed, or else all the others."""
    values = model.constrain(log_scales).tolist()
    scales = (
        replace(scale, prior=values[at]) if (at in places) == inside else scale
        for at, scale in enumerate(model.hyperparameters)
    )
    return replace(model, hyperparameters=tuple(scales))


def _given_shrinkage(model: Model, shrunk: list[Block]) -> Model:
    """The model with one site for these blocks, whose scale is a last hyperparameter."""
    (sigma, *others), blocks = model.hyperparameters, [b for b in model.blocks if b not in shrunk]
    count = sum(len(block.columns) for block in shrunk if block.per_sigma)
    law = np.full(1, _FAINT), np.full(1, 1 / _FAINT), NormalShape(), True, len(others) + 1
    scales = replace(sigma, tilt=sigma.tilt - count + 1), *others, Hyperparameter("squares", 1.0)
    site = Block("", "", np.zeros(1, np.int64), *law)
    return replace(model, hyperparameters=scales, blocks=(*blocks, site), bounds=())
