"""Whatever a game's `render()` gives, as an RGB picture."""

import reprlib
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from envs_api.errors import TiltyardError
from envs_api.steps import Array

_COLUMN, _LINE = 10, 16  # pixels for a character
_CHANNELS = 1, 3, 4


def as_picture(drawn: Any) -> Array:
    """A copy, as uint8 [height, width, 3]. Floats up to 1 are taken for shares of 255."""
    if isinstance(drawn, str):
        return _of_text(drawn)
    values = np.asarray(drawn.convert("RGB") if isinstance(drawn, Image.Image) else drawn)
    values = values[-1] if values.ndim == 4 and len(values) else values  # of a list, the newest
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim == 3 and values.shape[2] not in _CHANNELS:
        values = values.transpose(1, 2, 0)
    is_picture = values.ndim == 3 and values.shape[2] in _CHANNELS and values.size
    if not (is_picture and values.dtype.kind in "biuf"):
        raise TiltyardError(
            f"The game's render() gave {reprlib.repr(drawn)}, which is no picture. Have it return "
            "text, or an array of height, width and 3 colours."
        )
    if values.dtype.kind in "bf":
        values = np.nan_to_num(values.astype(np.float32))
        values = (values * (255 if values[..., :3].max() <= 1 else 1)).round()
    colours = values[..., :3].clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(colours, (*values.shape[:2], 3)))


def _of_text(text: str) -> Array:
    lines = ["", *text.splitlines(), ""]
    width = max(map(len, lines)) + 2
    return np.vstack([np.hstack([*map(_glyph, f" {line}".ljust(width))]) for line in lines])


@cache  # drawing each character anew would take far longer than the game's step
def _glyph(character: str) -> Array:
    image = Image.new("RGB", (_COLUMN, _LINE), "white")
    ImageDraw.Draw(image).text((_COLUMN / 2, _LINE / 2), character, "black", anchor="mm")
    return np.asarray(image)
