"""The columns that pass between a game and a policy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envs_api.errors import TiltyardError
from envs_api.specs import ActionSpec, BehaviorSpec

Array = NDArray[Any]


@dataclass(slots=True)
class Actions:
    """One row for each agent that asked for a decision, in the order of its `Steps`."""

    continuous: Array  # float32 [agents, continuous], from -1 to 1
    discrete: Array  # int64 [agents, branches]

    @classmethod
    def zeros(cls, spec: ActionSpec, agents: int) -> Self:
        return cls(
            np.zeros((agents, spec.continuous), np.float32),
            np.zeros((agents, len(spec.branches)), np.int64),
        )

    @classmethod
    def idle(cls, steps: "Steps") -> Self:
        """Zeros, and the first allowed choice of each branch."""
        actions = cls.zeros(steps.spec.actions, len(steps))
        for branch, part in enumerate(steps.spec.actions.branch_slices):
            actions.discrete[:, branch] = steps.action_mask[:, part].argmax(axis=1)
        return actions

    @classmethod
    def random(cls, steps: "Steps", random: np.random.Generator) -> Self:
        """Uniform, among what is allowed."""
        actions = cls.zeros(steps.spec.actions, len(steps))
        actions.continuous[:] = random.uniform(-1, 1, actions.continuous.shape)
        scores = random.random(steps.action_mask.shape) * steps.action_mask
        for branch, part in enumerate(steps.spec.actions.branch_slices):
            actions.discrete[:, branch] = scores[:, part].argmax(axis=1)
        return actions

    @classmethod
    def concatenate(cls, parts: Sequence["Actions"]) -> "Actions":
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.continuous for part in parts]),
            np.concatenate([part.discrete for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.continuous)

    def __getitem__(self, rows: slice | Array) -> "Actions":
        return Actions(self.continuous[rows], self.discrete[rows])

    def __setitem__(self, rows: int | Array, given: "Actions") -> None:
        self.continuous[rows], self.discrete[rows] = given.continuous, given.discrete


@dataclass(slots=True)
class Steps:
    """One behavior's entries from one exchange, a row for each.

    In an exchange, rows that end an episode come first and take no action; the rest ask for a
    decision. An agent has at most one of each, so its old episode closes before its new one opens.
    """

    spec: BehaviorSpec
    agent_id: Array  # int64
    observations: list[Array]  # one [rows, *shape] array for each sensor
    reward: Array  # float32, earned since the agent's previous row
    terminated: Array  # bool: a terminal state, whose value is not bootstrapped
    truncated: Array  # bool: cut off, such as by a time limit
    action_mask: Array  # bool [rows, choices]; True is allowed
    group_id: Array  # int64; 0 is no group
    group_reward: Array  # float32
    #: Where wrappers change rewards or episodes: at an ending, the whole game's own return, or NaN
    #: if that game goes on, as after one life of several.
    score: Array | None = None

    @classmethod
    def of(
        cls,
        spec: BehaviorSpec,
        agent_id: ArrayLike,
        observations: Sequence[Array],
        *,
        reward: ArrayLike | None = None,
        terminated: ArrayLike | None = None,
        truncated: ArrayLike | None = None,
        action_mask: ArrayLike | None = None,
        group_id: ArrayLike | None = None,
        group_reward: ArrayLike | None = None,
    ) -> Self:
        """Steps in the standard dtypes. Columns left out are zero, and masks allow everything."""
        ids = np.asarray(agent_id, np.int64)
        column = partial(_column, len(ids))
        if action_mask is None:
            action_mask = np.ones((len(ids), spec.actions.choices), bool)
        return cls(
            spec,
            ids,
            [np.asarray(o, s.dtype) for o, s in zip(observations, spec.observations, strict=True)],
            column(reward, np.float32),
            column(terminated, bool),
            column(truncated, bool),
            column(action_mask, bool),
            column(group_id, np.int64),
            column(group_reward, np.float32),
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Steps"]) -> "Steps":
        """The rows of all parts, in the order given."""
        if len(parts) == 1:
            return parts[0]
        sensors = zip(*(part.observations for part in parts), strict=True)
        if len({part.score is None for part in parts}) > 1:  # those without have no endings
            parts = [replace(p, score=np.zeros(len(p))) if p.score is None else p for p in parts]
        columns = zip(*(part._other_columns() for part in parts), strict=True)
        return cls(
            parts[0].spec,
            np.concatenate([part.agent_id for part in parts]),
            [np.concatenate(sensor) for sensor in sensors],
            *(np.concatenate(column) for column in columns),
        )

    def __len__(self) -> int:
        return len(self.agent_id)

    def __getitem__(self, rows: slice | Array) -> "Steps":
        return Steps(
            self.spec,
            self.agent_id[rows],
            [sensor[rows] for sensor in self.observations],
            *(column[rows] for column in self._other_columns()),
        )

    def _other_columns(self) -> tuple[Array, ...]:
        outcome = self.reward, self.terminated, self.truncated
        score = () if self.score is None else (self.score,)
        return *outcome, self.action_mask, self.group_id, self.group_reward, *score

    @property
    def ends(self) -> Array:
        """Which rows end an episode, in either way."""
        return np.asarray(self.terminated | self.truncated)

    @property
    def endings(self) -> int:
        """How many rows end an episode."""
        return int(np.count_nonzero(self.ends))

    @property
    def deciding(self) -> "Steps":
        """The rows that ask for an action."""
        return self[~ends] if (ends := self.ends).any() else self

    def require_finite(self, source: str) -> None:
        """Refuse NaN and infinity, saying exactly where in `source` they are."""
        for index, column in enumerate((*self.observations, self.reward, self.group_reward)):
            if column.dtype == np.uint8 or (finite := np.isfinite(column)).all():
                continue
            row, *place = np.argwhere(~finite)[0].tolist()
            sensors = len(self.observations)
            if index < sensors:
                what = f"index {', '.join(map(str, place))} of {self.spec.sensor_label(index)}"
            else:
                what = "its reward" if index == sensors else "its group reward"
            raise TiltyardError(
                f"{source}: agent {self.agent_id[row]} has {column[row, *place]} in {what}. "
                "Observations and rewards must be finite: look in the game for a division by "
                "zero, or for physics that has blown up."
            )


def _column(rows: int, values: ArrayLike | None, dtype: type) -> Array:
    return np.zeros(rows, dtype) if values is None else np.asarray(values, dtype)


def as_values(observation: Array) -> Array:
    """A sensor's data as the float32 values it stands for."""
    return observation / np.float32(255) if observation.dtype == np.uint8 else observation
