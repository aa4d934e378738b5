"""A recording is read rightly, or refused."""

from pathlib import Path

import numpy as np
import pytest

from envs_api.demos import writer
from envs_api.demos.reader import DemoFile
from envs_api.specs import ImageLayout
from envs_api.unity import codec
from tiltyard import ActionSpec, BehaviorSpec, ObservationSpec, TiltyardError
from tiltyard.demos import DemoWriter, read_demo, write_demo
from trainers.experience.demonstrations import load_demonstrations


def write_as_unity(image, layout, monkeypatch):
    encoder = codec.StepsEncoder
    monkeypatch.setattr(writer, "SIGNATURE", "")
    monkeypatch.setattr(codec, "StepsEncoder", lambda spec, _: encoder(spec, layout))
    spec = BehaviorSpec((ObservationSpec(image.shape),), ActionSpec(1))
    with DemoWriter("a.demo", "A", spec) as demo:
        demo.step([image], continuous=[0.5])
        demo.end_episode([image])


@pytest.mark.parametrize("layout", [ImageLayout.MIXED, ImageLayout.CHW])
@pytest.mark.parametrize("colour", [(1, 1, 1), (1, 0.2, 0)])
def test_uncompressed_images_of_any_package_are_read_in_their_order(layout, colour, monkeypatch):
    image = np.zeros((3, 20, 24), np.float32)
    image[:, 4:11, 6:15] = np.reshape(colour, (3, 1, 1))
    write_as_unity(image, layout, monkeypatch)
    np.testing.assert_array_equal(read_demo("a.demo").records.observations[0][0], image)


def test_an_image_whose_order_cannot_be_told_is_refused_until_that_is_stated(monkeypatch):
    noise = np.random.default_rng(0).random((3, 20, 20), np.float32)
    write_as_unity(noise, ImageLayout.CHW, monkeypatch)
    with pytest.raises(TiltyardError, match="chw if a later"):
        read_demo("a.demo")
    np.testing.assert_array_equal(
        read_demo("a.demo", image_layout="chw").records.observations[0][0], noise
    )


@pytest.mark.parametrize("outside", [1, 50])
def test_actions_well_outside_the_range_are_refused_unless_they_are_strays(outside):
    with DemoWriter("a.demo", "A", BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1))) as demo:
        for step in range(200):
            demo.step([[0.0]], continuous=[4.0 if step < outside else 0.5])
        demo.end_episode([[0.0]])
    files = [DemoFile(Path("a.demo"))]
    if outside > 1:
        with pytest.raises(TiltyardError, match="demo_clip_actions"):
            load_demonstrations(files)
    assert load_demonstrations(files, clip=outside > 1).rows["continuous"].max() == 1


def test_choices_that_count_from_one_are_refused():
    with DemoWriter(
        "a.demo", "A", BehaviorSpec((ObservationSpec((1,)),), ActionSpec(0, (3,)))
    ) as demo:
        for step in range(60):
            demo.step([[0.0]], discrete=[step % 3])
        demo.end_episode([[0.0]])
    recording = read_demo("a.demo")
    recording.actions.discrete += 1
    write_demo("b.demo", recording)
    with pytest.raises(TiltyardError, match="count from 0"):
        load_demonstrations([DemoFile(Path("b.demo"))])
