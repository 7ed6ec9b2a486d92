"""What default priors, checks and the printout need to know of each of a family's predictors."""

from __future__ import annotations

from typing import NamedTuple

from priorwise.numerics.arrays import Floats


class Role(NamedTuple):
    """A predictor's default prior, if it is a further one, and the words for its refusals."""

    link: str = "link"
    level_sd: float | None = 10.0  # of its value at the columns' means, around zero; None is flat
    deviation: float = 3.0  # the prior sd of each row's value about that level
    informing: str = ""  # which rows inform it, if not all: "whose response is not zero"
    separated: str = "all have the same outcome"  # said of rows whose likelihood rises for ever
    plateau: str = ""  # why the likelihood levels off, if it does so whatever the data


class Sides(NamedTuple):
    """For each row, the way that a predictor can go for ever: ±1, 0 for neither, NaN for both."""

    rising: Floats  # with the row's likelihood never falling, which is separation
    open: Floats  # with the row's likelihood staying above zero, so that a flat prior fails
