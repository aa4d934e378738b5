"""Whether the game still pays what demonstrations recorded, judged where play repeats their steps.

This sees a changed reward however seldom it is paid, as soon as the clone gets there.
"""

import numpy as np

from envs_api.specs import BehaviorSpec
from envs_api.steps import Array, as_values
from trainers.experience import keys
from trainers.experience.trajectory import Trajectories

_MOST_STEPS = 256  # recorded ones, those with the largest rewards
_NEAR = 0.25  # the root mean square of two like steps' differences, in the recording's deviations
_ENOUGH = 16  # live steps like a recorded one
_FACTOR = 2  # by which rewards that agree may differ


class RewardCheck:
    def __init__(self, spec: BehaviorSpec, recorded: Trajectories) -> None:
        self._vectors = [i for i, sensor in enumerate(spec.observations) if sensor.is_vector]
        values, outcomes, rewards = self._describe(recorded)
        self._scale = values.std(axis=0) + 1e-2
        kept = np.argsort(-abs(rewards))[: min(np.count_nonzero(rewards), _MOST_STEPS)]
        self._values, self._outcomes = values[kept] / self._scale, outcomes[kept]
        self.rewards = rewards[kept]
        self._like, self._agreeing = np.zeros((2, len(kept)), np.int64)

    def contradicted(self, live: Trajectories) -> float | None:
        """Take in more play. Gives a recorded reward that the game does not pay, once such rewards
        outweigh those that it does.
        """
        if not self._vectors:
            return None
        values, outcomes, rewards = self._describe(live)
        values, recorded = values / self._scale, self._values
        squares = (
            (values**2).sum(axis=1)[:, None] - 2 * values @ recorded.T + (recorded**2).sum(axis=1)
        )
        is_like = squares < _NEAR**2 * values.shape[1]
        is_like &= (outcomes[:, None] == self._outcomes).all(axis=2)
        ratios = rewards[:, None] / self.rewards
        self._like += is_like.sum(axis=0)
        self._agreeing += (is_like & (ratios >= 1 / _FACTOR) & (ratios <= _FACTOR)).sum(axis=0)
        wrong = self.rewards[(self._like >= _ENOUGH) & (self._agreeing == 0)]
        is_outweighed = abs(wrong).sum() > abs(self.rewards[self._agreeing > 0]).sum()
        return float(wrong[0]) if is_outweighed else None

    def _describe(self, trajectories: Trajectories) -> tuple[Array, Array, Array]:
        """For each step: what must be near, what must be equal, and its reward."""
        rows, steps = trajectories.rows, np.flatnonzero(trajectories.is_step)
        seen = [as_values(rows[keys.observation(i)]) for i in self._vectors]
        none = np.zeros((len(rows), 0))
        values = [v[steps + later] for v in seen for later in (0, 1)]
        values.append(rows.columns.get(keys.CONTINUOUS, none)[steps])
        outcomes = np.c_[rows.columns.get(keys.DISCRETE, none), rows[keys.TERMINATED]][steps]
        return np.hstack(values), outcomes, trajectories.game_rewards[steps]
