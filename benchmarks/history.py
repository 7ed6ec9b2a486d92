"""What each belief about a history's drift gains and risks: `python -m benchmarks.history`.

A binary trial has equal arms, and a history of controls whose rate was 30%. It succeeds if the new
arm is better with probability 0.975. Every figure is an exact sum over all the trial's outcomes,
with posteriors on a grid of logits, so no sampler takes part.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import special, stats

import priorwise as pw
from priorwise.model.drifts import DEFAULT_DRIFT
from priorwise.numerics.arrays import Floats

RATE, THRESHOLD = 0.3, 0.975
SIZES = ((20, 200), (50, 400), (200, 400))  # of each arm, and of the history
GRID = np.linspace(-7, 7, 1401)
DRIFTS = np.linspace(-2, 2, 81)  # today's control logit, less the history's
CHOICES: dict[str, tuple[pw.Belief | None, float]] = {
    "no history": (None, 0),
    "pooled": (None, 1),
    "pooled, weight 0.25": (None, 0.25),
    "Normal(0, 0.2)": (pw.Normal(0, 0.2), 1),
    "the default": (DEFAULT_DRIFT, 1),
    "LPTN(0, 0.2)": (pw.LPTN(0, 0.2), 1),
    "LPTN(0, 0.1)": (pw.LPTN(0, 0.1), 1),
    "LPTN(0, 0.4)": (pw.LPTN(0, 0.4), 1),
    "LPTN(0, 0.4, rho=0.8)": (pw.LPTN(0, 0.4, rho=0.8), 1),
    "CTN(0, 0.2)": (pw.CTN(0, 0.2), 1),
    "Student(0, 0.15, df=3)": (pw.Student(0, 0.15, df=3), 1),
    "Student(0, 0.1, df=2)": (pw.Student(0, 0.1, df=2), 1),
    "Student(0, 0.1, df=1)": (pw.Student(0, 0.1, df=1), 1),
    "Student(0, 0.07, df=1)": (pw.Student(0, 0.07, df=1), 1),
    "RobustMixture(0, 0.2)": (pw.RobustMixture(0, 0.2), 1),
}


def figures(drift: pw.Belief | None, weight: float, arm: int, earlier: int) -> dict[str, float]:
    counts, rates = np.arange(arm + 1)[:, None], special.expit(GRID)
    lent = stats.binom.pmf(round(RATE * earlier), earlier, rates) ** weight
    lent = lent if drift is None else np.exp(drift.logpdf(GRID - GRID[:, None])) @ lent
    new = stats.binom.pmf(counts, arm, rates) * stats.norm.pdf(GRID, 0, 10)
    control, new = (each / each.sum(axis=1, keepdims=True) for each in (new * lent, new))
    wins = (control.cumsum(axis=1) - control / 2) @ new.T > THRESHOLD

    def chances(logit: Floats | float) -> Floats:
        return stats.binom.pmf(counts, arm, special.expit(logit))

    level = float(special.logit(RATE))
    false = np.sum(chances(level + DRIFTS) * (wins @ chances(level + DRIFTS)), axis=0)
    errors = np.square(control @ rates - RATE) @ chances(level)
    effect = 2.4 * np.sqrt(2 / (arm * RATE * (1 - RATE)))  # for a power near 70% with no history
    return {
        "borrowed": RATE * (1 - RATE) / errors.item() - arm,  # by the control rate's squared error
        "power": (chances(level).T @ wins @ chances(level + effect)).item(),
        **{f"false at {at:g}": np.interp(at, DRIFTS, false) for at in (0, 0.25, 0.5, 1, 2)},
        "worst": false.max(),
    }


def main() -> None:
    for arm, earlier in SIZES:
        rows = {name: figures(*choice, arm, earlier) for name, choice in CHOICES.items()}
        print(f"\n{arm} in each arm, and {earlier} earlier controls")
        print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
