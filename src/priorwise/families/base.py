"""What the engine asks of a likelihood. It never asks for a family's name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from priorwise.numerics.arrays import Floats


class Family(ABC):
    """The law of a response, given its linear predictor eta, a `size` and one scale.

    A row's size is its binomial trials or its variance weight, and is 1 by default. Its log
    density is the sum of two parts: `kernel`, which depends on eta, and `normaliser`.
    """

    name: ClassVar[str]
    scale_name: ClassVar[str | None] = None  # "sigma", or None where the law has no scale
    location_scale: ClassVar[bool] = False  # response = eta + sigma × error / √size
    gaussian: ClassVar[bool] = False  # and the error is normal: rows reduce to a triangle
    log_concave: ClassVar[bool] = True  # in eta; if not, the likelihood may have several modes

    kernel: ClassVar[Callable[..., None]]
    """A static method of plain loops, compiled on first use:

        kernel(count, eta, response, size, log_scale, options, density, slope, scale_slope)

    For each i below count it writes the log density's part that depends on eta[i], and that
    part's derivatives by eta[i] and by log_scale. The arrays arrive as bare pointers.
    """

    def options(self) -> Floats:
        """The numbers, such as tables, that `kernel` receives."""
        return np.zeros(1)

    @abstractmethod
    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        """The log density's part that is free of eta. The arguments broadcast."""

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """The inverse link: the response's centre, per trial."""

    @abstractmethod
    def start(self, response: Floats, size: Floats) -> Floats:
        """A finite eta for each row that fits that row well."""

    @abstractmethod
    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        """New responses. The arguments broadcast."""
