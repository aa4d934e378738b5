"""A discount that suits the time over which a game pays.

Where rewards come at a steady rate, a short horizon ranks policies as their scores do, and is much
quicker to learn from. Where one stretch of a long episode decides its return, it does not: the
policy takes an early gain at the cost of the rest, or never feels a late one.
"""

from collections import defaultdict, deque
from statistics import median

import numpy as np
from attrs import define

from envs_api.steps import Array
from trainers.engine.context import Context
from trainers.experience.trajectory import Trajectories
from trainers.rewards.signals import RewardSignals

_EPISODES, _FEWEST_EPISODES = 16, 8  # the latest ones that paid anything
_CLEARLY_LONGER = 2  # times the usual horizon


def reward_spacing(rewards: Array, stretch: int) -> float:
    """An episode's steps, over the effective number of stretches that its return comes from."""
    sums = abs(np.add.reduceat(rewards, np.arange(0, len(rewards), stretch), dtype=np.float64))
    return float(len(rewards) * (sums**2).sum() / sums.sum() ** 2) if sums.any() else 0.0


@define
class HorizonState:
    is_long: bool = False  # for good, since a far-sighted policy may then be paid steadily
    episode_steps: float = 0.0


class Horizon:
    """Raises the game's γ, up to `max_gamma`, so that such episodes are seen whole."""

    def __init__(self, context: Context, signals: RewardSignals, max_gamma: float | None) -> None:
        paid = context.settings.reward_signals.get("extrinsic")
        gammas = (paid.gamma, max_gamma) if paid and max_gamma else (0, 0)
        self._least, self._most = (1 / max(1 - gamma, 1e-6) for gamma in gammas)  # in steps
        self._signals = signals
        #: Rewards must travel further back in as many updates, so returns take more steps.
        self.n_step_factor = 1
        self._state = context.saved("horizon", HorizonState())
        self._open: dict[int, list[Array]] = defaultdict(list)  # rewards, by agent
        self._recent: deque[tuple[float, int]] = deque(maxlen=_EPISODES)  # spacings and lengths

    def observe(self, trajectories: Trajectories) -> None:
        if self._most <= self._least:
            return
        pieces = np.split(trajectories.game_rewards, trajectories.starts[1:])
        for (agent, first, ended), piece in zip(trajectories.outline(), pieces, strict=True):
            if first:
                self._open.pop(agent, None)
            self._open[agent].append(piece[:-1])
            # Some games never end an episode.
            if ended or sum(map(len, self._open[agent])) > _CLEARLY_LONGER * self._most:
                self._add_episode(np.concatenate(self._open.pop(agent)))
        if self._state.is_long:
            steps = np.clip(self._state.episode_steps, self._least, self._most)
            self._signals.set_gamma("extrinsic", 1 - 1 / float(steps))
            self.n_step_factor = int(np.sqrt(steps / self._least))

    def _add_episode(self, rewards: Array) -> None:
        if spacing := reward_spacing(rewards, round(self._least)):
            self._recent.append((spacing, len(rewards)))
        if len(self._recent) >= _FEWEST_EPISODES:
            spacing, self._state.episode_steps = map(median, zip(*self._recent, strict=True))
            self._state.is_long |= spacing > _CLEARLY_LONGER * self._least
