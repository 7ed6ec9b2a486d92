"""Right-censored Weibull times for nutpie, as an expert would write them.

log H is linear in the coefficients and the shape together, so they are whitened together. The
events' terms reduce to one product, which leaves one exponential for each row.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from benchmarks.nuts import Coefficients, log_beliefs, run
from benchmarks.target import Run, Target


class _Whitened(Coefficients):
    """Around a constant hazard."""

    def __init__(self, columns: np.ndarray, level: float) -> None:
        self.centre = np.zeros(columns.shape[1])
        self.centre[[0, -1]] = level, 1
        self.transform = linalg.inv(linalg.cholesky(columns.T @ columns))
        self.values = pm.Flat("white", shape=len(self.centre))


def sample(target: Target, draws: int, seed: int) -> Run:
    time, event = target.response[:, 0], np.isfinite(target.response[:, 1])
    columns = np.column_stack([target.matrix, np.log(time)])
    with pm.Model() as model:
        beta = _Whitened(columns, np.log(event.sum() / time.sum()))
        linear, shape = beta.times(event @ columns), beta.times(np.eye(columns.shape[1])[-1])
        hazards = pt.exp(beta.times(columns, target.offset))
        pm.Potential("likelihood", linear + event.sum() * pt.log(shape) - hazards.sum())
        pm.Potential("beliefs", log_beliefs(target, beta, None))
        pm.Potential(
            "half_cauchy", -pt.log1p((shape / target.family.arguments["shape"].scale) ** 2)
        )
    posterior, seconds = run(model, draws, seed)
    values = beta.centre + posterior["white"].to_numpy() @ beta.transform.T
    return Run({name: values[..., at] for at, name in enumerate(target.names)}, seconds)
