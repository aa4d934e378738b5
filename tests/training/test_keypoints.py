"""The encoder that reads where things are."""

import numpy as np
import pytest
import torch

from tests.helpers import HYBRID, Match, score, small, train
from tests.training.tasks import LEARNED, exported
from tiltyard import ObservationSpec
from trainers.networks.keypoints import KeypointEncoder, SpatialSoftmax


def test_a_keypoint_is_where_its_filter_responds_whatever_the_scale_and_the_background():
    maps = torch.zeros(1, 2, 5, 9)
    maps[0, 0, 0, 6], maps[0, 1, 3, 8] = 1, 50
    keypoints = SpatialSoftmax(2, (5, 9))(maps + 7)
    torch.testing.assert_close(keypoints, torch.tensor([[-1, 0.5, 0.5, 1]]), atol=1e-3, rtol=0)


@pytest.mark.parametrize("sides", [(20, 21), (22, 23), (25, 48)])
def test_the_map_leaves_out_no_pixel(sides):
    encoder, image = KeypointEncoder(1, sides, 16), torch.rand(1, 1, *sides, requires_grad=True)
    encoder.map(encoder.first(image)).sum().backward()
    assert image.grad.all() and encoder(image).shape == (1, 16)


def two_dots(cues, random=np.random.default_rng(0)):  # noqa: B008
    """The cue is the side of the red dot on which the green one lies. They may be anywhere."""
    images, rows = np.zeros((len(cues), 3, 40, 40), np.uint8), np.arange(len(cues))
    red = random.integers(12, 28, len(cues))
    green = red + cues.astype(int) * random.integers(6, 13, len(cues))
    for channel, across in enumerate([red, green]):
        images[rows, channel, random.integers(40, size=len(cues)), across] = 255
    return [images]


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["keypoints", "simple"])
def test_where_one_thing_is_from_another_is_learned_sooner_than_by_plain_convolutions(encoder):
    game = Match(HYBRID, (ObservationSpec((3, 40, 40), dtype="uint8"),), two_dots)
    network = {"vis_encode_type": encoder, "hidden_units": 64}
    train({"default_settings": small("xqc", max_steps=6000, network_settings=network)}, game=game)
    earned = score(exported("Match"), game)
    assert (earned > LEARNED) == (encoder == "keypoints"), earned
