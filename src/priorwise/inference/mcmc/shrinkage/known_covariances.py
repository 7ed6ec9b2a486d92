"""Correlated effects among the shrinkage sampler's columns, while their covariance is known.

Each level's effects u have L⁻¹ u ~ N(0, I). Those are normal sites, whose weights are rewritten
for each chain before it moves.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.inference.mcmc.shrinkage.target import ShrinkageTarget
from priorwise.model.model import Block, Model
from priorwise.numerics.arrays import Floats


def with_plain_blocks(model: Model) -> Model:
    """Each covariance gives way to a full root, in which a row's largest entry names it."""

    def plain(block: Block) -> Block:
        if not (own := block.covariance):
            return block
        root = np.kron(1 + np.eye(own.size), np.eye(len(block.columns) // own.size))
        return replace(block, root=root.astype(float), covariance=None)

    return replace(model, blocks=tuple(map(plain, model.blocks)))


class KnownCovariance:
    """One block's sites, in a target that was made `with_plain_blocks`."""

    def __init__(self, block: Block, target: ShrinkageTarget) -> None:
        assert block.covariance
        self.covariance, self.target = block.covariance, target
        sites, entries = target.dense.sites, target.dense.entries
        levels, first = len(block.columns) // block.covariance.size, block.columns[0]
        self.entries = np.flatnonzero(np.isin(entries["column"], block.columns))
        site = np.searchsorted(sites["start"], self.entries, side="right") - 1
        column = entries["column"][self.entries].astype(np.int64)
        self.in_columns = column, len(target.curvature) + site
        own = target.columns[:, self.in_columns[1]].argmax(axis=0)
        self.in_root = (own - first) // levels, (column - first) // levels

    def follow(self, values: Floats) -> None:
        """Take the covariance at these values of the hyperparameters."""
        weights = self.covariance.inverse_root(values)[self.in_root]
        self.target.columns[self.in_columns] = weights
        self.target.dense.entries["weight"][self.entries] = weights
