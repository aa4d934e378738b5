"""The framing of a .demo file: a header, then length-prefixed messages, then a trailer."""

from typing import BinaryIO

API_VERSION = 1
BODY_OFFSET = 33  # the length-prefixed metadata is padded with zeros up to here
TRAILER_START = b"\x08\x01"  # the metadata again, without a prefix; this is its api_version

#: In a field that Unity leaves unused. It says that we wrote the file, and in which version of our
#: conventions: floats in C,H,W order, and agent ids that repeat under the same seed.
SIGNATURE = "tiltyard/1"


def delimited(message: bytes) -> bytes:
    prefix, length = bytearray(), len(message)
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length]) + message


def read_length(file: BinaryIO) -> int | None:
    """A varint, or None if the file ends first or it is longer than any real one."""
    length = 0
    for shift in range(0, 35, 7):
        if not (byte := file.read(1)):
            break
        length |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return length
    return None
