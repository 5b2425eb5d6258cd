"""Encodes and decodes the messages FlightData, Ticket and PutResult of Arrow's Flight.proto.

All their fields are bytes. Decoding returns views, so that a batch is not copied.
"""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from streambayes.errors import DataError

SERVICE = "arrow.flight.protocol.FlightService"
DESCRIPTOR, HEADER, APP_METADATA, BODY = 1, 2, 3, 1000
"""The fields of FlightData."""
ONLY = 1
"""The field of a Ticket, and that of a PutResult."""

_MAX_FIELDS = 64
_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_DAMAGED = "it is damaged: a Flight message is not valid Protocol Buffers."


def encode(fields: Mapping[int, bytes | pa.Buffer]) -> bytes:
    """Encode a Protocol Buffers message from its fields, by number.

    >>> {number: bytes(data) for number, data in decode(encode({BODY: b"rows"})).items()}
    {1000: b'rows'}
    """
    parts = []
    for number, data in fields.items():
        parts += [_encode_varint(number << 3 | _BYTES), _encode_varint(len(data)), data]
    return b"".join(parts)


def decode(message: bytes) -> dict[int, memoryview]:
    """Return a message's fields of bytes, by number. Raises DataError if it is damaged."""
    fields, offset = {}, 0
    for _ in range(_MAX_FIELDS):
        if offset >= len(message):
            break
        tag, offset = _decode_varint(message, offset)
        if tag & 7 == _VARINT:
            _, offset = _decode_varint(message, offset)
        elif tag & 7 == _BYTES:
            size, offset = _decode_varint(message, offset)
            fields[tag >> 3], offset = memoryview(message)[offset : offset + size], offset + size
        elif tag & 7 in _FIXED_SIZES:
            offset += _FIXED_SIZES[tag & 7]
        else:
            raise DataError(_DAMAGED)
    if offset != len(message):
        raise DataError(_DAMAGED)
    return fields


def encode_stream(stream: pa.Buffer) -> Iterator[bytes]:
    """Encode each message of an IPC stream as FlightData. The first is the schema."""
    for message in pa.ipc.MessageReader.open_stream(stream):
        yield encode({HEADER: message.metadata, BODY: message.body or b""})


def _encode_varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def _decode_varint(message: bytes, offset: int) -> tuple[int, int]:
    number = 0
    for count, digit in enumerate(message[offset : offset + 10]):
        number |= (digit & 127) << 7 * count
        if digit < 128:
            return number, offset + count + 1
    raise DataError(_DAMAGED)
