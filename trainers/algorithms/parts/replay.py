"""Filling a replay buffer, pacing gradient steps to the game's, and drawing their batches."""

import math
from collections.abc import Iterator

from attrs import define
from torch import Tensor

from trainers.algorithms.parts.demonstration_replay import SHARE, DemonstrationReplay
from trainers.algorithms.parts.lag import report_lag
from trainers.engine.context import Context
from trainers.experience import keys
from trainers.experience.batch import Batch, JoinedBatch
from trainers.experience.priorities import PrioritizedReplay
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.rewards.signals import RewardSignals
from trainers.settings.hyperparameters import OffPolicyHyperparameters, QLearningHyperparameters

_REFILL_BATCHES = 100
_SPARE_UPDATES = 8
_UPDATES_BEHIND = 200  # gradient steps that learning may owe when it runs beside the game


@define
class ReplayState:
    most_held: int = 0  # steps, in the buffer
    paced_steps: int = 0  # that gradient steps have been owed for
    owed: float = 0.0  # gradient steps
    owed_to_signals: float = 0.0


class ReplayPacer:
    def __init__(self, context: Context, signals: RewardSignals, sequence_length: int) -> None:
        tuning = context.settings.hyperparameters
        assert isinstance(tuning, OffPolicyHyperparameters)
        self._context, self._signals, self._tuning = context, signals, tuning
        self.state = context.saved("replay", ReplayState())
        self.backlog = math.ceil(_UPDATES_BEHIND * tuning.steps_per_update)
        # Room for `buffer_size` steps, and the closing rows of trajectories of full length.
        steps = max(tuning.buffer_size, 2 * tuning.batch_size)
        layout = sequence_length, steps + steps // context.settings.time_horizon + 1, context.device
        alpha = tuning.priority_alpha if isinstance(tuning, QLearningHyperparameters) else 0
        self.buffer = PrioritizedReplay(*layout, alpha) if alpha else UpdateBuffer(*layout)
        self.demonstrations = None
        if (
            cloning := context.settings.behavioral_cloning
        ) and context.settings.replays_demonstrations:
            self.demonstrations = DemonstrationReplay(context, cloning)

    def store(self, trajectories: Trajectories, step: int) -> Tensor:
        """Returns each row's rewards."""
        tuning, state = self._tuning, self.state
        self._signals.observe(trajectories)
        rewards = self._signals.score(
            UpdateBuffer.holding(trajectories, device=self._context.device)
        )
        # A return stops short of a random action, or the policy would be blamed for what that does
        # and keep far from all danger. Memory needs its sequences whole.
        stops = trajectories.rows.columns.get(keys.HOLD_BEGINS)
        has_memory = self._context.settings.network_settings.memory
        trajectories.rows[keys.STEPS_LEFT] = trajectories.steps_left(None if has_memory else stops)
        self.buffer.append(trajectories)
        report_lag(self._context, trajectories)
        if self.demonstrations:
            self.demonstrations.observe(
                trajectories, decide=step > max(tuning.buffer_init_steps, tuning.batch_size)
            )
        if self.buffer.steps < self._refill:
            return rewards
        state.most_held = max(state.most_held, self.buffer.steps)
        counted = min(trajectories.steps, max(step - tuning.buffer_init_steps, 0))
        state.paced_steps += counted
        state.owed += counted / tuning.steps_per_update
        state.owed_to_signals += counted / tuning.reward_signal_steps_per_update
        return rewards

    @property
    def _refill(self) -> float:
        """A run resumed without its buffer first collects enough not to overfit, and owes nothing
        for that time.
        """
        tuning = self._tuning
        enough = max(_REFILL_BATCHES * tuning.batch_size, tuning.buffer_init_steps)
        return min(self.state.most_held, enough, tuning.buffer_size // 3)

    def is_due(self) -> bool:
        return self.state.owed >= 1 and self.buffer.steps >= self._tuning.batch_size

    def owe_more(self, taken: float, steps_per_update: float) -> bool:
        """Add a few gradient steps, unless those `taken` are already at this rate."""
        state = self.state
        allowed = state.paced_steps / steps_per_update - taken - state.owed
        if allowed < _SPARE_UPDATES or self.buffer.steps < max(
            self._tuning.batch_size, self._refill
        ):
            return False
        state.owed += _SPARE_UPDATES
        return True

    def take_owed(self) -> range:
        """The gradient steps to take now."""
        owed, self.state.owed = divmod(self.state.owed, 1)
        return range(int(owed))

    def sample(self, recency: float = 0) -> Batch | JoinedBatch:
        size, demonstrations = self._tuning.batch_size, self.demonstrations
        recorded = round(SHARE * size) if demonstrations and demonstrations.is_trusted else 0
        live = self.buffer.sample(size - recorded, recency)
        if not (demonstrations and recorded):
            return live
        return JoinedBatch(live, demonstrations.buffer.sample(recorded))

    def train_signals(self) -> Iterator[None]:
        owed, self.state.owed_to_signals = divmod(self.state.owed_to_signals, 1)
        for _ in range(int(owed)):
            if self._signals.any_learned:
                self._signals.learn(self.buffer.sample(self._tuning.batch_size))
                yield
