"""What stands for the family in a fit to another tool's estimates."""

from __future__ import annotations

from dataclasses import dataclass

from priorwise.families.location import Gaussian


@dataclass(frozen=True)
class Estimated(Gaussian):
    """Normal errors of a known size. `ratio` names exp(estimate), if they are logarithms."""

    ratio: str | None = None

    name = "from_estimates"
    scale_name = None  # type: ignore[assignment]
    location_scale = False

    @property
    def ratios(self) -> tuple[str | None, ...]:  # type: ignore[override]
        return (self.ratio,)

    @property
    def identity_link(self) -> bool:
        return self.ratio is None

    def default_scale_prior(self) -> float:  # type: ignore[override]
        return 1.0

    def describe(self) -> str:
        return "none: the estimates were given"
