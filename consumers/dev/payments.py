"""Made-up card payments, whose frauds show in each card's and terminal's history."""

from collections.abc import Iterator
from typing import Any

import numpy as np

COLUMNS = ("id", "time", "card", "terminal", "amount", "label")
_FIRST_DAY = np.datetime64("2026-01-01T00:00:00")
_CARDS = 1000
_TERMINALS = 500
_PAYMENTS_A_DAY = 2000
_DAY_SECONDS = 86_400
_SKIMMED_DAYS = 10
_STOLEN_DAYS = 3
_STOLEN_SPENDING = 4  # times a card's usual amount
_SKIMMED_FRAUD_SHARE = 0.8  # of a skimmed terminal's payments


def payments(days: range, seed: int) -> Iterator[tuple[Any, ...]]:
    """Yield these days' made-up payments in time order, as rows of `COLUMNS`.

    Each day, a terminal starts to be skimmed, and two cards are stolen and spend much more. A day's
    payments depend only on its number and the seed.
    """

    def compromised(day: int, lasting: int, among: int, a_day: int) -> Any:
        """Draw the cards or terminals in fraud on `day`: `a_day` new ones for `lasting` days."""
        starts = range(max(day - lasting + 1, 0), day + 1)
        return [np.random.default_rng([seed, each, among]).choice(among, a_day) for each in starts]

    usual_amounts = np.random.default_rng(seed).lognormal(3, 0.9, _CARDS)
    for day in days:
        random = np.random.default_rng([seed, day, 1])
        count = _PAYMENTS_A_DAY
        times = _FIRST_DAY + day * _DAY_SECONDS + np.sort(random.choice(_DAY_SECONDS, count))
        cards = random.choice(_CARDS, count)
        terminals = random.choice(_TERMINALS, count)
        skimmed = np.isin(terminals, compromised(day, _SKIMMED_DAYS, _TERMINALS, 1))
        stolen = np.isin(cards, compromised(day, _STOLEN_DAYS, _CARDS, 2))
        amounts = usual_amounts[cards] * random.lognormal(0, 0.3, count)
        amounts *= np.where(stolen, _STOLEN_SPENDING, 1)
        frauds = stolen | (skimmed & (random.random(count) < _SKIMMED_FRAUD_SHARE))
        for at in range(count):
            yield (
                f"p{day * count + at}",
                f"{times[at]}Z",
                f"c{cards[at]}",
                f"t{terminals[at]}",
                f"{amounts[at]:.2f}",
                "fraud" if frauds[at] else "ok",
            )
