"""Made-up card payments, whose frauds show in each card's and terminal's history."""

from collections.abc import Iterator
from typing import Any

import numpy as np

COLUMNS = ("id", "time", "card", "terminal", "amount", "label")
_FIRST_DAY = np.datetime64("2026-01-01T00:00:00")
_CARDS, _TERMINALS, _PAYMENTS_A_DAY, _DAY = 1000, 500, 2000, 86_400
_SKIMMED_DAYS, _STOLEN_DAYS = 10, 3


def payments(days: range, seed: int) -> Iterator[tuple[Any, ...]]:
    """Each day, a terminal starts to be skimmed, and two cards are stolen and spend much more.

    A day's payments depend only on its number and the seed.
    """

    def struck(day: int, lasting: int, among: int, a_day: int) -> Any:
        starts = range(max(day - lasting + 1, 0), day + 1)
        return [np.random.default_rng([seed, each, among]).choice(among, a_day) for each in starts]

    usual_amounts = np.random.default_rng(seed).lognormal(3, 0.9, _CARDS)
    for day in days:
        random, count = np.random.default_rng([seed, day, 1]), _PAYMENTS_A_DAY
        times = _FIRST_DAY + day * _DAY + np.sort(random.choice(_DAY, count))
        cards, terminals = random.choice(_CARDS, count), random.choice(_TERMINALS, count)
        skimmed = np.isin(terminals, struck(day, _SKIMMED_DAYS, _TERMINALS, 1))
        stolen = np.isin(cards, struck(day, _STOLEN_DAYS, _CARDS, 2))
        amounts = usual_amounts[cards] * random.lognormal(0, 0.3, count) * np.where(stolen, 4, 1)
        frauds = stolen | (skimmed & (random.random(count) < 0.8))
        for at in range(count):
            yield (
                f"p{day * count + at}",
                f"{times[at]}Z",
                f"c{cards[at]}",
                f"t{terminals[at]}",
                f"{amounts[at]:.2f}",
                "fraud" if frauds[at] else "ok",
            )
