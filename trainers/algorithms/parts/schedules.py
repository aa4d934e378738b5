"""The settings that change over a run, held in tensors so that a tape sees them change."""

import torch
from torch import Tensor, nn

from trainers.engine.adam import Adam
from trainers.engine.context import Context
from trainers.maths.schedules import FLOORS, scheduled


class Schedules(nn.Module):
    """The optimisers' learning rate, and `beta` and `epsilon` where they have a schedule."""

    beta: Tensor
    epsilon: Tensor

    def __init__(self, context: Context, *optimizers: Adam) -> None:
        super().__init__()
        self._context, self._optimizers = context, optimizers
        for name in ("beta", "epsilon"):
            self.register_buffer(name, torch.zeros(()), persistent=False)

    def follow(self, step: int) -> None:
        settings, rates = self._context.settings, [o.learning_rate for o in self._optimizers]
        progress = self._context.progress
        held = {"learning_rate": rates, "beta": [self.beta], "epsilon": [self.epsilon]}
        for name, tensors in held.items():
            if schedule := getattr(settings.hyperparameters, f"{name}_schedule", None):
                first = getattr(settings.hyperparameters, name)
                value = scheduled(schedule, first, FLOORS[name], progress.at(step))
                if name == "learning_rate":
                    value *= 1 - progress.cooled(step)
                self._context.metrics.add_values(f"Policy/{name.replace('_', ' ').title()}", value)
                for tensor in tensors:
                    tensor.fill_(value)
