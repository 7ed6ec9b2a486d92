"""Zero-inflated Poisson counts for nutpie, as an expert would write them.

Each formula is whitened by its own columns, weighted by about their rows' information. The terms
that are linear in the coefficients reduce to one product, and only the zeros need a mixture.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from benchmarks.nuts import Coefficients, log_beliefs, run
from benchmarks.target import Run, Target


class _Whitened(Coefficients):
    def __init__(self, *matrices: np.ndarray) -> None:
        self.transform = linalg.block_diag(
            *(linalg.inv(linalg.cholesky(x.T @ x)) for x in matrices)
        )
        self.centre = np.zeros(len(self.transform))
        self.values = pm.Flat("white", shape=len(self.centre))


def sample(target: Target, draws: int, seed: int) -> Run:
    x, (z,), y = target.matrix, target.further, target.response
    zero, width = y == 0, x.shape[1]
    with pm.Model() as model:
        beta = _Whitened(x * np.sqrt(y)[:, None], z / 3)
        white_x, white_z = x @ beta.transform[:width, :width], z @ beta.transform[width:, width:]
        main, logit = beta.values[:width], beta.values[width:]
        positive = pt.dot(y @ white_x, main) - pt.exp(pt.dot(white_x[~zero], main)).sum()
        zeros = pt.exp(pt.dot(white_z[zero], logit)) + pt.exp(-pt.exp(pt.dot(white_x[zero], main)))
        total = pt.log(1 + pt.exp(pt.dot(white_z, logit))).sum()
        pm.Potential("likelihood", positive + pt.log(zeros).sum() - total)
        pm.Potential("beliefs", log_beliefs(target, beta, None))
    posterior, seconds = run(model, draws, seed)
    values = posterior["white"].to_numpy() @ beta.transform.T
    return Run({name: values[..., at] for at, name in enumerate(target.names)}, seconds)
