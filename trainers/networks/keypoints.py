"""An image encoder that reads where things are: the spatial softmax of Levine et al. (2016)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainers.networks.layers import Flatten, Standardize, dense

_OUTPUTS_FOR_A_FILTER, _FEWEST_FILTERS = 4, 32
_FIRST_GAIN = 0.4  # keypoints ignore their filter's scale, so smaller weights only learn sooner


class SpatialSoftmax(nn.Module):
    """For each filter, the mean of the places where it responds most, from -1 to 1 on each axis."""

    sharpness = 2.0
    places: Tensor

    def __init__(self, filters: int, sides: Sequence[int]) -> None:
        super().__init__()
        self.size, self.cells, self.standardize = 2 * filters, math.prod(sides), Standardize()
        axes = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in sides), indexing="ij")
        self.register_buffer("places", torch.stack(axes).flatten(1), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        scores = self.sharpness * self.standardize(maps.reshape(-1, self.cells))
        return functional.linear(scores.softmax(dim=1), self.places).reshape(-1, self.size)


class KeypointEncoder(nn.Module):
    """A dense layer over the keypoints of one convolution, and over the map of a second.

    Even untrained keypoints follow whatever stands out, and what is learned from coordinates holds
    between the places that were seen. The map shows the rest, such as patterns and many objects of
    a kind. Its values are many, so at full strength their noise would drown the keypoints.
    """

    map_weight = 0.03

    def __init__(self, channels: int, sides: Sequence[int], outputs: int) -> None:
        super().__init__()
        filters = max(outputs // _OUTPUTS_FOR_A_FILTER, _FEWEST_FILTERS)
        self.first, sides = _patches(channels, filters, sides, 4, _FIRST_GAIN)
        self.keypoints = SpatialSoftmax(filters, sides)
        second, sides = _patches(filters, filters, sides, 3, math.sqrt(2))
        size = filters * math.prod(sides)
        self.map = nn.Sequential(nn.LeakyReLU(), second, nn.LeakyReLU(), Flatten(size))
        self.dense = dense(self.keypoints.size + size, outputs, std=self.keypoints.size**-0.5)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.first(images)
        parts = self.keypoints(maps), self.map_weight * self.map(maps)
        encoding: Tensor = self.dense(torch.cat(parts, dim=1))
        return encoding


def _patches(
    channels: int, filters: int, sides: Sequence[int], patch: int, gain: float
) -> tuple[nn.Conv2d, list[int]]:
    """A convolution that reads each pixel once, and the sides of its result."""
    down, across = (math.ceil(-side % patch / 2) for side in sides)
    layer = nn.Conv2d(channels, filters, patch, patch, (down, across))
    nn.init.normal_(layer.weight, std=gain / math.sqrt(channels * patch**2))
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer, [math.ceil(side / patch) for side in sides]
