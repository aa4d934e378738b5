"""Whatever a game's `render()` gives, as an RGB picture."""

import reprlib
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from envs_api.errors import TiltyardError
from envs_api.steps import Array

_COLUMN, _LINE = 8, 16  # pixels for a character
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
    lines = text.splitlines() or [""]
    size = _COLUMN * (max(map(len, lines)) + 2), _LINE * (len(lines) + 1)
    draw = ImageDraw.Draw(image := Image.new("RGB", size, "white"))
    for row, line in enumerate(lines, 1):
        for column, character in enumerate(line):
            draw.text((_COLUMN * (column + 1.5), _LINE * row), character, "black", anchor="mm")
    return np.asarray(image)
