"""Whole processes on everyday models, beside Bambi: `python -m benchmarks.everyday`.

Each side imports, reads a CSV file, fits 4 chains of 1,000 draws under its default priors and
prints a summary. Both have warm caches and one core.
"""

import os
import sys
import tempfile
from pathlib import Path

import priorwise as pw
from benchmarks.waiting import median_seconds

# The example, the formula, and the family's name here and in Bambi.
MODELS = {
    "linear": ("poverty", "poverty ~ graduates + urban", "gaussian", "gaussian"),
    "logistic": ("election", "vote ~ leaning + age", "binomial", "bernoulli"),
    "groups": ("investment", "log(invest) ~ log(value) + (1 | firm)", "gaussian", "gaussian"),
}

_OURS = """
import sys, priorwise as pw
print(pw.fit(sys.argv[2], sys.argv[1], family=sys.argv[3], seed=1).summary())
"""
_BAMBI = """
import logging, sys, arviz, bambi, pandas
from numpy import log
logging.disable()
model = bambi.Model(sys.argv[2], pandas.read_csv(sys.argv[1]), family=sys.argv[3])
settings = dict(draws=1000, chains=4, cores=1, random_seed=1, progressbar=False)
print(arviz.summary(model.fit(inference_method="nutpie", **settings)))
"""


def main() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        for name, (example, formula, *families) in MODELS.items():
            path, data = Path(folder, f"{example}.csv"), pw.example(example)
            if "vote" in data:
                data["vote"] = (data["vote"] == "Dole").astype(int)
            data.to_csv(path, index=False)
            ours, theirs = (
                median_seconds([sys.executable, "-c", script, path, formula, family], 3)
                for script, family in zip((_OURS, _BAMBI), families, strict=True)
            )
            print(f"{name}: priorwise {ours:.2f} s, Bambi {theirs:.2f} s: {theirs / ours:.1f}×")


if __name__ == "__main__":
    main()
