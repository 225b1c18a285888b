"""`stream-nb sample`: made-up data to try the other commands on."""

import csv
import sys
from typing import Annotated

import typer


def sample(
    days: Annotated[int, typer.Option(min=1, max=3650, help="Of 2,000 payments each.")] = 30,
    after: Annotated[int, typer.Option(min=0, max=3650, help="Leave out so many days.")] = 0,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other payments.")] = 1,
) -> None:
    """Print made-up card payments as CSV, to try the other commands on."""
    from ..dev.payments import COLUMNS, payments  # numpy is slow to import

    rows = payments(range(after, after + days), seed)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows(rows)
