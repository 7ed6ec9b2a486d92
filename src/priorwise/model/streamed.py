"""A model whose rows are streamed, with some or all of them in their place."""

from __future__ import annotations

from dataclasses import replace

from priorwise.model.model import Model

NO_CORESET = "No small coreset of the streamed rows has their posterior, so all are needed."


def on_sample(model: Model) -> Model:
    """With the stream's weighted sample as its rows. That sets the same limits as they all do."""
    if model.rows is not None or model.stream is None:
        return model
    return replace(model, rows=model.stream.sample.weighted, stream=None)


def read_in(model: Model, reason: str) -> Model:
    """With all its rows, if they fit in memory. `reason` is a sentence for the refusal."""
    if model.rows is not None or model.stream is None:
        return model
    return replace(model, rows=model.stream.read(reason), stream=None)
