"""How long a user waits for a whole process. `python -m benchmarks.waiting` uses every core."""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import priorwise
from benchmarks.workloads import WORKLOADS

TARGETS = {"first run": 1 / 3, "later runs": 1 / 5}  # of nutpie's time


def median_seconds(command: list, repeats: int, **environment: str) -> float:
    """The median time of a command."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.check_output(
            command, env=os.environ | environment, cwd=Path(__file__).parents[1]
        )
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _first_and_later(side: str, folder: Path) -> tuple[float, float]:
    cache = folder / f"{side}-cache"
    empty = {
        "NUMBA_CACHE_DIR": str(cache / "numba"),
        "XDG_CACHE_HOME": str(cache),
        "PYTENSOR_FLAGS": f"base_compiledir={cache / 'pytensor'}",
    }
    command = [sys.executable, "-m", "benchmarks.whole_process", side, folder]
    return median_seconds(command, 1, **empty), median_seconds(command, 3, **empty)


def compare(seed: int, peer: bool) -> Iterator[str]:
    """The report's lines on the first run ever and on later runs of the `lptn` workload."""
    compileall.compile_dir(Path(priorwise.__file__).parent, quiet=1)  # as pip does for both sides
    problem = WORKLOADS["lptn"].make(seed)
    beliefs = {key: [prior.loc, prior.scale] for key, prior in problem.options["priors"].items()}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        problem.data.to_csv(folder / "data.csv", index=False)
        (folder / "beliefs.json").write_text(json.dumps(beliefs))
        ours = _first_and_later("priorwise", folder)
        theirs = _first_and_later("nutpie", folder) if peer else (None, None)
    for (when, target), own, other in zip(TARGETS.items(), ours, theirs, strict=True):
        beside = other and f", nutpie {other:.2f} s: {own / other:.2f} of it (target {target:.2f})"
        yield f"{when}: priorwise {own:.2f} s{beside or ''}"


def help_time() -> str:
    """The report's line on `priorwise --help`."""
    own = median_seconds([Path(sys.executable).with_name("priorwise"), "--help"], 7)
    bare = median_seconds([sys.executable, "-c", "import cyclopts"], 7)
    return (
        f"--help: {own:.3f} s, importing the argument parser {bare:.3f} s: "
        f"{own / bare:.1f} times as long (target 3)"
    )


if __name__ == "__main__":
    os.environ["BENCHMARK_THREADS"] = str(os.cpu_count())
    print(*compare(seed=1, peer=True), sep="\n")
