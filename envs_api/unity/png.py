"""Compressed observations: whole PNG files back to back, three planes in each."""

import io
import struct
import zlib

import numpy as np
from PIL import PngImagePlugin

from envs_api.errors import ProtocolError
from envs_api.steps import Array

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK_HEADER = struct.Struct(">I4s")
_CHUNK_OVERHEAD = 12  # length, type and checksum


def split(data: bytes) -> list[bytes]:
    """The separate files. Chunks are walked, since pixels can contain a signature by chance."""
    pictures, start = [], 0
    while start < len(data):
        if not data.startswith(_SIGNATURE, start):
            raise ProtocolError(f"byte {start} of its data does not start a PNG file")
        end, chunk = start + len(_SIGNATURE), b""
        while chunk != b"IEND":
            if end + _CHUNK_OVERHEAD > len(data):
                raise ProtocolError("its PNG data is cut short")
            length, chunk = _CHUNK_HEADER.unpack_from(data, end)
            end += length + _CHUNK_OVERHEAD
        pictures.append(data[start:end])
        start = end
    return pictures


def decode(picture: bytes, height: int, width: int) -> Array:
    """One file as uint8 [3, height, width]. Its size is checked before anything is inflated."""
    try:
        image = PngImagePlugin.PngImageFile(io.BytesIO(picture))
        if image.size != (width, height):
            raise ProtocolError(
                f"its PNG is {image.height} high and {image.width} wide, but its shape says "
                f"{height} by {width} (a grid sensor must be square, or use no compression)"
            )
        pixels = (image if image.mode == "RGB" else image.convert("RGB")).tobytes()
    except (OSError, SyntaxError, ValueError, struct.error) as error:
        raise ProtocolError(f"its PNG data is damaged ({error})") from error
    return np.frombuffer(pixels, np.uint8).reshape(height, width, 3).transpose(2, 0, 1)


def encode(planes: Array) -> bytes:
    """uint8 [channels, height, width] as RGB files, the last one filled up with black planes."""
    _, height, width = planes.shape
    header = _chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))  # 8-bit RGB
    files = []
    for first in range(0, len(planes), 3):
        # Rows go unfiltered, after a zero that says so. Pillow tries every filter on every row,
        # which made encoding most of a camera scene's time.
        rows = np.zeros((height, 1 + 3 * width), np.uint8)
        for channel, plane in enumerate(planes[first : first + 3]):
            rows[:, 1 + channel :: 3] = plane
        pixels = _chunk(b"IDAT", zlib.compress(rows.tobytes(), 1))
        files += [_SIGNATURE, header, pixels, _chunk(b"IEND", b"")]
    return b"".join(files)


def _chunk(kind: bytes, data: bytes) -> bytes:
    return _CHUNK_HEADER.pack(len(data), kind) + data + zlib.crc32(kind + data).to_bytes(4)
