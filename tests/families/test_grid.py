"""Every family of `grid_rows` with every feature of `grid_cells`.

The default run walks a diagonal, and `pytest -m slow tests/families/test_grid.py` all the rest.
"""

import pytest

import priorwise as pw
from tests.families.grid_cells import CELLS
from tests.families.grid_rows import FAMILIES

pytestmark = pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")


def grid():
    names = list(CELLS)
    for number, row in enumerate(FAMILIES):
        for name in names:
            quick = name == names[number % len(names)] != "report"  # which draws figures
            yield pytest.param(
                row, name, id=f"{row}-{name}", marks=() if quick else pytest.mark.slow
            )


@pytest.mark.parametrize(("row", "name"), list(grid()))
def test_a_family_has_the_feature_or_refuses_it_in_words(row, name, tmp_path):
    if name in row.refused:
        with pytest.raises(pw.PriorwiseError, match=row.refused[name]):
            CELLS[name](row, tmp_path)
    else:
        getattr(type(row), name, CELLS[name])(row, tmp_path)
