"""Demonstrations as a share of every replayed batch (RLPD, Ball et al., 2023)."""

import logging
from enum import IntEnum

import numpy as np
from attrs import define

from envs_api.steps import Array
from trainers.algorithms.parts.reward_check import RewardCheck
from trainers.engine.context import Context
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.trajectory import Trajectories, positions_within
from trainers.experience.update_buffer import UpdateBuffer
from trainers.settings.rewards import CloningSettings

log = logging.getLogger(__name__)

SHARE = 0.25
_OPENING_STEPS = 10


class Trust(IntEnum):
    """In the recorded rewards."""

    UNDECIDED = 0
    TRUSTED = 1
    DISTRUSTED = -1


@define
class DemonstrationState:
    trust: Trust = Trust.UNDECIDED


def _as_experience(context: Context, settings: CloningSettings) -> Trajectories:
    """The demonstrations, with the columns that only live play has."""
    recorded = context.demonstrations(settings)
    rows, memory = AgentBuffer(recorded.rows.columns), context.settings.network_settings.memory
    rows[keys.STEPS_LEFT], rows[keys.RAW_CONTINUOUS] = recorded.steps_left(), rows[keys.CONTINUOUS]
    rows[keys.WORKER] = rows[keys.AGENT]
    rows[keys.MEMORY] = np.zeros((len(rows), memory.memory_size if memory else 0), np.float32)
    return Trajectories(rows)


def _opening_rewards(trajectories: Trajectories) -> Array:
    """Episodes start alike whoever plays, so there the game's and a recording's can be compared."""
    sizes = trajectories.lengths + 1
    begins = np.repeat(trajectories.rows[keys.FIRST][trajectories.starts], sizes)
    early = begins & (positions_within(sizes) < _OPENING_STEPS) & trajectories.is_step
    return np.asarray(trajectories.game_rewards[early])


def plainly_differ(recorded: Array, live: Array) -> bool:
    """Whether the game never pays a reward of the usual recorded one's sign and rough size. A game
    that seldom pays cannot show that.
    """
    if not (len(recorded) and len(live) and np.median(abs(live))):
        return False
    usual = sorted(recorded, key=abs)[(len(recorded) - 1) // 2]
    low, high = sorted([usual / 10, usual * 10])
    return not ((low <= live) & (live <= high)).any()


class DemonstrationReplay:
    """Recorded rewards are used only once they have been compared with the game's."""

    def __init__(self, context: Context, settings: CloningSettings) -> None:
        self._path = settings.demo_path
        self._state = context.saved("demonstrations", DemonstrationState())
        self.all_episodes = episodes = _as_experience(context, settings)
        self.episodes = episodes  # those that have rewards
        self._live_rewards: list[Array] = []
        played = episodes.lengths > 0
        paid = episodes.sums(abs(episodes.game_rewards)[:, None])[:, 0] > 0
        if "extrinsic" not in context.settings.reward_signals:
            self._state.trust = Trust.TRUSTED  # nothing reads them
        elif not paid[played].all():
            log.warning(
                "%s: %d of %d episodes have no rewards, so they are cloned and not replayed.",
                *(self._path, np.count_nonzero(played & ~paid), np.count_nonzero(played)),
            )
            kept = np.flatnonzero(np.repeat(paid, episodes.lengths + 1))
            self.episodes = Trajectories(episodes.rows.take(kept))
            if not len(kept):
                self._state.trust = Trust.DISTRUSTED
        is_read = "extrinsic" in context.settings.reward_signals and self.episodes.steps
        self._check = RewardCheck(context.spec, self.episodes) if is_read else None
        self.buffer = UpdateBuffer.holding(self.episodes, context.sequence_length, context.device)

    @property
    def is_trusted(self) -> bool:
        return self._state.trust is Trust.TRUSTED and self.episodes.steps > 0

    @property
    def is_distrusted(self) -> bool:
        return self._state.trust is Trust.DISTRUSTED

    def observe(self, trajectories: Trajectories, *, decide: bool) -> None:
        check = None if self.is_distrusted else self._check
        if check and (unpaid := check.contradicted(trajectories)):
            self._state.trust = Trust.DISTRUSTED
            log.warning(
                "%s: the game does not pay its reward of %.3g for the same step, so its episodes "
                "are cloned and not replayed. Record them again in the game as it is now.",
                *(self._path, unpaid),
            )
        if self._state.trust:
            return
        self._live_rewards.append(_opening_rewards(trajectories))
        if not decide:
            return
        recorded, live = _opening_rewards(self.episodes), np.concatenate(self._live_rewards)
        self._state.trust = Trust.DISTRUSTED if plainly_differ(recorded, live) else Trust.TRUSTED
        if not self.is_trusted:
            log.warning(
                "%s: its episodes begin with rewards near %.3g, and the game's near %.3g, so they "
                "are cloned and not replayed. Record them again in the game as it is now.",
                *(self._path, np.median(recorded), np.median(live)),
            )
