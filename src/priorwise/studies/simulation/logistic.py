"""Many studies' logistic likelihoods, where each patient has a row and covariates of their own.

The loops run along the points, and rows share a logarithm, which makes it several times as quick
as a family's kernel. Slopes are few, and still come from that.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorwise.families.binomial import Binomial
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import kernel
from priorwise.numerics.elementary import exp
from priorwise.numerics.rows import plain
from priorwise.studies.simulation.likelihood import Likelihoods
from priorwise.studies.simulation.partial import BLOCK, FACTORS, take_logs

FEWEST_PATTERNS = 16  # with fewer distinct rows, the rows cost too little to repay compiling


@dataclass(frozen=True, eq=False)
class LogisticLikelihoods(Likelihoods):
    def evaluate(self, beta: Floats, log_scale: Floats, slopes: bool = False) -> Floats:
        if slopes:
            return super().evaluate(beta, log_scale, slopes)
        out = np.zeros((len(beta), 1, beta.shape[2]))
        rows = self.patterns, self.pattern, self.response, self.frequency
        _log_chances(*rows, plain(beta), np.empty((2, BLOCK)), out)
        return out


def quickest(found: Likelihoods) -> Likelihoods:
    """The same likelihoods, as logistic ones if they are, and if that is worthwhile."""
    logit = type(found.family) is Binomial and found.family.link_name == "logit"
    if logit and len(found.patterns) >= FEWEST_PATTERNS and (found.patterns[:, -1] == 1).all():
        return LogisticLikelihoods(**vars(found))
    return found


@kernel
def _log_chances(
    patterns: Floats, pattern: Integers, response: Floats, frequency: Floats, beta: Floats,
    scratch: Floats, out: Floats,
) -> None:  # fmt: skip
    """Each row's is -log(1 + exp(against)), where `against` is eta, negated for a success."""
    columns, against, product = beta.shape[1], scratch[0], scratch[1]
    for study in range(len(beta)):
        for first in range(0, beta.shape[2], BLOCK):
            count, total = min(BLOCK, beta.shape[2] - first), out[study, 0, first:]
            power, factors = 0.0, 0
            for point in range(count):
                product[point] = 1.0
            for row in range(pattern.shape[1]):
                weight, own = frequency[study, row], patterns[pattern[study, row]]
                if weight == 0:
                    break
                if weight != power or factors == FACTORS:
                    take_logs(count, power, product, total)
                    power, factors = weight, 0
                sign = 1.0 - 2.0 * response[study, row]
                for j in range(columns):
                    line, value, offset = beta[study, j, first:], sign * own[j], sign * own[columns]
                    for point in range(count):
                        against[point] = (against[point] if j else offset) + value * line[point]
                for point in range(count):
                    product[point] *= 1.0 + exp(against[point])
                factors += 1
            take_logs(count, power, product, total)
