"""The few rows through which each level's correlated effects touch the rest of a model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from priorwise.inference.posterior import Parameters
from priorwise.inference.reductions.draws_in_parts import draw_in_parts
from priorwise.model.model import Block
from priorwise.numerics.arrays import Floats
from priorwise.structures.effects import EffectCovariance
from priorwise.structures.level_blocks import LOADINGS, SPARE, draw_effects

_EM_STEPS = 4


class LevelRows(NamedTuple):
    """In each level, y - X β ~ N(0, R Σ R' + sigma² I), or without the last term."""

    covariance: EffectCovariance
    loadings: Floats  # R (levels, terms, terms)
    table: Floats  # [X y] (columns, terms, levels)
    noisy: bool = True

    @classmethod
    def of_block(cls, block: Block, width: int) -> LevelRows:
        """The prior of effects that are columns, as rows on their w."""
        own = block.covariance
        assert own is not None
        levels = len(block.columns) // own.size
        table = np.zeros((width + 1, own.size * levels))
        table[block.columns] = np.kron(np.linalg.inv(own.basis).T, np.eye(levels))
        loadings = np.broadcast_to(np.eye(own.size), (levels, own.size, own.size))
        return cls(own, loadings, table.reshape(width + 1, own.size, levels), False)

    def blocks(self) -> Floats:
        """Room for the compiled code, with the loadings of w."""
        found = np.zeros((SPARE + 1, self.covariance.size, *self.table.shape[1:]))
        loadings = self.loadings @ self.covariance.basis if self.noisy else self.loadings
        found[LOADINGS] = np.moveaxis(loadings, 0, -1)
        return found

    def draw(self, drawn: Parameters, generator: np.random.Generator | None) -> list[Floats]:
        """Each term's effects, given the rest. With no generator they are at their means."""
        own, shape = self.covariance, drawn.coefficients.shape[:-1]
        draws = np.concatenate([drawn.coefficients, drawn.log_scales[..., [0, *own.scales]]], -1)
        draws = np.ascontiguousarray(draws.reshape(-1, draws.shape[-1]))
        out = np.zeros((len(draws), *self.table.shape[1:]))

        def finish(chunks: Iterator[slice]) -> None:
            given = own.sets, np.array(own.basis, order="C"), self.blocks(), self.table
            room = np.zeros((2, *out.shape[1:])), np.zeros((own.size, own.size))
            for at in chunks:
                draw_effects(*given, draws[at], *room, out[at])

        draw_in_parts(out, generator, finish)
        return [out[:, term].reshape(*shape, -1) for term in range(own.size)]

    def rough_root(self, coefficients: Floats, sigma: float) -> Floats:
        """Of the covariance, by a few steps of EM (Dempster, Laird and Rubin 1977)."""
        white, size = self.loadings @ self.covariance.whitening / sigma, self.covariance.size
        residuals = (self.table[-1].T - self.table[:-1].T @ coefficients)[..., None] / sigma
        gram, pull = white.mT @ white, white.mT @ residuals
        root = np.eye(size) * np.sqrt((np.sum(residuals**2) + len(gram)) / np.sum(white**2))
        for _ in range(_EM_STEPS):
            variance = np.linalg.inv(np.eye(size) + root.T @ gram @ root)
            mean = variance @ root.T @ pull
            values, turn = np.linalg.eigh(np.mean(variance + mean @ mean.mT, axis=0))
            root = root @ (turn * np.sqrt(np.fmax(values, 1e-4)))
        return self.covariance.whitening @ root
