"""Off-policy GAIL with absorbing states (after Kostrikov et al., 2019).

The reward is 2D - 1, where the discriminator D sees the next observation and whether the episode
terminated there. A termination enters an absorbing state, which repeats that reward at every later
step. This removes the survival bias of a reward that is always positive.
"""

import torch
from torch import Tensor

from trainers.engine.context import Context
from trainers.engine.step import Results, Tensors
from trainers.experience import keys
from trainers.maths.losses import binary_cross_entropy, masked_mean
from trainers.networks.body import Body
from trainers.networks.critics import flat_action
from trainers.networks.layers import apply_spectral_norm, xavier_dense
from trainers.rewards.gail import AdversarialImitation
from trainers.settings.rewards import GAILSettings

_TERMINAL_WEIGHT = 21  # terminations are rare, and each has a large return
_MAX_ABSORBING_STEPS = 1000


class OutcomeGAIL(AdversarialImitation):
    def __init__(self, context: Context, settings: GAILSettings) -> None:
        super().__init__(context, settings)
        self._use_actions = settings.use_actions
        self._absorbing_scale = 1 / max(1 - self.gamma, 1 / _MAX_ABSORBING_STEPS)
        self.largest_return = self._absorbing_scale
        extra = 1 + context.spec.actions.flat_size * settings.use_actions
        self.body = Body(
            context.spec, settings.network_settings, extra_inputs=extra, recurrent=False
        )
        self.verdict = xavier_dense(self.body.size, 1)
        apply_spectral_norm(self)
        self.optimise(self.parameters())
        self.load_expert(settings)

    def reward(self, batch: Tensors) -> Tensor:
        reward = (self._logits(self._inputs(batch)) / 2).tanh()  # which is 2D - 1
        if not self.episodic:
            return reward
        return torch.where(batch[keys.TERMINATED], self._absorbing_scale * reward, reward)

    def loss(self, *batches: Tensors) -> tuple[Tensor, Results]:
        policy, expert = batches
        pairs = zip(self._inputs(policy), self._inputs(expert), strict=True)
        self.train()  # updates the spectral norms' estimates
        on_policy, on_expert = self._logits([torch.cat(pair) for pair in pairs]).chunk(2)
        self.eval()
        loss = _discriminator_loss(on_policy, 0, policy) + _discriminator_loss(on_expert, 1, expert)
        return loss, {
            "Losses/GAIL Loss": loss,
            "Policy/GAIL Policy Estimate": masked_mean(on_policy.sigmoid(), policy.loss_mask()),
            "Policy/GAIL Expert Estimate": on_expert.sigmoid().mean(),
        }

    def _inputs(self, batch: Tensors) -> list[Tensor]:
        """(s, a) with `use_actions`, or else the next observation; then the terminal flag."""
        ended = batch[keys.TERMINATED].float().unsqueeze(1)
        if not self._use_actions:
            return [*self.senses.read(batch, keys.following), ended]
        action = flat_action(batch, self.context.spec.actions, keys.CONTINUOUS)
        return [*self.senses.read(batch), *action, ended]

    def _logits(self, inputs: list[Tensor]) -> Tensor:
        sensors = len(self.context.spec.observations)
        logits: Tensor = self.verdict(self.body.encode(inputs[:sensors], inputs[sensors:]))
        return logits.squeeze(1)


def _discriminator_loss(logits: Tensor, target: float, batch: Tensors) -> Tensor:
    weights = (1 + (_TERMINAL_WEIGHT - 1) * batch[keys.TERMINATED].float()) * batch[keys.LOSS_MASK]
    return masked_mean(binary_cross_entropy(logits, target), weights)
