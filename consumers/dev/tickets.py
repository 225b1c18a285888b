"""Made-up support tickets, each labelled with the group that closed it."""

import random
from collections.abc import Iterator
from typing import Any

COLUMNS = ("id", "channel", "text", "group")
_TICKETS_A_DAY = 200
_SUBJECTS = {
    "billing": "invoice, refund, card payment, receipt, monthly charge, discount code",
    "shipping": "parcel, delivery, tracking number, courier, return label, pickup",
    "accounts": "password, login, email address, profile, username, security code",
    "technical": "app, sync, export, update, dashboard, printer driver",
}
_PROBLEMS = {
    "billing": "was charged twice, shows the wrong amount, was declined, lacks the tax",
    "shipping": "never arrived, went to the wrong house, is three days late, came damaged",
    "accounts": "is locked, was changed by someone else, cannot be reset, is not accepted",
    "technical": "crashes at once, is very slow, shows an error, freezes on my phone",
}
_VAGUE_SUBJECTS = "order, subscription, last request, purchase"
_VAGUE_PROBLEMS = "does not work, is wrong, is missing, needs a look, has a problem"
_OPENINGS = "Hello., Hi there., Good morning., Urgent!, Sorry to bother you., Me again."
_CLOSINGS = "Thanks., Please help., Can you check?, Call me back., What should I do?"
_VAGUE_SHARE = 0.35  # of the subjects, and of the problems
_MISLEADING_SHARE = 0.05  # likewise: these are in another group's words


def tickets(days: range, seed: int) -> Iterator[tuple[Any, ...]]:
    """Yield these days' made-up tickets, as rows of `COLUMNS`.

    Some are too vague to route. A day's tickets depend only on its number and the seed.
    """
    for day in days:
        draw = random.Random(f"{seed} {day}")
        for at in range(_TICKETS_A_DAY):
            [group] = draw.choices(list(_SUBJECTS), weights=(4, 3, 2, 2))
            subject = _phrase(draw, group, _SUBJECTS, _VAGUE_SUBJECTS)
            problem = _phrase(draw, group, _PROBLEMS, _VAGUE_PROBLEMS)
            text = f"{_one_of(draw, _OPENINGS)} My {subject} {problem}. {_one_of(draw, _CLOSINGS)}"
            yield f"t{day * _TICKETS_A_DAY + at}", _one_of(draw, "email, chat, form"), text, group


def _phrase(draw: random.Random, group: str, phrases: dict[str, str], vague: str) -> str:
    """Draw one of the group's phrases, or now and then a vague one or any group's."""
    chance = draw.random()
    if chance < _VAGUE_SHARE:
        return _one_of(draw, vague)
    if chance < _VAGUE_SHARE + _MISLEADING_SHARE:
        return _one_of(draw, phrases[draw.choice(list(phrases))])
    return _one_of(draw, phrases[group])


def _one_of(draw: random.Random, listed: str) -> str:
    return draw.choice(listed.split(", "))
