"""The simulated weeks of `pw.example("marketing")`. `python -m benchmarks.market` rewrites them.

Sales and spend are in thousands of dollars a week. The price is a percentage above the list price.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

PATH = Path(__file__).parents[1] / "src/priorwise/examples/marketing.csv"
WEEKS, SEED = 156, 1
BASELINE, PRICE, HOLIDAY, SIGMA = 900.0, -12.0, 120.0, 25.0


class Channel(NamedTuple):
    top: float  # the weekly effect at full saturation
    half: float
    decay: float

    def steady(self, spend):
        return self.top * spend / (spend + self.half)

    def effect(self, spend):
        """In each week of a series of spends. The parameters may be arrays of draws."""
        stock, stocks = 0.0, []
        for each in spend:
            stocks.append(stock := (1 - self.decay) * each + self.decay * stock)
        return self.steady(np.array(stocks))


CHANNELS = {"tv": Channel(450, 100, 0.6), "search": Channel(160, 15, 0.2)}


def simulate(seed: int = SEED) -> pd.DataFrame:
    random, week = (
        np.random.default_rng(seed),
        pd.date_range("2023-01-02", periods=WEEKS, freq="7D"),
    )
    on_air = np.repeat(random.random(WEEKS // 4) < 0.75, 4)  # television runs in flights
    weeks = pd.DataFrame({
        "week": week.strftime("%Y-%m-%d"),
        "tv": random.gamma(6, 75 / 6, WEEKS).round(1) * on_air,
        "search": random.gamma(5, 42 / 5, WEEKS).round(1) * (random.random(WEEKS) < 0.9),
        "price": random.normal(0, 3, WEEKS).round(1) + 0.0,
        "holiday": (week.month == 12).astype(int),
    })  # fmt: skip
    mean = BASELINE + PRICE * weeks["price"] + HOLIDAY * weeks["holiday"]
    mean += sum(channel.effect(weeks[name]) for name, channel in CHANNELS.items())
    return weeks.assign(sales=random.normal(mean, SIGMA).round(1))


if __name__ == "__main__":
    simulate().to_csv(PATH, index=False, lineterminator="\n")
