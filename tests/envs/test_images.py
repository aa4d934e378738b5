from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envs_api.specs import ImageLayout
from envs_api.unity import png
from tests.envs.unity_messages import (
    NAME,
    as_received,
    brain,
    conversation,
    entry,
    png_file,
    request,
)
from tiltyard import TiltyardError

IMAGE = np.arange(24).reshape(2, 3, 4)  # channels, height, width
HWC, CHW = IMAGE.transpose(1, 2, 0).ravel().tolist(), IMAGE.ravel().tolist()


def decode(observation, **options):
    sent = as_received(request([entry(0, observation)], [brain()]))
    return conversation(**options).read(sent).steps[NAME].observations[0][0]


def compressed(channels, *colours, mapping=()):
    return {
        "shape": [channels, 2, 4],
        "dimension_properties": [1, 2, 2],
        "compression_type": 1,
        "compressed_data": b"".join(png_file(np.broadcast_to(c, (2, 4, 3))) for c in colours),
        "compressed_channel_mapping": mapping,
    }


@pytest.mark.parametrize(
    ("package", "shape", "properties", "data", "override"),
    [
        ("1.0.0", [3, 4, 2], [], HWC, "auto"),
        ("2.0.1", [3, 4, 2], [2, 2, 1], HWC, "auto"),
        ("3.0.0-exp.1", [2, 3, 4], [1, 2, 2], HWC, "auto"),
        ("4.0.0", [2, 3, 4], [1, 2, 2], HWC, "auto"),
        ("4.0.1", [2, 3, 4], [1, 2, 2], CHW, "auto"),
        ("4.1.0", [2, 3, 4], [1, 1, 1], CHW, "auto"),
        ("4.0.0", [2, 3, 4], [1, 2, 2], CHW, "chw"),
    ],
)
def test_raw_images_of_every_package_come_out_channels_first(
    package, shape, properties, data, override
):
    observation = {"shape": shape, "dimension_properties": properties, "float_data": {"data": data}}
    assert (decode(observation, package=package, image_layout=ImageLayout(override)) == IMAGE).all()


def test_png_keeps_its_bytes_and_its_top_row():
    pixels = np.arange(24).reshape(2, 4, 3)
    image = decode(compressed(3, pixels))
    assert image.dtype == np.uint8
    assert (image == pixels.transpose(2, 0, 1)).all()


@pytest.mark.parametrize(
    ("observation", "expected"),
    [
        (compressed(1, (10, 20, 61)), [91 / 3 / 255]),
        (compressed(4, (1, 2, 3), (4, 99, 99)), [1, 2, 3, 4]),
        (compressed(2, (3, 6, 9), (30, 60, 90), mapping=[0, 0, 0, 1, 1, 1]), [6 / 255, 60 / 255]),
        (  # the older of two four-channel frames is not filled yet, and is one black file
            compressed(
                8, (0, 0, 0), (1, 2, 3), (4, 9, 9), mapping=[0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1]
            ),
            [0, 0, 0, 0, 1, 2, 3, 4],
        ),
    ],
)
def test_planes_become_channels(observation, expected):
    assert decode(observation)[:, 0, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("observation", "cause"),
    [
        (compressed(3, (1, 2, 3)) | {"shape": [3, 4, 2]}, "2 high and 4 wide"),
        (compressed(4, (1, 2, 3)), "1 PNG files where 2"),
        (compressed(2, (1, 2, 3), mapping=[0, 2, -1]), "does not give 2 channels"),
        (compressed(3) | {"compressed_data": b"not a picture"}, "does not start a PNG"),
        (compressed(3) | {"compressed_data": png_file(np.zeros((2, 4, 3)))[:-5]}, "cut short"),
    ],
)
def test_bad_pictures_are_refused(observation, cause):
    with pytest.raises(TiltyardError, match=f"sensor 0.*{cause}"):
        decode(observation)


@given(st.integers(1, 7), st.integers(1, 5), st.integers(1, 5), st.randoms())
def test_planes_survive_encoding(channels, height, width, random):
    planes = np.frombuffer(random.randbytes(channels * height * width), np.uint8).reshape(
        -1, height, width
    )
    files = png.split(png.encode(planes))
    assert (
        np.concatenate([png.decode(f, height, width) for f in files])[:channels] == planes
    ).all()


@given(st.integers(0, 200), st.binary(max_size=6), st.integers(0, 6))
def test_damaged_pictures_never_crash(place, inserted, removed):
    data = bytearray(png_file(np.arange(24).reshape(2, 4, 3)) * 2)
    data[place : place + removed] = inserted
    with suppress(TiltyardError):
        assert decode(compressed(6) | {"compressed_data": bytes(data)}).shape == (6, 2, 4)
