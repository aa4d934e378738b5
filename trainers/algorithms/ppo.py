"""Proximal policy optimisation (Schulman et al., 2017)."""

from collections.abc import Iterator

import torch
from torch import Tensor

from trainers.algorithms.a2c import A2C
from trainers.algorithms.on_policy import OnPolicy
from trainers.engine.context import Context
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.batch import Batch
from trainers.maths.losses import clipped_surrogate
from trainers.maths.schedules import EPSILON_FLOOR, scheduled
from trainers.settings.hyperparameters import PPOHyperparameters, ProximalHyperparameters


class Proximal(OnPolicy):
    """Several passes over a large buffer, made safe by clipping. It works with any critic."""

    tuning: ProximalHyperparameters
    epsilon: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.register_buffer("epsilon", torch.zeros(()), persistent=False)

    def objective(self, batch: Tensors, log_probs: Tensor) -> Tensor:
        # Each action component has its own ratio, which is what ML-Agents' epsilon is tuned to.
        log_ratios = log_probs - batch[keys.LOG_PROBS]
        return clipped_surrogate(log_ratios, batch[keys.ADVANTAGE], self.epsilon)

    def batches(self) -> Iterator[Batch]:
        for _ in range(self.tuning.num_epoch):
            yield from self.buffer.minibatches(self.tuning.batch_size, self.context.random)

    def is_due(self) -> bool:
        return self.buffer.steps > self.tuning.buffer_size

    @property
    def tolerable_backlog(self) -> int:
        return self.tuning.buffer_size

    def follow_schedules(self, step: int) -> None:
        super().follow_schedules(step)
        tuning, last_step = self.tuning, self.context.settings.max_steps
        epsilon = scheduled(tuning.epsilon_schedule, tuning.epsilon, EPSILON_FLOOR, step, last_step)
        self.epsilon.fill_(epsilon)
        self.context.metrics.add_values("Policy/Epsilon", epsilon)


class PPO(Proximal, A2C):
    tuning: PPOHyperparameters
