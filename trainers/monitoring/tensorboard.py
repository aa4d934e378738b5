"""TensorBoard event files, written synchronously so that a hard kill loses no summary."""

import io
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from envs_api.steps import Array

_BUCKETS = 30


class EventFile:
    def __init__(self, folder: Path, first_step: int) -> None:
        self._path = folder / f"events.out.tfevents.{int(time.time())}.{os.getpid()}"
        # A start event makes TensorBoard drop what a killed run logged past its last checkpoint.
        self._unwritten = [
            Event(wall_time=time.time(), file_version="brain.Event:2"),
            Event(wall_time=time.time(), step=first_step + 1, session_log={"status": "START"}),
        ]

    def write_text(self, step: int, tag: str, text: str) -> None:
        # TensorBoard renders Markdown. Indenting makes it a code block, in which text stays text.
        block = "".join(f"    {line}\n" for line in text.splitlines())
        value = {
            "tag": f"{tag}/text_summary",
            "metadata": {"plugin_data": {"plugin_name": "text"}},
            "tensor": {"dtype": types_pb2.DT_STRING, "string_val": [block.encode()]},
        }
        self._write(step, [value])

    def write_picture(self, step: int, tag: str, pixels: Array) -> None:
        Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
        height, width, channels = pixels.shape
        size = {"height": height, "width": width, "colorspace": channels}
        self._write(step, [{"tag": tag, "image": size | {"encoded_image_string": png.getvalue()}}])

    def write_numbers(
        self, step: int, scalars: Mapping[str, float], histograms: Mapping[str, Sequence[float]]
    ) -> None:
        values: list[dict[str, Any]] = [{"tag": t, "simple_value": v} for t, v in scalars.items()]
        values += ({"tag": tag, "histo": _histogram(data)} for tag, data in histograms.items())
        self._write(step, values)

    def _write(self, step: int, values: list[dict[str, Any]]) -> None:
        self._unwritten.append(Event(wall_time=time.time(), step=step, summary={"value": values}))
        records = io.BytesIO()
        for event in self._unwritten:
            RecordWriter(records).write(event.SerializeToString())
        with self._path.open("ab", buffering=0) as file:
            intact = file.tell()
            try:
                if file.write(records.getvalue()) != records.tell():
                    raise OSError(f"No space left for {self._path}")
            except OSError:
                file.truncate(intact)  # half a record would hide all later ones
                raise
        self._unwritten = []


def _histogram(data: Sequence[float]) -> dict[str, Any]:
    values = np.asarray(data, np.float64)
    low, high = values.min(), values.max()
    margin = max(abs(low), 1) * 1e-6  # so that buckets have a width even if all values are equal
    counts, edges = np.histogram(values, _BUCKETS, range=(low - margin, high + margin))
    return {
        "min": low,
        "max": high,
        "num": len(values),
        "sum": values.sum(),
        "sum_squares": values @ values,
        "bucket_limit": edges[1:].tolist(),
        "bucket": counts.tolist(),
    }
