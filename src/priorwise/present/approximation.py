"""What a fit says of a likelihood that is a normal approximation."""

from __future__ import annotations

import math
from typing import Any

from priorwise.model.approximation import Approximation
from priorwise.present.words import count, listing
from priorwise.results.result import Result


def approximation_words(law: Approximation) -> str:
    """As in "a normal approximation to the estimates as given"."""
    tails = f", with t tails on {law.df:g} degrees of freedom"
    tails *= math.isfinite(law.df) and not law.power
    if (clusters := law.clustering) is None:
        return f"a normal approximation to the estimates as given{tails}"
    return (
        "a normal approximation with the cluster-robust covariance of "
        f"{count(clusters.count, 'cluster')} ({clusters.name}){tails}"
    )


def approximation_sentence(result: Result) -> str | None:
    law = result.model.approximation
    return None if law is None else f"The results rest on {approximation_words(law)}."


def cluster_caveats(result: Result) -> list[str]:
    """Sentences on what the clusters could not estimate."""
    law, sentences = result.model.approximation, []
    if law is None or (clusters := law.clustering) is None:
        return []
    if clusters.unestimated:
        leaning = (
            f" The intervals of {listing(clusters.resting, 3)} rest on that, and may be too narrow."
        )
        sentences.append(
            f"The clusters cannot estimate the variance in {clusters.unestimated:,} of the "
            f"{len(result.model.names):,} directions. There the model's width is kept, "
            f"as if rows were independent.{leaning * bool(clusters.resting)}"
        )
    if law.power and len(law.equations):
        weakened = f", with {1 / law.power:,.1f} rows counting as one" * (law.power < 0.95)
        sentences.append(
            "The data limit some coefficients on one side only, which no normal law can say. "
            f"There the model's own likelihood is kept{weakened}."
        )
    return sentences


def approximation_record(result: Result) -> dict[str, Any] | None:
    """The same for JSON."""
    if (law := result.model.approximation) is None:
        return None
    record: dict[str, Any] = {"description": approximation_words(law), "df": law.df}
    if (clusters := law.clustering) is not None:
        record |= {"cluster": clusters.name, "clusters": clusters.count}
        record |= {"unestimated": clusters.unestimated, "resting_on_model": list(clusters.resting)}
    return record
