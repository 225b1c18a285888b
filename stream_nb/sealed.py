"""The versioned, checksummed frame around each message that the service keeps in Kafka."""

import struct
import zlib
from typing import Any

import msgspec

from stream_nb.errors import StreamNBError

# Fits Kafka's default message size. Only a single huge row makes a larger entry.
ENTRY_BYTES = 900_000

_HEADER = struct.Struct("<4sHI")


class SealedFormat:
    """A magic, a version and a CRC-32, then the body in MessagePack."""

    def __init__(self, what: str, magic: bytes, version: int, body: Any) -> None:
        self._what, self._magic, self._version = what, magic, version
        self._decode = msgspec.msgpack.Decoder(body).decode

    def seal(self, body: object) -> bytes:
        data = msgspec.msgpack.encode(body)
        return _HEADER.pack(self._magic, self._version, zlib.crc32(data)) + data

    def open(self, message: bytes | None) -> Any:
        """Raises ValueError when the message is damaged or foreign."""
        if message is None or len(message) < _HEADER.size or not message.startswith(self._magic):
            raise ValueError(f"it is not a {self._what}")
        _, version, checksum = _HEADER.unpack_from(message)
        data = memoryview(message)[_HEADER.size :]
        if zlib.crc32(data) != checksum:
            raise ValueError("its checksum is wrong")
        if version > self._version:
            raise StreamNBError(
                f"a {self._what} has format version {version}, and this release reads up to"
                f" {self._version}. Upgrade stream-nb."
            )
        return self._decode(data)
