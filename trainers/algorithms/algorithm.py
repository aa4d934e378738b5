"""The contract between an algorithm and the runtime."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

from torch import Tensor, nn

from envs_api.specs import BehaviorSpec
from envs_api.steps import Array
from trainers.engine.adam import Adam
from trainers.engine.context import Context
from trainers.engine.step import evaluate
from trainers.experience import keys
from trainers.experience.keys import Key
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.schedules import LEARNING_RATE_FLOOR, scheduled
from trainers.networks.actor import Actor
from trainers.networks.body import Body
from trainers.settings.hyperparameters import Hyperparameters
from trainers.settings.network import NetworkSettings


class Algorithm(nn.Module, ABC):
    """Networks and their update. It does no I/O, and knows nothing of environments.

    All it must remember is in its `state_dict`, its `replay` buffer and the context's counters.
    """

    #: The class of a plug-in's `hyperparameters`.
    Settings: ClassVar[type[Hyperparameters]] = Hyperparameters
    has_pictures: ClassVar[bool] = False

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context, self.tuning = context, context.settings.hyperparameters
        self.actor = self.make_actor(context.spec, context.settings.network_settings)
        self.replay: UpdateBuffer | None = None

    @classmethod
    def make_actor(cls, spec: BehaviorSpec, settings: NetworkSettings) -> Actor:
        return Actor(spec, settings)

    @property
    def groupmate_columns(self) -> Sequence[Key]:
        """The columns that each row should also carry for the agent's groupmates."""
        return ()

    @property
    def horizon(self) -> int:
        """The most steps in a trajectory."""
        return self.context.settings.time_horizon

    def pictures(self) -> dict[str, Array]:
        """uint8 [height, width, 3] images for the next summary, by tag."""
        return {}

    @abstractmethod
    def observe(self, trajectories: Trajectories, step: int) -> None:
        """Take in new experience, which has brought the step count to `step`."""

    @abstractmethod
    def is_due(self) -> bool:
        """Whether `update` has work to do."""

    @abstractmethod
    def update(self, step: int) -> Iterator[None]:
        """Learn, yielding after each gradient step so that the caller may stop there."""

    @property
    def tolerable_backlog(self) -> int:
        """How many steps may wait to be observed while an update runs beside the game."""
        return 0

    def encode_all(self, body: Body, buffer: UpdateBuffer) -> Tensor:
        """Every row's features before the LSTM, without gradients."""
        return evaluate(
            lambda batch: body.encode(self.actor.senses.read(batch)),
            buffer.in_order(self.context.evaluation_rows),
            self.context.compute,
        )

    def report_lag(self, trajectories: Trajectories) -> None:
        """How many updates behind the policy was that collected these steps."""
        lag = (
            self.context.counters["updates"]
            - trajectories.rows[keys.POLICY_VERSION][trajectories.is_new]
        )
        self.context.metrics.add_values("Policy/Lag", lag)
        self.context.metrics.add_values("Policy/Largest Lag", lag.max())
        self.context.metrics.add_values("Policy/Least Lag", lag.min())

    def schedule_learning_rate(self, step: int, *optimizers: Adam) -> None:
        settings, tuning = self.context.settings, self.tuning
        rate = scheduled(
            tuning.learning_rate_schedule,
            tuning.learning_rate,
            LEARNING_RATE_FLOOR,
            step,
            settings.max_steps,
        )
        for optimizer in optimizers:
            optimizer.learning_rate.fill_(rate)
        self.context.metrics.add_values("Policy/Learning Rate", rate)
