"""Filming one of the episodes that are played."""

from collections import deque
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from envs_api.demos.pictures import as_picture
from envs_api.demos.rendering import as_rgb
from envs_api.demos.video import write_video
from envs_api.environment import Environment
from envs_api.errors import TiltyardError
from envs_api.pool import LocalPool, Pool
from trainers.experiments.evaluation import Episode
from trainers.rollout.playing import AgentKey, Record

MOST_FRAMES, _LONGEST_SIDE = 1000, 480  # so that a film takes under a gigabyte

#: Text is drawn only if its episode is picked, since that takes longer than a game's step.
Frame = Image.Image | str


class Pick(StrEnum):
    FIRST = "first"
    WORST = "worst"
    BEST = "best"


class Film:
    """The game's own picture shows only its first agent, unless all share one game. Otherwise
    each agent's camera is used. Of a long episode, the end is kept.
    """

    def __init__(self, pick: Pick) -> None:
        self._game: Environment | None = None
        self._pick, self._open = pick, dict[Episode, deque[Frame]]()
        self._first_agent: AgentKey | None = None
        self._latest: tuple[int, Frame | None] = -1, None  # by the exchange that it is of
        self.episode: Episode | None = None
        self.has_missed_some = False  # whose agents the game's picture does not show
        self.frames: deque[Frame] = deque()

    def move_to(self, pool: Pool) -> None:
        self._game = pool.environments[0] if isinstance(pool, LocalPool) else None
        self._latest = -1, None

    def watch(self, episode: Episode, record: Record) -> None:
        self._first_agent = self._first_agent or record.agent
        if self._pick is Pick.FIRST and (self.episode or record.agent != self._first_agent):
            return
        # With an ending the game has already begun anew.
        if not record.steps.endings and (frame := self._frame(record)) is not None:
            self._open.setdefault(episode, deque(maxlen=MOST_FRAMES)).append(frame)
        if episode.ending and (frames := self._open.pop(episode, None)):
            sign = 1 if self._pick is Pick.BEST else -1
            if not self.episode or sign * episode.total > sign * self.episode.total:
                self.episode, self.frames = episode, frames

    def _frame(self, record: Record) -> Frame | None:
        camera = next((each[0] for each in record.steps.observations if each.ndim == 4), None)
        is_whole_game = record.seed is not None
        if is_whole_game or camera is None:
            if not (is_whole_game or record.agent == self._first_agent):
                self.has_missed_some = True
                return None
            if self._latest[0] != record.exchange:
                drawn: Any = self._game.picture(in_any_mode=True) if self._game else None
                self._latest = record.exchange, None if drawn is None else as_frame(drawn)
            if self._latest[1] is not None:
                return self._latest[1]
        if camera is None:
            raise TiltyardError(
                "There is nothing to film: the agent has no camera, and the game's render() gives "
                "no picture. Leave out --video."
            )
        return as_frame(as_rgb(camera))


def as_frame(drawn: Any) -> Frame:
    return drawn if isinstance(drawn, str) else _small(drawn)


def write_film(frames: Iterable[Frame], path: Path, rate: float) -> None:
    write_video((np.asarray(_small(frame)) for frame in frames), path, rate)


def _small(drawn: Any) -> Image.Image:
    image = Image.fromarray(as_picture(drawn))
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.BILINEAR)
    return image
