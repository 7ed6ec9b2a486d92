"""What the waiting times run: `python -m benchmarks.whole_process SIDE FOLDER`.

Each side imports, reads the data and its LPTN beliefs, fits at its defaults and prints a table.
"""

import json
import sys
from pathlib import Path


def with_priorwise(data: Path, beliefs: dict[str, list[float]]) -> None:
    import priorwise as pw

    priors = {name: pw.LPTN(*belief) for name, belief in beliefs.items()}
    print(pw.fit("y ~ " + " + ".join(beliefs), data, priors=priors, seed=1).conflicts())


def with_nutpie(data: Path, beliefs: dict[str, list[float]]) -> None:
    import numpy as np
    import pandas as pd

    from benchmarks.nuts import sample
    from benchmarks.target import Law, Target

    frame, names = pd.read_csv(data).assign(Intercept=1.0), ("Intercept", *beliefs)
    laws = [Law("LPTN", {"loc": loc, "scale": s, "rho": 0.95}) for loc, s in beliefs.values()]
    rows = frame[list(names)].to_numpy(), frame.y.to_numpy(), np.zeros(len(frame))
    sites = tuple(zip(np.eye(len(names))[1:], laws, strict=True))
    run = sample(Target(names, *rows, Law("Gaussian", {}), Law("Jeffreys", {}), sites), 1000, 1)
    print(pd.DataFrame({name: draws.ravel() for name, draws in run.draws.items()}).describe())


if __name__ == "__main__":
    side, folder = sys.argv[1], Path(sys.argv[2])
    fit = {"priorwise": with_priorwise, "nutpie": with_nutpie}[side]
    fit(folder / "data.csv", json.loads((folder / "beliefs.json").read_text()))
