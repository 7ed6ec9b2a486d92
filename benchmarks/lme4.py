"""lme4's data sets and fits, through `Rscript` (Bates, Mächler, Bolker and Walker 2015)."""

import io
import os
import shutil
import subprocess
from functools import cache

import pandas as pd

_FIT = """
given <- commandArgs(TRUE)
data <- read.csv(file("stdin"), stringsAsFactors = TRUE)
formula <- as.formula(given[1])
for (name in vapply(findbars(formula), all.vars, "")) data[[name]] <- factor(data[[name]])
run <- function()
  if (given[2] == "gaussian") lmer(formula, data) else glmer(formula, data, given[2])
fit <- run()
seconds <- sum(system.time(fit <- run())[1:2])
spreads <- sqrt(unlist(VarCorr(fit)))
estimate <- c(fixef(fit), setNames(spreads, sprintf("sd(%s)", names(spreads))))
error <- c(sqrt(diag(as.matrix(vcov(fit)))), NA * spreads)
write.csv(data.frame(estimate, error, seconds))
"""


def _run(code: str, *arguments: str, text: str = "") -> str:
    """With the code on one line, as Rscript's -e needs."""
    line = "; ".join(["suppressMessages(library(lme4))", *code.replace("\n  ", " ").split("\n")])
    command = ["Rscript", "-e", line, *arguments]
    threads = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        command, input=text, env=threads, capture_output=True, text=True, check=True
    ).stdout


@cache
def missing() -> str:
    """Why lme4 cannot be run, if it cannot."""
    if not shutil.which("Rscript"):
        return "Rscript is not on PATH"
    try:
        _run("1")
    except subprocess.CalledProcessError:
        return "R has no lme4"
    return ""


def data_set(name: str) -> pd.DataFrame:
    return pd.read_csv(io.StringIO(_run(f"write.csv({name}, row.names = FALSE)")))


def fit(formula: str, family: str, data: pd.DataFrame) -> pd.DataFrame:
    """Estimates, their errors (none for a spread), and the CPU seconds of a second call."""
    found = _run(_FIT.strip(), formula, family, text=data.to_csv(index=False))
    return pd.read_csv(io.StringIO(found), index_col=0).rename({"(Intercept)": "Intercept"})
