"""The recurrent state-space model, and the actor that plays from its state.

The state is a memory vector h and a set of one-hot latents z.
"""

import torch
from attrs import evolve
from torch import Tensor, nn

from envs_api.specs import BehaviorSpec
from trainers.engine.step import Results, Tensors
from trainers.experience import keys
from trainers.maths.distributions import Gaussian, join
from trainers.networks.actor import NEXT_MEMORY, Actor
from trainers.networks.critics import flat_action
from trainers.networks.layers import Standardize, dense
from trainers.networks.preprocessing import ObservationPreprocessor, Symlog
from trainers.settings.network import DREAMER_MEMORY, ActionMean, Deviation, NetworkSettings

CLASSES = 4  # in each latent. Their axis comes first, since torch is slow along a short last one
_UNIMIX = 0.01
_MIN_STD = 0.1


def code_size(width: int) -> int:
    """32 latents at the usual width. A narrower network would lose its signal in their noise."""
    return CLASSES * max(width // CLASSES, 4)


def blocks(inputs: int, width: int, count: int = 1) -> nn.Sequential:
    layers = nn.Sequential()
    for fan_in in [inputs] + [width] * (count - 1):
        layers.extend([dense(fan_in, width), Standardize(), nn.SiLU()])
    return layers


def latent_probabilities(logits: Tensor) -> Tensor:
    """[rows, code] -> [rows, CLASSES, latents]. None is ever quite 0, which bounds the KL."""
    probabilities = torch.unflatten(logits, 1, (CLASSES, -1)).softmax(dim=1)
    return (1 - _UNIMIX) * probabilities + _UNIMIX / CLASSES


def latent_code(probabilities: Tensor, *, greedy: bool = False) -> Tensor:
    """One-hot [rows, code], whose gradient passes straight through to the probabilities."""
    fixed = probabilities.detach()
    if greedy:
        chosen = fixed == fixed.amax(dim=1, keepdim=True)
    else:
        beyond = fixed.cumsum(dim=1) - torch.rand_like(fixed[:, :1])
        chosen = (beyond > 0) & (beyond <= fixed)
    code = chosen.float()
    return (code + (probabilities - fixed) if probabilities.requires_grad else code).flatten(1)


class Dynamics(nn.Module):
    """The part of the world model that acting needs."""

    def __init__(self, encoding: int, actions: int, size: int, width: int) -> None:
        super().__init__()
        self.size, self.code_size = size, code_size(width)
        self.posterior = blocks(size + encoding, width).append(dense(width, self.code_size))
        # Embedded separately, or the many latent inputs would drown out the action's few.
        self.of_code, self.of_action = blocks(self.code_size, width), blocks(actions, width)
        self.gates = nn.Sequential(dense(2 * width + size, 3 * size), Standardize())

    def infer(self, memory: Tensor, encoded: Tensor) -> Tensor:
        return latent_probabilities(self.posterior(torch.cat([memory, encoded], dim=1)))

    def advance(self, memory: Tensor, code: Tensor, action: Tensor) -> Tensor:
        inputs = torch.cat([self.of_code(code), self.of_action(action), memory], dim=1)
        reset, candidate, update = self.gates(inputs).chunk(3, dim=1)
        change: Tensor = (reset.sigmoid() * candidate).tanh() - memory
        return memory + torch.sigmoid(update - 1) * change


class DreamerActor(Actor):
    """Its `body` only encodes, and belongs to the world model. Its memory is h, already advanced
    by the action just taken, so that a game need not hand that action back.
    """

    greedy = True

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings) -> None:
        plain = evolve(
            settings, memory=None, action_std=Deviation.STATE_DEPENDENT, action_mean=ActionMean.AUTO
        )
        super().__init__(spec, plain)
        self.senses = ObservationPreprocessor(spec, settings, otherwise=Symlog)
        self.memory_size, width = (settings.memory or DREAMER_MEMORY).memory_size, self.body.size
        actions = spec.actions.flat_size
        self.dynamics = Dynamics(width, actions, self.memory_size, width)
        self.trunk = blocks(self.memory_size + code_size(width), width, len(settings.widths))

    def gaussian(self, features: Tensor, *, any_mode: bool = False) -> Gaussian | None:
        if self.mean is None or not isinstance(self.log_std, nn.Linear):
            return None
        std = _MIN_STD + (1 - _MIN_STD) * torch.sigmoid(self.log_std(features) + 2)
        return Gaussian(self.mean(features).tanh(), std.log())

    def in_game_units(self, raw: Tensor) -> Tensor:
        return raw

    def flatten(self, decision: Results) -> Tensor:
        """A decision as the dynamics read it."""
        return join(flat_action(decision, self.spec.actions, keys.CONTINUOUS))

    @torch.no_grad()
    def act(self, batch: Tensors, *, deterministic: bool) -> Results:
        memory, encoded = batch[keys.MEMORY], self.body.encode(self.senses.read(batch))
        code = latent_code(self.dynamics.infer(memory, encoded), greedy=deterministic)
        features = self.trunk(torch.cat([memory, code], dim=1))
        decision = self.decide(batch, features, deterministic=deterministic)
        return decision | {NEXT_MEMORY: self.dynamics.advance(memory, code, self.flatten(decision))}
