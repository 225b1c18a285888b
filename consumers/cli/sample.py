"""`stream-nb sample`: made-up data to try the other commands on."""

import csv
import sys
from typing import Annotated

import typer


def sample(
    tickets: Annotated[
        bool, typer.Option("--tickets", help="Print support tickets in place of payments.")
    ] = False,
    days: Annotated[
        int, typer.Option(min=1, max=3650, help="How many days, of 2,000 payments or 200 tickets.")
    ] = 30,
    after: Annotated[int, typer.Option(min=0, max=3650, help="Start so many days later.")] = 0,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other rows.")] = 1,
) -> None:
    """Print made-up card payments or support tickets as CSV, to try the other commands on."""
    from ..dev import payments  # numpy is slow to import
    from ..dev import tickets as support

    make_rows = support.tickets if tickets else payments.payments
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(support.COLUMNS if tickets else payments.COLUMNS)
    writer.writerows(make_rows(range(after, after + days), seed))
