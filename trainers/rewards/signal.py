"""The base classes of reward signals."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from torch import Tensor, nn

from trainers.engine.adam import Adam
from trainers.engine.context import Context
from trainers.engine.step import Results, Step, Tensors
from trainers.experience.batch import Batch
from trainers.experience.trajectory import Trajectories
from trainers.networks.preprocessing import ObservationPreprocessor
from trainers.rewards.shaping import Shaping
from trainers.settings.rewards import LearnedSignalSettings, SignalSettings


class RewardSignal(nn.Module, ABC):
    """Gives a batch a reward column. It has its own discount, and its own head in each critic."""

    #: False if the signal's value is bootstrapped past a termination (non-episodic returns).
    episodic = True
    #: A bound on the absolute discounted return, if one is known.
    largest_return: float | None = None
    #: The class of a plug-in's section under `reward_signals`.
    Settings: ClassVar[type[SignalSettings]] = SignalSettings

    def __init__(self, context: Context, settings: SignalSettings) -> None:
        super().__init__()
        self.context, self.gamma, self.strength = context, settings.gamma, settings.strength
        self.settings, self.shaping = settings, Shaping(settings)
        if settings.episodic is not None:
            self.episodic = settings.episodic

    @abstractmethod
    def reward(self, batch: Tensors) -> Tensor:
        """[rows], before clipping, normalising and strength."""

    def observe(self, trajectories: Trajectories) -> None:
        """See new experience as it arrives."""

    def learn(self, batch: Batch) -> None:
        """Take one gradient step, if there is anything to learn."""


class LearnedSignal(RewardSignal):
    """A signal with networks, which `loss` trains at a constant rate."""

    def __init__(self, context: Context, settings: LearnedSignalSettings) -> None:
        super().__init__(context, settings)
        self.senses = ObservationPreprocessor(context.spec, settings.network_settings)
        self._learning_rate = settings.learning_rate
        self._step = Step(self._gradient_step, context.compute)

    def optimise(self, parameters: Iterable[nn.Parameter]) -> None:
        self.optimizer = Adam(parameters, self._learning_rate)

    @abstractmethod
    def loss(self, *batches: Tensors) -> tuple[Tensor, Results]:
        """The loss on the batches that `batches` gives, and statistics to report."""

    def batches(self, experience: Batch) -> tuple[Batch, ...]:
        return (experience,)

    def observe(self, trajectories: Trajectories) -> None:
        self.senses.update(trajectories)

    def learn(self, batch: Batch) -> None:
        self.context.metrics.add(self._step(*self.batches(batch)))

    def _gradient_step(self, *batches: Tensors) -> Results:
        loss, statistics = self.loss(*batches)
        self.optimizer.minimise(loss)
        return statistics
