"""Asynchronous PPO (Petrenko et al., 2020)."""

from collections.abc import Iterator

from torch import Tensor

from trainers.algorithms.asynchronous import BATCHES_WAITING, Asynchronous
from trainers.algorithms.ppo import Proximal
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.batch import Batch
from trainers.maths.losses import clipped_squared_error, evenly_clipped_surrogate
from trainers.settings.hyperparameters import APPOHyperparameters


class APPO(Proximal, Asynchronous):
    tuning: APPOHyperparameters

    def objective(self, batch: Tensors, log_probs: Tensor) -> Tensor:
        log_ratio = (log_probs - batch[keys.LOG_PROBS]).sum(dim=1, keepdim=True)
        return evenly_clipped_surrogate(log_ratio, batch[keys.ADVANTAGE], self.epsilon)

    def value_errors(self, batch: Tensors, values: Tensor) -> Tensor:
        return clipped_squared_error(
            values, batch[keys.VALUES], batch[keys.RETURNS], self.tuning.value_clip
        )

    def batches(self) -> Iterator[Batch]:
        for _ in range(self.tuning.num_epoch):
            yield from self.one_pass()

    def is_due(self) -> bool:
        return self.buffer.steps >= self.tuning.buffer_size

    @property
    def tolerable_backlog(self) -> int:
        return BATCHES_WAITING * self.tuning.buffer_size
