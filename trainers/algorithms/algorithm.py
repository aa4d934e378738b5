"""The contract between an algorithm and the runtime."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

from torch import nn

from envs_api.specs import BehaviorSpec
from envs_api.steps import Array
from trainers.algorithms.parts.restoring import StoredWeights, restore_weights
from trainers.engine.context import Context
from trainers.experience.keys import Key
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.networks.actor import Actor
from trainers.settings.hyperparameters import Hyperparameters
from trainers.settings.network import NetworkSettings

log = logging.getLogger(__name__)


class Algorithm(nn.Module, ABC):
    """Networks and their update. It knows nothing of games, and touches no file itself.

    All it must remember is in its `state_dict`, its `replay` buffer and the context's states.
    """

    #: The class of a plug-in's `hyperparameters`.
    Settings: ClassVar[type[Hyperparameters]] = Hyperparameters
    squashed: ClassVar[bool] = False  # whether continuous actions pass through tanh
    #: How many steps may wait to be observed while an update runs beside the game.
    tolerable_backlog = 0

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context, self.tuning = context, context.settings.hyperparameters
        self.actor = self.make_actor(context.spec, context.settings.network_settings)
        self.replay: UpdateBuffer | None = None
        self.horizon = context.settings.time_horizon  # the most steps in a trajectory
        #: The columns that each row should also carry for the agent's groupmates.
        self.groupmate_columns: Sequence[Key] = ()
        #: The steps at which the games are reset, if their first episodes are still open.
        self.early_resets: Sequence[int] = ()

    @classmethod
    def make_actor(cls, spec: BehaviorSpec, settings: NetworkSettings) -> Actor:
        return Actor(spec, settings, squashed=cls.squashed)

    @classmethod
    def has_batch_norm(cls, settings: NetworkSettings) -> bool:
        """Whether its actor does, unless `batch_norm` is stated."""
        return False

    def restore(self, stored: StoredWeights) -> None:
        """All that it stored itself, or from another algorithm the parts that all have."""
        settings = self.context.settings
        if stored.trainer_type != settings.trainer_type:
            log.info(
                "%s is a %s run, whose critics and optimisers stay behind.",
                *(stored.source, stored.trainer_type),
            )
            stored = stored.only("actor", "signals")
        if set(stored.reward_signals) - settings.reward_signals.keys():
            # Their heads' moments would go to whichever signals took their places.
            stored = stored.without("optimizer", "critic_optimizer")
        restore_weights(self, stored)

    def exploration(self) -> float | None:
        """What scales the chance of held random actions now, if it can learn from those."""
        return None

    def use_spare_time(self) -> bool:
        """Make a little more work due, if any would pay. Asked while a game keeps it waiting."""
        return False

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
