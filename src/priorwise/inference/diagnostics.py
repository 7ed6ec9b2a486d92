"""Rank-normalised split R-hat and effective sample size (Vehtari et al. 2021):

    R-hat² = (n - 1)/n + between / within,   ESS = N / (1 + 2 Σ autocorrelations).

Arrays of draws are (chains, draws, parameters). `diagnose` gives these for all parameters at once.
`quick_check` is the cheaper test that every sampled fit takes.

The tests hold `diagnose` to arviz-stats, which is not called here because every summary needs
these figures: importing its version 0.8 adds 0.5 to 0.7 s of CPU time to a process of 0.9 s, and
its calls take three times as long (15 ms against 4 ms, for 5 parameters of 4,000 draws).
"""

from __future__ import annotations

import numpy as np
from scipy import special

from priorwise.numerics.arrays import Floats

_CHUNK = 2_000_000  # numbers at a time
_FEWEST = 8  # draws in a chain, below which nothing can be said


def thinned_quantiles(draws: Floats, levels: list[float]) -> Floats:
    """From about 50 draws of each chain."""
    sample = np.sort(np.vstack(list(draws[:, :: max(1, draws.shape[1] // 50)])), axis=0)
    return sample[(len(sample) * np.array(levels)).astype(int)]


def quick_check(draws: Floats) -> tuple[Floats, Floats]:
    """Split R-hat, and effective draws by batch means, each the worse of a location and a spread.

    Draws are clipped first, since a posterior may have no variance. A stuck chain gets R-hat inf.
    """
    chains, length, count = draws.shape
    if length < _FEWEST:
        return np.full(count, np.inf), np.ones(count)
    size = int(np.sqrt(length))
    batches = length // (2 * size)  # in each half of a chain
    low, middle, high = thinned_quantiles(draws, [0.16, 0.5, 0.84])
    r_hat, effective = np.ones(count), np.full(count, np.inf)
    with np.errstate(all="ignore"):
        z = np.empty((chains, 2 * batches * size, count), np.float32)
        for chain, into in zip(draws, z, strict=True):
            np.multiply(chain[: len(into)] - middle, 2 / (high - low), out=into)
        z = np.clip(z, -3, 3, out=z).reshape(2 * chains * batches, size, count)
        average = np.full(size, 1 / size, np.float32)
        means = (average @ z).astype(float)
        for _ in range(2):
            squares = (average @ np.square(z, out=z)).astype(float)
            halves = means.reshape(2 * chains, batches, count).mean(axis=1)
            variance = squares.mean(axis=0) - means.mean(axis=0) ** 2
            within = variance - halves.var(axis=0)
            ratio = np.sqrt(1 - 1 / (batches * size) + halves.var(axis=0, ddof=1) / within)
            r_hat = np.maximum(r_hat, ratio)
            effective = np.minimum(effective, len(means) * variance / means.var(axis=0, ddof=1))
            means = squares
    return np.nan_to_num(r_hat, nan=np.inf, posinf=np.inf), np.fmax(effective, 1)


def diagnose(draws: Floats) -> dict[str, Floats]:
    """`mcse_mean`, `ess_bulk`, `ess_tail` and `r_hat` for each parameter; NaN for a fixed one."""
    chains, length, count = draws.shape
    table = np.full((4, count), np.nan)
    step = max(1, _CHUNK // (chains * length))
    for start in range(0, count if length >= _FEWEST else 0, step):
        with np.errstate(all="ignore"):
            table[:, start : start + step] = _diagnose(draws[..., start : start + step])
    return dict(zip(("mcse_mean", "ess_bulk", "ess_tail", "r_hat"), table, strict=True))


def _diagnose(draws: Floats) -> Floats:
    half = draws.shape[1] // 2
    values = np.ascontiguousarray(np.moveaxis(draws, 2, 0))
    split = np.concatenate([values[..., :half], values[..., -half:]], axis=1)
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95], axis=(1, 2), keepdims=True)
    ranked = _normal_scores(split)
    r_hat = np.maximum(_r_hat(ranked), _r_hat(_normal_scores(np.abs(split - median))))
    tail = np.minimum(_effective(split <= low), _effective(split <= high))
    error = values.std(axis=(1, 2), ddof=1) / np.sqrt(_effective(split))
    return np.where(
        np.ptp(values, axis=(1, 2)) > 0, [error, _effective(ranked), tail, r_hat], np.nan
    )


def _normal_scores(split: Floats) -> Floats:
    """Normal quantiles of the ranks. Ties, from rejected steps, share their mean rank."""
    count, scores = split[0].size, np.empty_like(split)
    by_double_rank = special.ndtri((np.arange(2 * count - 1) / 2 + 0.625) / (count + 0.25))
    for values, into in zip(split, scores, strict=True):
        _, which, ties = np.unique(values, return_inverse=True, return_counts=True)
        into[:] = by_double_rank[2 * np.cumsum(ties) - ties - 1][which]
    return scores


def _r_hat(split: Floats) -> Floats:
    between, within = split.mean(axis=2).var(axis=1, ddof=1), split.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(1 - 1 / split.shape[2] + between / within)


def _effective(split: np.ndarray) -> Floats:
    """Effective draws for (parameters, chains, draws), by Geyer's initial monotone sequence."""
    from scipy import fft  # which a fit that is never summarised need not wait for

    _, chains, length = split.shape
    means = split.mean(axis=2, keepdims=True)
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(split - means, padded)
    power = np.mean(spectrum.real**2 + spectrum.imag**2, axis=1)
    covariance = fft.irfft(power, padded)[:, :length] / length
    within = covariance[:, :1] * length / (length - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1))
    correlation[:, 0] = 1
    pairs = correlation[:, : (length - 2) // 2 * 2].reshape(len(split), -1, 2).sum(axis=2)
    positive = np.minimum.accumulate(pairs, axis=1).clip(0)
    following = np.take_along_axis(correlation, 2 * np.sum(positive > 0, axis=1)[:, None], axis=1)
    time = 2 * positive.sum(axis=1) - 1 + following[:, 0].clip(0)
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))
