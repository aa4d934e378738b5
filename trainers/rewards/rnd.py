"""Random network distillation (Burda et al., 2019): a bonus for unfamiliar observations."""

from torch import Tensor

from trainers.engine.context import Context
from trainers.engine.step import Results, Tensors
from trainers.maths.losses import masked_mean
from trainers.networks.body import Body
from trainers.rewards.signal import LearnedSignal
from trainers.settings.rewards import RNDSettings


class RND(LearnedSignal):
    episodic = False

    def __init__(self, context: Context, settings: RNDSettings) -> None:
        super().__init__(context, settings)
        self.target, self.predictor = (
            Body(context.spec, settings.network_settings, recurrent=False) for _ in range(2)
        )
        self.target.requires_grad_(False)
        self.optimise(self.predictor.parameters())

    def reward(self, batch: Tensors) -> Tensor:
        return self._error(batch)

    def loss(self, *batches: Tensors) -> tuple[Tensor, Results]:
        (batch,) = batches
        loss = masked_mean(self._error(batch), batch.loss_mask())
        return loss, {"Losses/RND Loss": loss}

    def _error(self, batch: Tensors) -> Tensor:
        observations = self.senses.read(batch)
        difference = self.predictor.encode(observations) - self.target.encode(observations)
        return difference.square().sum(dim=1)
