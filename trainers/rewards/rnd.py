"""Random network distillation (Burda et al., 2019): a bonus for unfamiliar observations."""

import torch
from torch import Tensor

from trainers.engine.context import Context
from trainers.engine.step import Results, Tensors
from trainers.maths.losses import masked_mean
from trainers.networks.body import Body
from trainers.rewards.signal import LearnedSignal
from trainers.settings.rewards import RNDSettings

_MOST_NOVELTY = 5  # times the recent mean error, at which a relative bonus is 1
_MEAN_RATE = 0.1


class RND(LearnedSignal):
    episodic = False
    mean_error: Tensor

    def __init__(self, context: Context, settings: RNDSettings) -> None:
        super().__init__(context, settings)
        self.target, self.predictor = (
            Body(context.spec, settings.network_settings, recurrent=False) for _ in range(2)
        )
        self.target.requires_grad_(False)
        self.optimise(self.predictor.parameters())
        self._is_relative = settings.relative
        if settings.relative:
            self.register_buffer("mean_error", torch.zeros(()))
            self.largest_return = 1 / max(1 - self.gamma, 1e-3)

    def reward(self, batch: Tensors) -> Tensor:
        error = self._error(batch)
        if not self._is_relative:
            return error
        return (error / (_MOST_NOVELTY * self.mean_error + 1e-12)).clamp(max=1)

    def loss(self, *batches: Tensors) -> tuple[Tensor, Results]:
        (batch,) = batches
        loss = masked_mean(self._error(batch), batch.loss_mask())
        if self._is_relative:
            rate = torch.where(self.mean_error > 0, _MEAN_RATE, 1)
            self.mean_error.lerp_(loss.detach(), rate)
        return loss, {"Losses/RND Loss": loss}

    def _error(self, batch: Tensors) -> Tensor:
        observations = self.senses.read(batch)
        difference = self.predictor.encode(observations) - self.target.encode(observations)
        return difference.square().sum(dim=1)
