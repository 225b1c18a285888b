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
    """A kind of stored message, framed so that damaged, foreign and newer ones are refused.

    The frame is 4 bytes of magic, a 2-byte version and the body's 4-byte CRC-32, both
    little-endian. The body follows in MessagePack.
    """

    def __init__(self, what: str, magic: bytes, version: int, body: Any) -> None:
        """Define the kind. `what` names it in errors, and `body` is the type of its content."""
        self._what = what
        self._magic = magic
        self._version = version
        self._decode = msgspec.msgpack.Decoder(body).decode

    def seal(self, body: object) -> bytes:
        """Encode the body, and put the magic, the version and its checksum before it."""
        data = msgspec.msgpack.encode(body)
        return _HEADER.pack(self._magic, self._version, zlib.crc32(data)) + data

    def open(self, message: bytes | None) -> Any:
        """Check a message's frame and return its decoded body.

        A damaged or foreign message raises ValueError. One from a newer release raises
        StreamNBError, since it is sound and must not be skipped as damage.
        """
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
