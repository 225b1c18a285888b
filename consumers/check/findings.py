"""One line of a check's report."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from stream_nb.errors import StreamNBError

Status = Literal["ok", "warning", "failed", "not checked"]
Result = tuple[Status, str]  # with its message


class Finding(NamedTuple):
    """The result of one check on one subject: a line of the report."""

    check: str
    subject: str | None  # the topic or group, where a check has several
    status: Status
    message: str  # with the remedy, unless all is well


def findings(check: str, subject: str | None, results: Iterable[Result]) -> Iterator[Finding]:
    """Yield a check's results as findings. If it raises an expected error, end with a failure.

    So one failed check does not stop the others.
    """
    try:
        for status, message in results:
            yield Finding(check, subject, status, message)
    except StreamNBError as error:
        yield Finding(check, subject, "failed", str(error))
