"""A folder of images as the observations of one sensor."""

from pathlib import Path

import numpy as np
from PIL import Image

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec
from envs_api.steps import Array

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
_CHANNELS = (1, 3, 4)


def image_paths(folder: Path) -> list[Path]:
    files = (path for path in folder.glob("[!.]*") if path.suffix.lower() in _SUFFIXES)
    return sorted(files)


def load_images(paths: list[Path], spec: BehaviorSpec, sensor: int | None) -> dict[int, Array]:
    """uint8 [pictures, channels, height, width], under the number of the sensor that they fit."""
    cameras = {
        index: camera.shape
        for index, camera in enumerate(spec.observations)
        if camera.is_image and camera.shape[0] in _CHANNELS and sensor in (None, index)
    }
    pictures = []
    for path in paths:
        try:
            with Image.open(path, formats=["PNG", "JPEG", "BMP"]) as image:
                cameras = _fitting(cameras, path, image)
                ((channels, *_),) = cameras.values()
                pictures.append(_pixels(image, channels))
        except (OSError, Image.DecompressionBombError) as error:
            raise TiltyardError(f"{path} is not a readable image ({error}). Remove it.") from error
    return dict.fromkeys(cameras, np.stack(pictures).transpose(0, 3, 1, 2).copy())


def _pixels(image: Image.Image, channels: int) -> Array:
    if image.mode.startswith("I"):  # 16 bits, which Pillow would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    colours = np.asarray(image.convert("RGBA"))
    if channels == 1:  # Unity's grey is the plain mean
        return np.asarray(colours[..., :3].mean(axis=2, keepdims=True).round(), np.uint8)
    return colours[..., :channels]


def _fitting(
    cameras: dict[int, tuple[int, ...]], path: Path, image: Image.Image
) -> dict[int, tuple[int, ...]]:
    fitting = {i: shape for i, shape in cameras.items() if shape[1:] == (image.height, image.width)}
    if len(fitting) > 1:
        raise TiltyardError(f"{path} fits the sensors {list(fitting)}. Name one as `sensor`.")
    if not fitting:
        sizes = " or ".join(
            f"{width} wide and {height} high" for _, height, width in cameras.values()
        )
        remedy = f"the camera is {sizes}. Resize it" if sizes else "no camera matches"
        raise TiltyardError(f"{path} is {image.width} wide and {image.height} high, but {remedy}.")
    return fitting
