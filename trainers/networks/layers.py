"""Dense layers with ML-Agents' initial weights."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from trainers.settings.network import Activation

ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    Activation.SWISH: nn.SiLU,
    Activation.RELU: nn.ReLU,
    Activation.LEAKY_RELU: nn.LeakyReLU,
    Activation.TANH: nn.Tanh,
    Activation.ELU: nn.ELU,
}


def dense(inputs: int, outputs: int, gain: float = 1.0, *, std: float | None = None) -> nn.Linear:
    """Normal weights with deviation `std`, or else gain / √inputs."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=std or gain / math.sqrt(inputs))
    nn.init.zeros_(layer.bias)
    return layer


def xavier_dense(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def dense_stack(
    inputs: int, widths: Sequence[int], activation: Activation = Activation.SWISH, gain: float = 1.0
) -> nn.Sequential:
    stack = nn.Sequential()
    for fan_in, width in pairwise([inputs, *widths]):
        stack.extend([dense(fan_in, width, gain), ACTIVATIONS[activation]()])
    return stack


def apply_spectral_norm(network: nn.Module) -> None:
    """Bounds a discriminator's Lipschitz constant, so that its reward stays smooth. The norms'
    estimates are updated only under `train()`.
    """
    for layer in [m for m in network.modules() if isinstance(m, nn.Linear | nn.Conv2d)]:
        spectral_norm(layer)
    network.eval()


class Flatten(nn.Module):
    """Knows its size, which an exported graph must state."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, image: Tensor) -> Tensor:
        return image.reshape(-1, self.size)


class Standardize(nn.Module):
    """Layer normalisation with no learned scale or shift."""

    epsilon = 1e-5

    def forward(self, values: Tensor) -> Tensor:
        return functional.layer_norm(values, values.shape[-1:], eps=self.epsilon)


class HyperDense(nn.Module):
    """A dense layer whose weights are generated, row by row, from a goal."""

    def __init__(self, inputs: int, outputs: int, goal_size: int) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        generator = dense(outputs, inputs * outputs)
        bound = 1 / math.sqrt(inputs * outputs)
        nn.init.uniform_(generator.weight, -bound, bound)
        self.generate = dense_stack(goal_size, [outputs, outputs]).extend(
            [Standardize(), generator]
        )
        self.bias = nn.Parameter(generator.bias.new_zeros(outputs))

    def forward(self, values: Tensor, goal: Tensor) -> Tensor:
        weights: Tensor = self.generate(goal).view(-1, self.inputs, self.outputs)
        return values.unsqueeze(1).bmm(weights).squeeze(1) + self.bias
