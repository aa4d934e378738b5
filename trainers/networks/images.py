"""Image encoders."""

import math

from torch import Tensor, nn

from envs_api.errors import TiltyardError
from envs_api.specs import ObservationSpec
from trainers.networks.keypoints import KeypointEncoder
from trainers.networks.layers import Flatten, dense
from trainers.settings.network import ENCODERS, VisualEncoder

_CONVOLUTIONS: dict[str, list[tuple[int, int, int]]] = {  # filters, kernel, stride
    VisualEncoder.SIMPLE: [(16, 8, 4), (32, 4, 2)],
    VisualEncoder.NATURE_CNN: [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    VisualEncoder.MATCH3: [(35, 3, 1), (144, 3, 1)],
    VisualEncoder.GRID: [(16, 3, 1)],
    VisualEncoder.FULLY_CONNECTED: [],
}
_RESNET_STAGES = (16, 32, 32)
_RESNETS: dict[str, tuple[type[nn.Module], int]] = {  # the activation, and the pooling's padding
    VisualEncoder.RESNET: (nn.SiLU, 0),
    VisualEncoder.IMPALA: (nn.ReLU, 1),
}
_SMALLEST_SIDE: dict[str, int] = {
    VisualEncoder.SIMPLE: 20,
    VisualEncoder.NATURE_CNN: 36,
    VisualEncoder.RESNET: 15,
    VisualEncoder.MATCH3: 5,
    VisualEncoder.GRID: 3,
    VisualEncoder.FULLY_CONNECTED: 1,
    VisualEncoder.IMPALA: 1,
    VisualEncoder.KEYPOINTS: 20,
}


class Residual(nn.Module):
    def __init__(self, channels: int, activation: type[nn.Module]) -> None:
        super().__init__()
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.layers = nn.Sequential(activation(), first, activation(), second)

    def forward(self, image: Tensor) -> Tensor:
        change: Tensor = self.layers(image)
        return image + change


def image_encoder(
    sensor: ObservationSpec, kind: str, outputs: int, longest_side: int | None = None
) -> nn.Sequential:
    channels, *sides = sensor.shape
    down, across = (math.ceil(side / (longest_side or side)) for side in sides)
    layers, sides = nn.Sequential(), [sides[0] // down, sides[1] // across]
    if down * across > 1:
        layers.append(nn.AvgPool2d((down, across)))
    if plug_in := ENCODERS[kind]:
        return layers.append(plug_in((channels, *sides), outputs))
    if min(sides) < _SMALLEST_SIDE[kind]:
        fitting = [other for other, smallest in _SMALLEST_SIDE.items() if smallest <= min(sides)]
        shrunk = " under image_side" * bool(layers)
        raise TiltyardError(
            f"The image '{sensor.name}' is {sides[0]} by {sides[1]}{shrunk}, but vis_encode_type "
            f"{kind} needs at least {_SMALLEST_SIDE[kind]} a side. Use {' or '.join(fitting)}."
        )
    if kind == VisualEncoder.KEYPOINTS:
        return layers.append(KeypointEncoder(channels, sides, outputs))
    if kind in _RESNETS:
        activation, padding = _RESNETS[kind]
        for filters in _RESNET_STAGES:
            layers.extend([nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(3, 2, padding)])
            layers.extend([Residual(filters, activation), Residual(filters, activation)])
            channels, sides = filters, [(side + 2 * padding - 3) // 2 + 1 for side in sides]
        layers.append(activation())
    for filters, kernel, stride in _CONVOLUTIONS.get(kind, []):
        layers.extend([nn.Conv2d(channels, filters, kernel, stride), nn.LeakyReLU()])
        channels, sides = filters, [(side - kernel) // stride + 1 for side in sides]
    size = channels * math.prod(sides)
    last = nn.ReLU() if kind in _RESNETS else nn.LeakyReLU()
    return layers.extend([Flatten(size), dense(size, outputs, gain=1.41), last])
