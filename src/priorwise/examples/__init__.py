"""Data sets that come with the package. All are real but `marketing`, which is simulated.

All are in the public domain: the lung cancer trial as a work of the US government, the gasoline
series as US national statistics, and the other real ones by the word of statsmodels.datasets, from
which they were taken. Some columns were left out, renamed or divided, and some codes got labels.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from priorwise.errors import PriorwiseError


@dataclass(frozen=True)
class Example:
    about: str
    source: str
    command: str  # its beliefs are illustrative: they come from no study


EXAMPLES = {
    "poverty": Example(
        "The 50 US states and DC in 2009: the percent of people in poverty, of high-school "
        "graduates, and of people in urban areas (2010).",
        "US Census Bureau, Statistical Abstract (statecrime in statsmodels)",
        '"poverty ~ graduates + urban" --prior "graduates=LPTN(-0.7, 0.1)" '
        '--prior "urban=LPTN(0.1, 0.02)"',
    ),
    "election": Example(
        "944 US voters in 1996: expected vote, leaning from 1 (liberal) to 7 (conservative), age, "
        "education from 1 to 7, and days a week with TV news.",
        "American National Election Studies (anes96 in statsmodels)",
        '"vote ~ leaning + age" --family binomial --event Dole',
    ),
    "investment": Example(
        "11 US firms from 1935 to 1954: investment, market value and capital, in 1947 dollars.",
        "Grunfeld's thesis, as recreated by Kleiber and Zeileis (grunfeld in statsmodels)",
        '"log(invest) ~ log(value) + log(capital) + (1 | firm)"',
    ),
    "gasoline": Example(
        "The US from 1960 to 1995: gasoline used and disposable income per person, and the price "
        "of gasoline relative to consumer nondurables.",
        "US national statistics, as tabulated by Greene, Econometric Analysis, 2003, table F2.2 "
        "(USGasG in R's AER package)",
        '"log(use) ~ log(price) + log(income) + ar(year)"',
    ),
    "stackloss": Example(
        "21 runs of a plant that oxidises ammonia, a few of them outliers: ammonia lost per "
        "thousand, air flow, water temperature and acid concentration.",
        "Brownlee, Statistical Theory and Methodology in Science and Engineering, 1965 "
        "(stackloss in statsmodels)",
        '"loss ~ air_flow + water_temperature + acid" --family lptn',
    ),
    "lung_cancer": Example(
        "137 men with inoperable lung cancer in a randomised trial: days of follow-up, whether "
        "they died, standard or test chemotherapy, cell type, Karnofsky score and age.",
        "US Veterans' Administration Lung Cancer Study, as printed by Kalbfleisch and Prentice, "
        "The Statistical Analysis of Failure Time Data, 1980 (veteran in R's survival package)",
        '"Surv(days, died) ~ treatment + age + strata(cell_type)" --family cox',
    ),
    "marketing": Example(
        "Simulated, and from no real firm: 156 weeks of sales and of spend on television and "
        "search, in thousands of dollars, the price in percent above list, and a December holiday.",
        "simulated by benchmarks/market.py in priorwise's repository",
        '"sales ~ saturate(adstock(tv, week)) + saturate(adstock(search, week)) + price + holiday"'
        ' --prior "at(tv=90) - at(tv=60)=LPTN(44, 4)"',
    ),
}


def example_path(name: str) -> Path:
    """Where a data set's CSV file is."""
    if not isinstance(name, str) or name not in EXAMPLES:
        raise PriorwiseError(f"There is no example {name!r}. Choose from {', '.join(EXAMPLES)}.")
    return Path(__file__).with_name(f"{name}.csv")
