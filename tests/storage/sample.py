"""A small table that uses much of the formula language, and the saved files of format 1.

Once format 1 is released its files must never change. Until then: python -m tests.storage.sample
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import priorwise as pw

FOLDER = Path(__file__).with_name("format_1")


def table(rows=80, seed=0):
    generator = np.random.default_rng(seed)
    x, z, noise = generator.normal(size=(3, rows))
    time, soil = generator.uniform(0, 6, rows), generator.choice(["clay", "loam", "sand"], rows)
    farm = np.arange(rows) % 6
    y = 1 + 0.5 * x + np.sin(time) + 0.4 * (soil == "sand") + 0.2 * farm + 0.5 * noise
    columns = {"x": x, "z": z, "time": time, "soil": soil, "farm": [f"f{at}" for at in farm]}
    counts = generator.poisson(np.exp(0.5 + 0.4 * x))
    return pd.DataFrame(columns | {"y": y, "n": counts, "ok": np.where(y > 1.5, "yes", "no")})


def _regenerate():
    data, short = table(), {"draws": 100, "chains": 2, "seed": 1}
    beliefs = {"x": pw.LPTN(0.5, 0.1, label="pilot"), "z": pw.LPTN(3, 0.1)}
    binary = {"family": pw.families.Binomial(link="probit"), "event": "yes"}
    made = {
        "sampled": pw.fit("y ~ x + z + s(time, k=6) + (1 | farm)", data, priors=beliefs, **short),
        "exact": pw.fit("y ~ x + soil + bs(time, df=4)", data, priors=pw.HyperG(), **short),
        "binary": pw.fit("ok ~ x + z", data, priors=beliefs, **binary, **short),
        "average": pw.average("y ~ x + z + soil + poly(time, 2)", data, seed=1),
    }
    FOLDER.mkdir(exist_ok=True)
    new, expected = data.head(4).drop(columns=["y", "n", "ok"]), {}
    for name, result in made.items():
        result.save(FOLDER / f"{name}.pw", **({"rows": True} if name == "binary" else {}))
        expected[name] = {
            "means": result.predict(new)["mean"].tolist(),
            "verdicts": [each["verdict"] for each in result.to_dict().get("conflicts", ())],
        }
    content = {"data": new.to_dict("list"), "expected": expected}
    (FOLDER / "expected.json").write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    _regenerate()
