"""Effective draws per second beside the peers, on one core: `python -m benchmarks.speed`."""

import argparse
import os
import time
from collections.abc import Iterator

import numpy as np

from benchmarks import gibbs, simulate, subsets, waiting
from benchmarks.target import Run, target_of
from benchmarks.workloads import WORKLOADS, Problem
from priorwise.inference.diagnostics import diagnose

AGREEMENT = 4.5  # standard errors, for the worst of up to 500 means
OTHERS = ("subsets", "simulate", "waiting", "help")
_ROW = "{:<15}{:>12}{:>13}{:>10}  {:<19}{:>7}{:>7}  {}"


def run_priorwise(problem: Problem, names: list[str], draws: int, seed: int) -> Run:
    """The clock covers the whole call, and reading the draws."""
    start = time.perf_counter()
    fit = problem.fit(draws=draws, chains=4, seed=seed)
    found = {name: np.asarray(fit.draws[name]) for name in names}
    return Run(found, time.perf_counter() - start)


def run_peer(peer: str, problem: Problem, draws: int, seed: int) -> Run:
    method, _, variant = peer.partition(" ")
    if method == "Gibbs":
        return gibbs.sample(getattr(gibbs, variant), target_of(problem), draws, seed)
    from benchmarks import nuts, nuts_correlated

    if (target := target_of(problem)).correlated:
        return nuts_correlated.sample(target, draws, seed, variant)
    return nuts.sample(target, draws, seed, centred=not variant)


def measure(run: Run, names: list[str]) -> tuple[float, np.ndarray, np.ndarray]:
    """The least effective draws per second, the means, and their Monte Carlo errors."""
    draws = np.stack([run.draws[name] for name in names], axis=-1)
    found = diagnose(draws)
    effective = np.minimum(found["ess_bulk"], 2 * found["ess_tail"]).min()
    return effective / run.seconds, draws.mean(axis=(0, 1)), found["mcse_mean"]


def compare(name: str, draws: int, seed: int, with_peers: bool) -> Iterator[str]:
    """A workload's lines of the table: one for each peer, the fastest first."""
    workload = WORKLOADS[name]
    workload.make(seed + 1).fit(draws=100, seed=seed)  # the first call, which is not timed
    problem = workload.make(seed)
    target = target_of(problem)
    names = [*target.names, *([] if np.isscalar(target.sigma) else ["sigma"])]
    names += target.series.names if target.series else ()
    names += target.channels.names if target.channels else ()
    names += target.correlated.names if target.correlated else ()
    speed, mean, error = measure(run_priorwise(workload.make(seed), names, draws, seed), names)
    default = measure(run_priorwise(workload.make(seed), names, 1000, seed), names)[0]
    own = name, f"{speed:,.0f}", f"{default:,.0f}"
    if not with_peers:
        yield _ROW.format(*own, *[""] * 5).rstrip()
        return
    peers = {p: measure(run_peer(p, problem, draws, seed), names) for p in workload.peers}
    for peer, (theirs, their_mean, their_error) in sorted(peers.items(), key=lambda p: -p[1][0]):
        gap = np.abs(mean - their_mean) / np.hypot(error, their_error)
        agreement = "agree" if gap.max() < AGREEMENT else f"DIFFER at {names[gap.argmax()]}"
        ratios = f"{speed / theirs:.1f}×", f"{workload.target:g}×" if own[0] else ""
        yield _ROW.format(*own, f"{theirs:,.0f}", peer, *ratios, f"{agreement} ({gap.max():.1f})")
        own = "", "", ""


def main() -> None:
    everything = [*WORKLOADS, *OTHERS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("workload", nargs="*", help=f"any of {', '.join(everything)}; default all")
    parser.add_argument("--no-peer", action="store_true", help="time priorwise alone")
    parser.add_argument("--draws", type=int, default=5000, help="kept draws in each of 4 chains")
    parser.add_argument("--seed", type=int, default=1, help="of the data and of every sampler")
    given = parser.parse_args()
    chosen, peer = given.workload or everything, not given.no_peer
    if unknown := set(chosen) - set(everything):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(everything)}")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    if sampled := [name for name in chosen if name in WORKLOADS]:
        print("Effective draws per second. A ratio counts only where the means agree.")
        heads = "priorwise", "1,000 draws", "peer", "", "ratio", "target", "means (worst z)"
        print(_ROW.format("workload", *heads))
    for name in sampled:
        print(*compare(name, given.draws, given.seed, peer), sep="\n", flush=True)
    if "subsets" in chosen:
        print(subsets.compare(given.seed, peer), flush=True)
    if "simulate" in chosen:
        print(*simulate.compare(given.seed, peer), sep="\n", flush=True)
    if "waiting" in chosen:
        print(*waiting.compare(given.seed, peer), sep="\n", flush=True)
    if "help" in chosen:
        print(waiting.help_time())


if __name__ == "__main__":
    main()
