"""`example`: a data set that comes with the package."""

from __future__ import annotations

import pandas as pd

from priorwise.api.boundary import public
from priorwise.examples import EXAMPLES, example_path


@public
def example(name: str = "poverty") -> pd.DataFrame:
    """`"poverty"`, `"election"`, `"investment"`, `"gasoline"`, `"stackloss"` or `"lung_cancer"`.

    Those are real, and `"marketing"` is simulated.
    The frame's `attrs` describe it, and give its source and licence.
    """
    frame = pd.read_csv(example_path(name))
    about = EXAMPLES[name]
    frame.attrs = {"about": about.about, "source": about.source, "licence": "public domain"}
    return frame
