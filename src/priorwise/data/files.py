"""Files in."""

from __future__ import annotations

import os

import pandas as pd


def read(path: str | os.PathLike[str], sheet: str | int | None = None) -> pd.DataFrame:
    """Read a table from a file."""
    return pd.read_csv(path)
