"""An algorithm, an image encoder and a reward signal, added from outside Tiltyard."""

from __future__ import annotations

from attrs import frozen
from torch import nn

from tiltyard.extend import (
    Adam,
    Algorithm,
    Hyperparameters,
    RewardSignal,
    SignalSettings,
    Step,
    UpdateBuffer,
    keys,
    setting,
)


class Calm(RewardSignal):
    """Charges for continuous actions beyond a limit."""

    recordable = True  # it uses only torch's operators, and the same ones every time

    @frozen
    class Settings(SignalSettings):
        limit: float = setting(0.2, "Actions up to this size are free.", minimum=0)

    def reward(self, batch):
        return -(batch[keys.CONTINUOUS].abs() - self.settings.limit).relu().sum(dim=1)


def pooled(shape, outputs):
    channels, height, width = shape
    inputs = channels * (height // 4) * (width // 4)
    return nn.Sequential(nn.MaxPool2d(4), nn.Flatten(), nn.Linear(inputs, outputs), nn.Tanh())


class Elite(Algorithm):
    """Repeats the discrete choices that were paid more than the average. It looks no further."""

    recordable = True

    @frozen
    class Settings(Hyperparameters):
        passes: int = setting(2, "Over each batch of experience.", minimum=1)

    def __init__(self, context):
        super().__init__(context)
        self.buffer = UpdateBuffer(context.sequence_length, device=context.device)
        self.optimizer = Adam(self.actor.parameters(), self.tuning.learning_rate)
        self.gradient_step = Step(self.take_gradient_step, context.compute)

    def observe(self, trajectories, step):
        self.actor.senses.update(trajectories)
        self.buffer.append(trajectories)

    def is_due(self):
        return self.buffer.steps >= self.tuning.batch_size

    def update(self, step):
        for _ in range(self.tuning.passes):
            for batch in self.buffer.minibatches(self.tuning.batch_size, self.context.random):
                self.context.metrics.add(self.gradient_step(batch))
                yield
        self.buffer.clear()

    def take_gradient_step(self, batch):
        log_probs = self.actor.policy(batch).log_probs(None, batch[keys.DISCRETE])
        elite = batch[keys.REWARD] > batch[keys.REWARD].mean()
        loss = -(log_probs.sum(dim=1) * elite * batch[keys.LOSS_MASK]).mean()
        self.optimizer.minimise(loss)
        return {"Losses/Elite Loss": loss}
