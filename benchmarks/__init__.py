"""Priorwise beside its peers. Run each module with `python -m benchmarks.NAME --help`."""

import os

for _library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):  # before NumPy loads
    os.environ[f"{_library}_NUM_THREADS"] = os.environ.get("BENCHMARK_THREADS", "1")
