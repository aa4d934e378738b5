"""Dense layers that are easy to optimise: batch normalisation, and weights of unit length."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainers.networks.layers import ACTIVATIONS
from trainers.settings.network import Activation

_MOMENTUM, _EPSILON = 0.03, 1e-3  # the statistics must keep up with weights that move quickly


class BatchNorm(nn.Module):
    """It uses its running statistics, except under `batch_statistics`."""

    mean: Tensor
    variance: Tensor

    def __init__(self, size: int, *, shifts: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))
        self.bias = nn.Parameter(torch.zeros(size)) if shifts else None
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.by_batch = False

    def forward(self, values: Tensor) -> Tensor:
        state = self.mean, self.variance, self.weight, self.bias
        return functional.batch_norm(values, *state, self.by_batch, _MOMENTUM, _EPSILON)


def _as_affine(norm: nn.Module) -> tuple[Tensor, Tensor]:
    state = {name: tensor.cpu().double() for name, tensor in norm.state_dict().items()}
    scale = state["weight"] / (state["variance"] + _EPSILON).sqrt()
    return scale, state.get("bias", 0) - scale * state["mean"]


class NormedStack(nn.Sequential):
    """Normalises its input, and each layer's output."""

    def __init__(self, inputs: int, widths: Sequence[int], activation: Activation) -> None:
        super().__init__(BatchNorm(inputs, shifts=False))  # the next norm would cancel a bias
        is_relu = activation is Activation.RELU
        activate = partial(nn.ReLU, inplace=True) if is_relu else ACTIVATIONS[activation]
        for fan_in, width in pairwise([inputs, *widths]):
            nn.init.orthogonal_((layer := nn.Linear(fan_in, width, bias=False)).weight)
            self.extend([layer, BatchNorm(width), activate()])
        normalize_weights(self)

    @torch.no_grad()
    def folded(self) -> nn.Sequential:
        """The same function, of running statistics, as plain dense layers and activations."""
        first, *layers = self
        plain, (input_scale, input_shift) = nn.Sequential(), _as_affine(first)
        for start in range(0, len(layers), 3):
            linear, norm, activation = layers[start : start + 3]
            weight, (scale, shift) = linear.get_parameter("weight").cpu().double(), _as_affine(norm)
            if not plain:
                weight, shift = weight * input_scale, shift + scale * (weight @ input_shift)
            layer = nn.Linear(weight.shape[1], len(weight), device="meta")
            layer.weight = nn.Parameter((scale[:, None] * weight).float())
            layer.bias = nn.Parameter(shift.float())
            plain.extend([layer, activation])
        return plain


@contextmanager
def batch_statistics(*networks: nn.Module) -> Iterator[None]:
    """Normalise by each batch's own statistics, which the running ones then follow."""
    norms = [m for network in networks for m in network.modules() if isinstance(m, BatchNorm)]
    try:
        for norm in norms:
            norm.by_batch = True
        yield
    finally:
        for norm in norms:
            norm.by_batch = False


@torch.no_grad()
def normalize_weights(*networks: nn.Module) -> None:
    """Scale each unit's incoming weights to length 1, to keep the effective step size constant."""
    for layer in (m for network in networks for m in network.modules()):
        if isinstance(layer, nn.Linear):
            layer.weight.div_(torch.linalg.vector_norm(layer.weight, dim=1, keepdim=True) + 1e-12)
