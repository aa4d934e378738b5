"""What a behavior's experience has been like, kept cheaply enough to watch all the time."""

import math
from collections import deque
from collections.abc import Mapping

import numpy as np

from envs_api.specs import BehaviorSpec, ObservationSpec
from envs_api.steps import Array, as_values
from trainers.experience import keys
from trainers.experience.trajectory import Trajectories
from trainers.monitoring.statistics import SUCCESS

_SAMPLED_ROWS, _SAMPLED_CUTS = 64, 32  # from each arrival, and how many arrivals
_RECENT_EPISODES = 32
_ENTROPY_STEPS = 250  # over which the recent entropy is averaged


class Range:
    """The least and the most of each column so far, and a sample of recent rows."""

    def __init__(self, size: int) -> None:
        self.least, self.most = np.full(size, np.inf), np.full(size, -np.inf)
        self._recent: deque[Array] = deque(maxlen=_SAMPLED_CUTS)

    def add(self, rows: Array) -> None:
        np.minimum(self.least, rows.min(axis=0), out=self.least)
        np.maximum(self.most, rows.max(axis=0), out=self.most)
        self._recent.append(rows[:: len(rows) // _SAMPLED_ROWS + 1].copy())

    @property
    def recent(self) -> Array:
        return np.concatenate(self._recent)


class SensorStatistics:
    """Of one sensor. Only a vector is followed in full, which would cost too much for the rest."""

    def __init__(self, sensor: ObservationSpec) -> None:
        self.sensor, self.has_varied = sensor, not math.prod(sensor.shape)
        self.range = Range(sensor.shape[0]) if sensor.is_vector and sensor.shape[0] else None
        self.first: Array | None = None

    def add(self, rows: Array) -> None:
        if self.range:
            self.range.add(as_values(rows))
        if not self.has_varied:
            self.first = rows[0].copy() if self.first is None else self.first
            self.has_varied = bool((rows != self.first).any())


class RunStatistics:
    """Since this process began."""

    def __init__(self, spec: BehaviorSpec, first_update: int) -> None:
        self.first_update = first_update
        self.sensors = [SensorStatistics(sensor) for sensor in spec.observations]
        self.actions = Range(spec.actions.continuous) if spec.actions.continuous else None
        self.steps = self.episodes = self.timeouts = 0
        self.agents: set[int] = set()  # those that have played, until an episode ends
        self.rewards = self.returns = math.inf, -math.inf  # the least and the most
        self.has_group_reward = False
        self.recent_timeouts: deque[bool] = deque(maxlen=_RECENT_EPISODES)
        self.successes: dict[str, float] = {}  # the most that each of the game's rates has been
        self.entropies: list[float] = []  # the first, and the recent mean

    def observe(self, trajectories: Trajectories) -> None:
        rows, is_step, steps = trajectories.rows, trajectories.is_step, trajectories.steps
        self.steps += steps
        timed_out = trajectories.at_end(keys.TRUNCATED)[trajectories.ends_episode].tolist()
        self.timeouts += sum(timed_out)
        self.recent_timeouts += timed_out
        entropy = float(rows[keys.ENTROPY][is_step].sum()) / steps
        self.entropies = self.entropies or [entropy] * 2
        self.entropies[1] += min(steps / _ENTROPY_STEPS, 1) * (entropy - self.entropies[1])
        for index, sensor in enumerate(self.sensors):
            sensor.add(rows[keys.observation(index)])
        if self.actions:
            self.actions.add(rows[keys.CONTINUOUS][is_step])
        rewards = trajectories.game_rewards[is_step]
        self.rewards = min(self.rewards[0], rewards.min()), max(self.rewards[1], rewards.max())
        self.has_group_reward = self.has_group_reward or bool(rows[keys.GROUP_REWARD].any())
        if not self.episodes:
            self.agents.update(rows[keys.AGENT][trajectories.starts].tolist())

    def add_episode(self, earned: float) -> None:
        self.episodes += 1
        self.returns = min(self.returns[0], earned), max(self.returns[1], earned)

    def add_summary(self, summary: Mapping[str, float]) -> None:
        for tag in filter(SUCCESS.search, summary):
            self.successes[tag] = max(self.successes.get(tag, 0), abs(summary[tag]))
