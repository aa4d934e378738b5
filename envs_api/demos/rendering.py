"""Rendering a recording: its camera as a video, or its vectors as plots."""

from pathlib import Path

import numpy as np

from envs_api.demos import video
from envs_api.demos.recording import Recording
from envs_api.errors import TiltyardError, import_extra
from envs_api.files import refuse_to_overwrite
from envs_api.steps import Array, as_values

_MOST_LINES = 12  # more values than this are drawn as a heat map


def as_rgb(image: Array) -> Array:
    """A [channels, height, width] observation as uint8 RGB. Of a stack, the newest frame."""
    values = as_values(image)
    planes = values[-3:] if len(values) >= 3 else values[[-1] * 3]
    return np.asarray((255 * planes.clip(0, 1)).round().astype(np.uint8).transpose(1, 2, 0))


def check_path(path: Path) -> None:
    refuse_to_overwrite(path)
    if path.suffix.lower() not in (*video.SUFFIXES, ".png", ".svg", ".pdf"):
        raise TiltyardError(
            f"{path} must end in .gif or .mp4 for frames, or .png, .svg or .pdf for plots."
        )


def show(recording: Recording, path: Path, frames_per_second: float) -> None:
    check_path(path)
    if path.suffix.lower() in video.SUFFIXES:
        _write_frames(recording, path, frames_per_second)
    else:
        _write_plots(recording, path)


def _write_frames(recording: Recording, path: Path, frames_per_second: float) -> None:
    camera = next((values for values in recording.records.observations if values.ndim == 4), None)
    if camera is None:
        raise TiltyardError("The recording has no camera. Name a .png file to get plots.")
    video.write_video(map(as_rgb, camera), path, frames_per_second)


def _write_plots(recording: Recording, path: Path) -> None:
    records, actions = recording.records, recording.actions
    panels = {
        records.spec.sensor_label(index): values.reshape(len(values), -1)
        for index, values in enumerate(records.observations)
        if values.ndim < 4
    }
    panels |= {"continuous actions": actions.continuous, "discrete actions": actions.discrete}
    panels = {title: values for title, values in panels.items() if values.size}
    panels["reward"] = records.reward[:, None]
    figure = import_extra("matplotlib.figure", "plot").Figure(
        (11, 2 * len(panels)), layout="constrained"
    )
    for axes, (title, values) in zip(
        figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0], panels.items(), strict=True
    ):
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
        if values.shape[1] > _MOST_LINES:
            axes.imshow(values.T, aspect="auto", interpolation="nearest")
        else:
            axes.plot(
                values, linewidth=1, drawstyle="steps-mid" if "discrete" in title else "default"
            )
        for end in np.flatnonzero(recording.ends):
            axes.axvline(end, color="grey", linewidth=0.6, linestyle=":")
    figure.supxlabel("record (dotted lines end episodes)", fontsize=10)
    figure.savefig(path)
