"""Many independent rows as a coreset: a few thousand of them, weighted to have their likelihood.

Any sampler can take the coreset, since it is rows. Its weights give it the gradient and Hessian of
all the rows at the mode, so only the sampling error of the third derivatives is left. That is
measured at the posterior's draws, and the draws are kept only if it is negligible.

1. A first sample gives a rough mode.
2. A pass draws a coreset there, and that gives a better mode. This repeats until it stays put.
3. The coreset is sampled, and a pass checks it. If it fails, a larger one is drawn about the draws.
4. If no larger one will do, the draws are weighted by that error, and resampled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from priorwise.data.chunks import Chunks, HeldChunks
from priorwise.data.sampling import WeightedRows, first_sample
from priorwise.errors import PriorwiseError
from priorwise.inference import thresholds
from priorwise.inference.coresets.calibration import calibrate
from priorwise.inference.coresets.check import is_faithful, resampled
from priorwise.inference.coresets.derivatives import Point
from priorwise.inference.coresets.location import Located, has_rival, locate, point_of_draws
from priorwise.inference.coresets.selection import select
from priorwise.inference.plan import coreset_size
from priorwise.inference.posterior import Posterior
from priorwise.model.model import Model
from priorwise.model.streamed import NO_CORESET, read_in

_MOST_PASSES, _MOST_TRIES = 8, 3  # in search of the mode; of sampling and checking
_OVERSTATED = 3.0  # the remainders' error over the real one, at least: calibration removes the rest
_CALIBRATED = 0.03  # of the error that is aimed at, for what calibration may leave
_ROUGHLY = 0.02  # nats, the same while the mode is still sought


class _Sample(NamedTuple):
    """A model on weighted rows, and where its posterior is."""

    model: Model
    sample: WeightedRows
    located: Located

    @classmethod
    def of(cls, model: Model, sample: WeightedRows) -> _Sample:
        small = replace(model, rows=sample.weighted, history=())
        return cls(small, sample, locate(small))


def chunks_of(model: Model) -> Chunks:
    if model.rows is not None:
        return HeldChunks(model.rows)
    assert model.stream is not None
    return model.stream.chunks


def on_coreset(model: Model, posterior: Posterior) -> Model:
    """The model, which must have no groups, with the rows that its posterior was sampled on."""
    if posterior.coreset is None:
        return read_in(model, NO_CORESET)
    return replace(model, rows=posterior.coreset, history=())


def sample_coreset(
    model: Model, sampler: Callable[[Model], Posterior], draws: int, seed: np.random.SeedSequence
) -> Posterior | None:
    """What the sampler gives for a coreset; None if no small one passes for so many draws."""
    chunks, tolerance = chunks_of(model), thresholds.CORESET_BIAS / np.sqrt(draws)
    size, aim = coreset_size(model), _OVERSTATED * tolerance
    most = int(thresholds.CORESET_SHARE * chunks.count)
    held = model.stream.sample if model.stream and model.rows is None else None
    first = held or first_sample(chunks, model.family, len(model.names))
    found = _at_the_mode(model, chunks, first, size, aim, most)
    for attempt in range(1, _MOST_TRIES + 1):
        if found is None or has_rival(found.located, found.sample):
            break
        posterior, rows = sampler(found.model), f"coreset of {len(found.sample.weight):,} rows"
        checked = found.model, chunks, posterior, found.located.modes, tolerance
        if is_faithful(*checked):
            method = f"{posterior.method}, with a checked {rows}"
            return replace(posterior, method=method, coreset=found.model.rows)
        point, larger = point_of_draws(found.model, posterior), 2**attempt
        again = attempt < _MOST_TRIES
        found = (
            _drawn(found, chunks, point, size * larger, aim / larger**2, most) if again else None
        )
        if found is None and model.rows and is_faithful(*checked, thresholds.MOST_RESAMPLED_ERROR):
            mended = resampled(*checked[:3], np.random.default_rng(seed))
            method = f"{posterior.method} on a {rows}, resampled to fit all the rows"
            return mended and replace(mended, method=method)
    return None


def _at_the_mode(
    model: Model, chunks: Chunks, first: WeightedRows, size: int, aim: float, most: int
) -> _Sample | None:
    """A coreset whose mode is where it was drawn. Far from there, no error is aimed at."""
    found = None
    with _trying():
        found = _Sample.of(model, first)
    for passes in range(_MOST_PASSES):
        if found is None:
            break
        point = found.located.point
        found = _drawn(found, chunks, point, size, aim if passes else np.inf, most)
        # The limit grows, since among kinks a mode is found only roughly. The check decides.
        if found and found.located.distance(point) < passes * thresholds.SETTLED_MODE:
            return found
    return None


def _drawn(
    before: _Sample, chunks: Chunks, point: Point, size: int, aim: float, most: int
) -> _Sample | None:
    with np.errstate(all="ignore"):
        selected = select(chunks, point, before.sample, size, aim, most)
    if selected is not None:
        with _trying():
            sample = calibrate(point, *selected, min(_CALIBRATED * aim, _ROUGHLY))
            return _Sample.of(before.model, sample)
    return None


@contextmanager
def _trying() -> Iterator[None]:
    """A sample may have no mode where all the rows do. If they have none either, they say so."""
    with np.errstate(all="ignore"), suppress(PriorwiseError, np.linalg.LinAlgError):
        yield
