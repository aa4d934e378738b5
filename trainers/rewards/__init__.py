"""Reward signals, and the set of them that one behavior learns from."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from envs_api.steps import Array
from trainers.engine.context import Context
from trainers.engine.step import Tensors, evaluate
from trainers.experience.trajectory import EpisodeTotals, Trajectories
from trainers.experience.update_buffer import Batch, UpdateBuffer
from trainers.maths.distributions import join
from trainers.rewards.curiosity import Curiosity
from trainers.rewards.extrinsic import Extrinsic
from trainers.rewards.gail import GAIL
from trainers.rewards.rnd import RND
from trainers.rewards.signal import LearnedSignal, RewardSignal

__all__: list[str] = []

SignalKinds = Mapping[str, Callable[[Context, Any], RewardSignal]]

SIGNALS: SignalKinds = {"extrinsic": Extrinsic, "gail": GAIL, "curiosity": Curiosity, "rnd": RND}


class RewardSignals(nn.Module):
    """All of a behavior's signals. Their columns are always in the order of `names`."""

    gammas: Tensor
    episodic: Tensor

    def __init__(self, context: Context, kinds: SignalKinds = SIGNALS) -> None:
        super().__init__()
        self._context, self._totals = context, EpisodeTotals()
        self.names = list(context.settings.reward_signals)
        for name, settings in context.settings.reward_signals.items():
            self.add_module(name, kinds[name](context, settings))
        self.register_buffer("gammas", torch.tensor([s.gamma for s in self]), persistent=False)
        self.register_buffer("episodic", torch.tensor([s.episodic for s in self]), persistent=False)
        self.any_learned = any(isinstance(signal, LearnedSignal) for signal in self)

    def __iter__(self) -> Iterator[RewardSignal]:
        return (child for child in self.children() if isinstance(child, RewardSignal))

    @torch.no_grad()
    def rewards(self, batch: Tensors) -> Tensor:
        return join([signal.reward(batch).unsqueeze(1) for signal in self])

    def discounts(self, terminated: Tensor) -> Tensor:
        """[rows, signals]: each signal's γ, or 0 where the episode's end is the end of it."""
        return self.gammas * (~(terminated.unsqueeze(1) & self.episodic)).float()

    def score(self, buffer: UpdateBuffer) -> Array:
        """The rewards of every row of new experience. Episode totals go to the statistics."""
        context = self._context
        batches = buffer.in_order(context.evaluation_rows)
        rewards = evaluate(self.rewards, batches, context.compute).cpu().numpy()
        totals = [t for t in self._totals.add(buffer.trajectories(), rewards) if t is not None]
        self.report("Reward", np.reshape(totals, (-1, len(self.names))))
        return rewards

    def report(self, what: str, values: Array) -> None:
        for name, column in zip(self.names, values.T, strict=True):
            self._context.tally.add_values(f"Policy/{name.capitalize()} {what}", column)

    def observe(self, trajectories: Trajectories) -> None:
        for signal in self:
            signal.observe(trajectories)

    def learn(self, batch: Batch) -> None:
        if self.any_learned:
            for signal in self:
                signal.learn(batch)
