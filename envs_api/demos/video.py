"""Frames as an animated GIF or an MP4 video."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from PIL import Image

from envs_api.errors import TiltyardError, import_extra
from envs_api.files import refuse_to_overwrite, replacing
from envs_api.steps import Array

SUFFIXES = ".gif", ".mp4"
_SMALLEST_SIDE = 256


def check_video_path(path: Path) -> None:
    refuse_to_overwrite(path)
    if path.suffix.lower() not in SUFFIXES:
        raise TiltyardError(f"{path} must end in .mp4 or .gif.")
    if path.suffix.lower() == ".mp4":
        import_extra("av", "video")


def write_video(images: Iterable[Array], path: Path, frames_per_second: float) -> None:
    """From uint8 RGB images, enlarged if they are small."""
    check_video_path(path)
    frames = map(_enlarged, images)
    with replacing(path) as file:
        if path.suffix.lower() == ".mp4":
            _write_mp4(frames, file, frames_per_second)
        else:
            timing = {"duration": 1000 / frames_per_second, "loop": 0}
            next(frames).save(file, "GIF", save_all=True, append_images=frames, **timing)


def _enlarged(image: Array) -> Image.Image:
    height, width = image.shape[:2]
    zoom = max(_SMALLEST_SIDE // max(height, width), 1)
    return Image.fromarray(image).resize((width * zoom, height * zoom), Image.Resampling.NEAREST)


def _write_mp4(frames: Iterator[Image.Image], file: BinaryIO, frames_per_second: float) -> None:
    av, first = import_extra("av", "video"), next(frames)
    with av.open(file, "w", format="mp4") as video:
        stream = video.add_stream("h264", Fraction(frames_per_second).limit_denominator(1000))
        stream.width, stream.height = (side + side % 2 for side in first.size)  # for yuv420p
        stream.pix_fmt = "yuv420p"
        for frame in chain([first], frames):
            video.mux(stream.encode(av.VideoFrame.from_image(frame)))
        video.mux(stream.encode())
