"""Lets kafka-python read past a header key that is not UTF-8.

The client raises once on such a key and then hangs, and seeking past it would lose the good
records of the same batch. No public hook reaches that far, hence the wrapper on a private method
and the upper bound on the client's version.
"""

from typing import Any

from kafka.record.default_records import DefaultRecordBatch

_read_message = DefaultRecordBatch._read_msg


class _LenientBuffer(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBuffer(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def _read_leniently(batch: Any) -> Any:
    try:
        return _read_message(batch)
    except UnicodeDecodeError:
        # The failed read has not moved the batch's position.
        batch._buffer = _LenientBuffer(batch._buffer)
        return _read_message(batch)


def tolerate_bad_header_keys() -> None:
    DefaultRecordBatch._read_msg = _read_leniently
