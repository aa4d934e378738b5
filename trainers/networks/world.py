"""What a world model predicts from its state: latents, observations, rewards, endings and masks."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from envs_api.specs import BehaviorSpec
from trainers.maths.scales import expected_bin, symexp, two_hot
from trainers.networks.layers import dense
from trainers.networks.rssm import blocks, code_size, latent_probabilities

# Dreamer's 255 bins out to e^20 would be most of the arithmetic at this size.
_BINS, _SYMLOG_LIMIT = 65, 12.0
_DECODER_CHANNELS = (32, 16, 8)


class BinnedHead(nn.Module):
    """Two-hot regression over symexp bins. It is initialised to predict 0."""

    bins: Tensor

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.layers = blocks(inputs, width, depth).append(last := dense(width, _BINS))
        nn.init.zeros_(last.weight)
        half = symexp(torch.linspace(0, _SYMLOG_LIMIT, _BINS // 2 + 1))
        self.register_buffer("bins", torch.cat([-half[1:].flip(0), half]), persistent=False)

    def forward(self, states: Tensor, more_logits: Tensor | None = None) -> Tensor:
        """Log-probabilities."""
        logits: Tensor = self.layers(states)
        return (logits if more_logits is None else logits + more_logits).log_softmax(dim=1)

    def mean(self, log_probs: Tensor) -> Tensor:
        return expected_bin(log_probs.exp(), self.bins)

    def errors(self, log_probs: Tensor, *targets: Tensor) -> Tensor:
        """Each row's cross-entropy, summed over the targets."""
        weights = [two_hot(target, self.bins) for target in targets]
        return -(sum(weights[1:], weights[0]) * log_probs).sum(dim=1)


class ActionEffect(nn.Module):
    """What an action, in the state that it is taken in, adds to the logits of its outcome.

    Whether a choice fits a cue is a product of the two. Through the recurrent step alone that is
    a saddle, on which the model can sit for thousands of updates.
    """

    def __init__(self, state: int, actions: int, width: int) -> None:
        super().__init__()
        self.of_state, self.of_action = blocks(state, width), dense(actions, width, std=1)
        self.logits = blocks(width, width).append(last := dense(width, _BINS + 1))
        nn.init.zeros_(last.weight)

    def forward(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Offsets for the reward's logits, and for the discount's."""
        logits: Tensor = self.logits(self.of_state(states) * self.of_action(actions))
        return logits[:, :-1], logits[:, -1]


class ImageDecoder(nn.Module):
    def __init__(self, inputs: int, shape: Sequence[int]) -> None:
        super().__init__()
        channels, self._height, self._width = shape
        depths = (*_DECODER_CHANNELS, channels)
        seed = (depths[0], *(-(-side // 2 ** len(_DECODER_CHANNELS)) for side in shape[1:]))
        self.layers = nn.Sequential(dense(inputs, math.prod(seed)), nn.Unflatten(1, seed))
        for before, after in pairwise(depths):
            self.layers.extend([nn.SiLU(), nn.ConvTranspose2d(before, after, 4, 2, 1)])

    def forward(self, features: Tensor) -> Tensor:
        image: Tensor = self.layers(features)
        return image[:, :, : self._height, : self._width]


class Predictions(nn.Module):
    def __init__(self, spec: BehaviorSpec, memory_size: int, width: int, depth: int) -> None:
        super().__init__()
        state = memory_size + code_size(width)
        self._shapes = [sensor.shape for sensor in spec.observations]
        self.prior = blocks(memory_size, width).append(dense(width, code_size(width)))
        self.decoder = blocks(state, width, depth)
        self.sensors = nn.ModuleList(
            ImageDecoder(width, s.shape) if s.is_image else dense(width, math.prod(s.shape))
            for s in spec.observations
        )
        self.reward = BinnedHead(state, width, 1)
        #: Logits: of the discount, which is 0 at a termination, then of the action mask.
        self.flags = blocks(state, width).append(dense(width, 1 + spec.actions.choices))

    def expect(self, memory: Tensor) -> Tensor:
        """The prior: the latents' probabilities before the observation is seen."""
        return latent_probabilities(self.prior(memory))

    def observations(self, states: Tensor) -> list[Tensor]:
        features, pairs = self.decoder(states), zip(self.sensors, self._shapes, strict=True)
        return [decode(features).reshape(len(states), *shape) for decode, shape in pairs]
