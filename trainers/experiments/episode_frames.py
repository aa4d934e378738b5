"""Frames of a game's first episode."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

from envs_api.demos.rendering import as_rgb
from envs_api.errors import TiltyardError
from envs_api.pool import LocalPool, Pool
from envs_api.steps import Array
from trainers.rollout.playing import AgentKey, Record

_MOST_FRAMES = 1000
_COLUMN, _LINE = 8, 16  # pixels for a character


def capture_frames(records: Iterator[Record], pool: Pool, frames: list[Array]) -> Iterator[Record]:
    """Pass the records on, adding to `frames` the first agent's camera or the game's picture."""
    followed: AgentKey | None = None
    for record in records:
        followed = followed or record.agent
        done = record.agent == followed and record.steps.endings
        if record.agent == followed and not done:
            frames.append(_frame(record, pool))
        yield record
        if done or len(frames) >= _MOST_FRAMES:
            break
    yield from records


def _frame(record: Record, pool: Pool) -> Array:
    for sensor in record.steps.observations:
        if sensor.ndim == 4:
            return as_rgb(sensor[0])
    picture = pool.environments[0].picture() if isinstance(pool, LocalPool) else None
    if picture is None:
        raise TiltyardError("The agent has no camera to record. Leave out --video.")
    return _render_text(picture) if isinstance(picture, str) else picture.copy()


def _render_text(text: str) -> Array:
    lines = text.splitlines()
    size = _COLUMN * (max(map(len, lines)) + 2), _LINE * (len(lines) + 1)
    draw = ImageDraw.Draw(image := Image.new("RGB", size, "white"))
    for row, line in enumerate(lines, 1):
        for column, character in enumerate(line):
            draw.text((_COLUMN * (column + 1.5), _LINE * row), character, "black", anchor="mm")
    return np.asarray(image)
