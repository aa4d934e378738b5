"""TensorBoard event files, flushed at each summary so that a hard kill loses none."""

import logging
import textwrap
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from torch.utils.tensorboard import summary

from envs_api.steps import Array

log = logging.getLogger(__name__)


class EventFile:
    def __init__(self, folder: Path, first_step: int) -> None:
        self._folder = folder
        self._writer: EventFileWriter | None = None
        self._attached: list[Any] = []
        # A start event makes TensorBoard drop what a killed run logged past its last checkpoint.
        self._unwritten = [Event(step=first_step + 1, session_log={"status": "START"})]

    def write_text(self, step: int, tag: str, text: str) -> None:
        # TensorBoard renders Markdown. Indenting makes it a code block, in which text stays text.
        self._write(step, [summary.text(tag, textwrap.indent(text, "    "))])

    def attach(
        self, histograms: Mapping[str, Sequence[float]], pictures: Mapping[str, Array]
    ) -> None:
        """To the next statistics."""
        self._attached = [
            *(summary.histogram(tag, np.array(data), 30) for tag, data in histograms.items()),
            *(summary.image(tag, image, dataformats="HWC") for tag, image in pictures.items()),
        ]

    def write(self, step: int, statistics: Mapping[str, float]) -> None:
        attached, self._attached = self._attached, []
        self._write(step, [summary.scalar(*pair) for pair in statistics.items()] + attached)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _write(self, step: int, parts: list[Any]) -> None:
        values = [value for part in parts for value in part.value]
        self._unwritten.append(Event(wall_time=time.time(), step=step, summary={"value": values}))
        try:
            self._writer = self._writer or EventFileWriter(str(self._folder))
            while self._unwritten:
                self._writer.add_event(self._unwritten[0])
                self._writer.flush()
                del self._unwritten[0]
        except OSError as error:
            self._writer = None  # half a record would hide all later ones, so they get a new file
            log.warning("Could not write statistics, and will try again: %s", error)
