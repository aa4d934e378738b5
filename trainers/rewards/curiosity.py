"""Curiosity (Pathak et al., 2017): a bonus for outcomes that the agent failed to predict."""

import torch
from torch import Tensor

from trainers.engine.context import Context
from trainers.engine.step import Results, Tensors
from trainers.experience import keys
from trainers.maths.losses import masked_mean
from trainers.networks.body import Body
from trainers.networks.critics import flat_action
from trainers.networks.layers import dense_stack, xavier_dense
from trainers.rewards.signal import LearnedSignal
from trainers.settings.rewards import LearnedSignalSettings

_MODEL_WIDTH = 256
_FORWARD_SHARE, _LOSS_SCALE = 0.2, 10.0


class Curiosity(LearnedSignal):
    episodic = False

    def __init__(self, context: Context, settings: LearnedSignalSettings) -> None:
        super().__init__(context, settings)
        self._actions = actions = context.spec.actions
        self.body = Body(context.spec, settings.network_settings, recurrent=False)
        size = self.body.size
        self.forward_model = dense_stack(size + actions.flat_size, [_MODEL_WIDTH])
        self.forward_model.append(xavier_dense(_MODEL_WIDTH, size))
        self.inverse_model = dense_stack(2 * size, [_MODEL_WIDTH])
        self.continuous = (
            xavier_dense(_MODEL_WIDTH, actions.continuous) if actions.continuous else None
        )
        self.logits = xavier_dense(_MODEL_WIDTH, actions.choices) if actions.branches else None
        self.optimise(self.parameters())

    def reward(self, batch: Tensors) -> Tensor:
        surprise = self._surprise(batch, *self._encode(batch))
        ceiling = 1 / max(self.strength, 1e-30)  # so that the scaled reward is at most 1
        return surprise.clamp(max=ceiling) * self.optimizer.steps.clamp(max=1)

    def loss(self, *batches: Tensors) -> tuple[Tensor, Results]:
        (batch,) = batches
        before, after = self._encode(batch)
        mask = batch.loss_mask()
        forward = masked_mean(self._surprise(batch, before, after), mask)
        inverse = masked_mean(self._inverse_error(batch, before, after), mask)
        loss = _LOSS_SCALE * (_FORWARD_SHARE * forward + (1 - _FORWARD_SHARE) * inverse)
        return loss, {
            "Losses/Curiosity Forward Loss": forward,
            "Losses/Curiosity Inverse Loss": inverse,
        }

    def _encode(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        before, after = self.senses.read(batch), self.senses.read(batch, keys.following)
        return self.body.encode(before), self.body.encode(after)

    def _surprise(self, batch: Tensors, before: Tensor, after: Tensor) -> Tensor:
        predicted: Tensor = self.forward_model(
            torch.cat([before, *flat_action(batch, self._actions)], 1)
        )
        return 0.5 * (predicted - after).square().sum(dim=1)

    def _inverse_error(self, batch: Tensors, before: Tensor, after: Tensor) -> Tensor:
        """The inverse dynamics loss, which keeps the features about what actions affect."""
        features, errors = self.inverse_model(torch.cat([before, after], dim=1)), []
        if self.continuous is not None:
            errors.append((self.continuous(features) - batch[keys.RAW_CONTINUOUS]).square())
        if self.logits is not None:
            logits, chosen = self.logits(features), batch[keys.DISCRETE]
            for branch, part in enumerate(self._actions.branch_slices):
                errors.append(
                    -logits[:, part].log_softmax(dim=1).gather(1, chosen[:, branch, None])
                )
        return torch.cat(errors, dim=1).sum(dim=1)
