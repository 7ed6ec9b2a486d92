"""`load`: a saved file in; a `Fit` or an `Average` out."""

from __future__ import annotations

import os
from typing import Any

from priorwise.api.average import Average
from priorwise.api.boundary import public
from priorwise.api.fitted import Fit
from priorwise.results.result import Result
from priorwise.storage.saving import read


@public
def load(path: str | os.PathLike[str]) -> Any:
    """The `Fit` or `Average` that `save` wrote. No code in the file is ever run.

    Raises:
        PriorwiseError: If the file is missing, damaged, or from a newer release.
    """
    record = read(path)
    return Fit(record) if isinstance(record, Result) else Average(record)
