"""What methods with a replay buffer share: filling it, and pacing gradient steps to the game's."""

import math
from abc import abstractmethod
from collections.abc import Iterator

import torch
from torch import nn

from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.parts.cloning import Cloning
from trainers.engine.adam import Adam, runs
from trainers.engine.context import Context
from trainers.experience import keys
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.rewards.signals import RewardSignals
from trainers.settings.hyperparameters import OffPolicyHyperparameters

_REFILL_BATCHES = 100
_UPDATES_BEHIND = 200  # gradient steps that learning may owe when it runs beside the game


class OffPolicy(Algorithm):
    tuning: OffPolicyHyperparameters
    replay: UpdateBuffer

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.signals = RewardSignals(context)
        self.optimizers = self.build()
        cloning = context.settings.behavioral_cloning
        self.cloning = Cloning(context, cloning, self.actor) if cloning else None
        # Room for `buffer_size` steps, and the closing rows of trajectories of full length.
        steps = max(self.tuning.buffer_size, 2 * self.tuning.batch_size)
        self.replay = self.make_replay(steps + steps // self.horizon + 1)

    @abstractmethod
    def build(self) -> list[Adam]:
        """Create and keep the networks and optimisers, and return the latter."""

    @abstractmethod
    def make_replay(self, capacity: int) -> UpdateBuffer:
        """A ring of this many rows."""

    @abstractmethod
    def learn(self, step: int) -> None:
        """Take one gradient step."""

    def observe(self, trajectories: Trajectories, step: int) -> None:
        tuning, counters = self.tuning, self.context.counters
        self.actor.senses.update(trajectories)
        self.signals.observe(trajectories)
        self.signals.score(UpdateBuffer.holding(trajectories, device=self.context.device))
        trajectories.rows[keys.STEPS_LEFT] = trajectories.steps_left()
        self.replay.append(trajectories)
        self.report_lag(trajectories)
        # A run resumed without its buffer first collects enough not to overfit, and owes nothing
        # for that time.
        enough = max(_REFILL_BATCHES * tuning.batch_size, tuning.buffer_init_steps)
        if self.replay.steps < min(counters["most_held"], enough, tuning.buffer_size // 3):
            return
        counters["most_held"] = max(counters["most_held"], self.replay.steps)
        counted = min(trajectories.steps, max(step - tuning.buffer_init_steps, 0))
        counters["owed"] += counted / tuning.steps_per_update
        counters["owed_to_signals"] += counted / tuning.reward_signal_steps_per_update

    def is_due(self) -> bool:
        return self.context.counters["owed"] >= 1 and self.replay.steps >= self.tuning.batch_size

    @property
    def tolerable_backlog(self) -> int:
        return math.ceil(_UPDATES_BEHIND * self.tuning.steps_per_update)

    def update(self, step: int) -> Iterator[None]:
        counters = self.context.counters
        self.schedule_learning_rate(step, *self.optimizers)
        owed, counters["owed"] = divmod(counters["owed"], 1)
        for _ in range(int(owed)):
            self.learn(step)
            yield
            if self.cloning:
                yield from self.cloning.update(step)
        owed, counters["owed_to_signals"] = divmod(counters["owed_to_signals"], 1)
        for _ in range(int(owed) if self.signals.any_learned else 0):
            self.signals.learn(self.replay.sample(self.tuning.batch_size, self.context.random))
            yield

    @torch.no_grad()
    def follow(self, target: nn.Module, live: nn.Module) -> None:
        """Move a target network a share `tau` of the way to the live one."""
        slow, fast = runs(target.parameters()), runs(live.parameters())
        if list(map(len, slow)) != list(map(len, fast)):  # they lie differently in memory
            slow, fast = list(target.parameters()), list(live.parameters())
        for behind, ahead in zip(slow, fast, strict=True):
            behind.lerp_(ahead, self.tuning.tau)
