"""The set of reward signals that one behavior learns from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainers.engine.context import Context
from trainers.engine.recording import require_recordable
from trainers.engine.step import Results, Tensors, evaluate
from trainers.experience.batch import Batch
from trainers.experience.device import upload
from trainers.experience.trajectory import EpisodeTotals, Outline, Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.distributions import join
from trainers.maths.losses import masked_mean
from trainers.rewards.curiosity import Curiosity
from trainers.rewards.discriminator import Discriminator
from trainers.rewards.extrinsic import Extrinsic
from trainers.rewards.gail import GAIL
from trainers.rewards.outcome_gail import OutcomeGAIL
from trainers.rewards.rnd import RND
from trainers.rewards.signal import RewardSignal
from trainers.settings.plugins import SIGNAL_GROUP, Registry
from trainers.settings.rewards import GAILSettings, RewardForm, Scaling

SignalKind = Callable[[Context, Any], RewardSignal]


def _gail(context: Context, settings: GAILSettings) -> RewardSignal:
    return (OutcomeGAIL if settings.reward_form is RewardForm.OUTCOME else GAIL)(context, settings)


SIGNALS = Registry[SignalKind](
    SIGNAL_GROUP,
    {
        "extrinsic": Extrinsic,
        "gail": _gail,
        "curiosity": Curiosity,
        "rnd": RND,
        "discriminator": Discriminator,
    },
)


def _tag(signal: str, what: str) -> str:
    return f"Policy/{signal.capitalize()} {what}"


def _shaped(signals: Iterable[RewardSignal], rewards: Sequence[Tensor], batch: Tensors) -> Tensor:
    pairs = zip(signals, rewards, strict=True)
    return join([(s.strength * s.shaping(reward, batch)).unsqueeze(1) for s, reward in pairs])


class RewardSignals(nn.Module):
    """All of a behavior's signals. Their columns are always in the order of `names`."""

    gammas: Tensor
    episodic: Tensor

    def __init__(self, context: Context, extrinsic: SignalKind = Extrinsic) -> None:
        super().__init__()
        self.context, self._totals = context, EpisodeTotals()
        self.names = list(context.settings.reward_signals)
        #: Those that `rewards`, `discounts` and `tagged` are of. The others still learn and report.
        self.in_use = self.names
        for name, settings in context.settings.reward_signals.items():
            kind = extrinsic if name == "extrinsic" else SIGNALS[name]
            self.add_module(name, signal := kind(context, settings))
            if settings.normalize is Scaling.RETURNS:
                context.saved(f"{name} returns", signal.shaping.running_sums)
        self.register_buffer("gammas", torch.tensor([s.gamma for s in self]), persistent=False)
        self.register_buffer("episodic", torch.tensor([s.episodic for s in self]), persistent=False)
        self.any_learned = any(type(signal).learn is not RewardSignal.learn for signal in self)

    def __iter__(self) -> Iterator[RewardSignal]:
        return (child for child in self.children() if isinstance(child, RewardSignal))

    @torch.no_grad()
    def rewards(self, batch: Tensors) -> Tensor:
        """[rows, signals], after clipping, normalising and strength."""
        require_recordable(*self)
        used = [s for name, s in zip(self.names, self, strict=True) if name in self.in_use]
        return _shaped(used, [signal.reward(batch) for signal in used], batch)

    def select(self, values: Tensor) -> Tensor:
        """Of a value for each signal, those of the signals in use."""
        if self.in_use == self.names:
            return values
        return torch.stack([values[self.names.index(name)] for name in self.in_use])

    def set_gamma(self, name: str, gamma: float) -> None:
        index = self.names.index(name)
        list(self)[index].gamma = self.gammas[index] = gamma
        self.context.metrics.add_values(_tag(name, "Discount"), np.array([gamma]))

    def discounts(self, terminated: Tensor) -> Tensor:
        """[rows, signals]: each signal's γ, or 0 at a termination if it is episodic."""
        ends = terminated.unsqueeze(1) & self.select(self.episodic)
        return self.select(self.gammas) * (~ends).float()

    def score(self, buffer: UpdateBuffer) -> Tensor:
        """The rewards of every row of new experience. Episode totals go to the statistics."""
        context, trajectories = self.context, buffer.trajectories()
        unshaped = evaluate(
            lambda batch: join([signal.reward(batch).unsqueeze(1) for signal in self]),
            buffer.in_order(context.evaluation_rows),
            context.compute,
        ).unbind(1)
        for signal, reward in zip(self, unshaped, strict=True):
            signal.shaping.observe(reward, trajectories)
        rewards = _shaped(self, unshaped, Tensors(trajectories.rows, context.device))
        # A step's reward goes to its trajectory's sum, and any other row's to a spare one.
        owners = np.repeat(np.arange(len(trajectories)), trajectories.lengths + 1)
        owners[~trajectories.is_new] = len(trajectories)
        sums = rewards.new_zeros(len(trajectories) + 1, len(self.names))
        sums.index_add_(0, upload(owners, context.device), rewards)
        context.metrics.defer(partial(self._report_episodes, trajectories.outline(), sums[:-1]))
        return rewards

    def report(self, what: str, values: Tensor, mask: Tensor | None) -> None:
        self.context.metrics.add(self.tagged(what, values, mask))

    def tagged(self, what: str, values: Tensor, mask: Tensor | None) -> Results:
        """The mean of each signal's column, under its tag."""
        columns = zip(self.in_use, values.unbind(1), strict=True)
        return {_tag(name, what): masked_mean(column, mask) for name, column in columns}

    def _report_episodes(self, outline: list[Outline], sums: Tensor) -> None:
        totals = [t for t in self._totals.add(outline, sums.cpu().numpy()) if t is not None]
        for name, column in zip(self.names, np.transpose(totals), strict=False):
            self.context.metrics.add_values(_tag(name, "Reward"), column)

    def observe(self, trajectories: Trajectories) -> None:
        for signal in self:
            signal.observe(trajectories)

    def learn(self, batch: Batch) -> None:
        if self.any_learned:
            for signal in self:
                signal.learn(batch)
