"""Fixtures that all tests share."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference():
    """The folder of outside reference answers, which is not part of the project."""
    beside = Path(__file__).parents[2] / "shared" / "reference"
    folder = Path(os.environ.get("PRIORWISE_REFERENCE", beside))
    if not folder.is_dir():
        pytest.skip("set PRIORWISE_REFERENCE to a folder of reference answers")
    return folder
