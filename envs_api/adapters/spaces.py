"""Gymnasium spaces as specs, and their values as columns."""

import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from envs_api.adapters.sensors import Path, Sensor, branches
from envs_api.errors import TiltyardError, did_you_mean
from envs_api.specs import ActionSpec, BehaviorSpec, ImageLayout
from envs_api.steps import Actions, Array, Steps

log = logging.getLogger(__name__)

MASK = "action_mask"  # the conventional key, in an observation or in `info`
_UNBOUNDED = 1e9  # a bound this large counts as infinite
_Space = spaces.Space[Any]
_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Entry(NamedTuple):
    """One agent's report, as its environment gave it."""

    agent_id: int
    observation: Any
    info: Mapping[str, Any]
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False

    @property
    def ends(self) -> bool:
        return self.terminated or self.truncated


def _leaves(space: _Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from _leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from _leaves(part, (*path, index))
    else:
        yield path, space


def _unsupported(space: _Space) -> TiltyardError:
    return TiltyardError(
        f"The space {space} is not supported. Wrap the environment so that it uses Box, "
        "Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
    )


def _selected_leaves(space: _Space, keys: Sequence[str]) -> list[tuple[Path, Any]]:
    """The leaves under `keys`, or else all that can be learned from."""
    leaves = [(".".join(map(str, p)), p, leaf) for p, leaf in _leaves(space) if p != (MASK,)]
    names = [name for name, *_ in leaves]
    for key in keys:
        if not any(f"{name}.".startswith(f"{key}.") for name in names):
            choices = did_you_mean(key, names) if any(names) else "It is not a Dict."
            raise TiltyardError(f"The observation has no key '{key}'. {choices}")
    selected = []
    for name, path, leaf in leaves:
        if keys and not any(f"{name}.".startswith(f"{key}.") for key in keys):
            continue
        if isinstance(leaf, _LEAVES):
            selected.append((path, leaf))
        elif keys or not any(isinstance(other, _LEAVES) for *_, other in leaves):
            raise _unsupported(leaf)
        else:
            kind = type(leaf).__name__
            log.warning(
                "Leaving out the observation '%s': a %s cannot be learned from.", name, kind
            )
    return selected


def _bounds(box: spaces.Box) -> tuple[Array, Array]:
    """The bounds that the actions -1 and 1 are rescaled to."""
    low, high = box.low.astype(np.float64).ravel(), box.high.astype(np.float64).ravel()
    low = np.where(low > -_UNBOUNDED, low, np.where(high < _UNBOUNDED, high - 2, -1))
    return low, np.where(high < _UNBOUNDED, high, low + 2)


def _nest(space: _Space, leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, leaves) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(part, leaves) for part in space.spaces)
    return next(leaves)


class ActionPart(NamedTuple):
    """A leaf of an action space, which is `origin + unit * columns`."""

    path: Path
    space: Any
    columns: slice
    is_continuous: bool
    origin: Array
    unit: Array

    def members(self, actions: Actions) -> list[Any]:
        space = self.space
        if not self.is_continuous:
            values = actions.discrete[:, self.columns] + self.origin
        else:
            values = self.origin + self.unit * actions.continuous[:, self.columns].clip(-1, 1)
            values = values if space.dtype.kind == "f" else values.round()
            values = values.clip(space.low.ravel(), space.high.ravel())
        return list(values.astype(space.dtype).reshape(-1, *space.shape))


class SpaceAdapter:
    """Translates between one pair of spaces and a behavior's columns."""

    def __init__(
        self,
        observations: _Space,
        actions: _Space,
        layout: ImageLayout,
        keys: Sequence[str] = (),
        flat_sizes: Collection[int] = (),
    ) -> None:
        """The last three arguments are the fields of `ObservationOptions`."""
        self.observation_space, self.action_space = observations, actions
        selected = _selected_leaves(observations, keys)
        self.is_masked = False  # whether the game has given a mask yet
        self.sensors = [Sensor(path, leaf, layout, flat_sizes) for path, leaf in selected]
        self._mask_is_observed = MASK in getattr(observations, "spaces", ())
        self._continuous = 0
        self._branches: list[int] = []
        self.action_parts = [self._action_part(*leaf) for leaf in _leaves(actions)]
        self.spec = BehaviorSpec(
            tuple(sensor.spec for sensor in self.sensors),
            ActionSpec(self._continuous, tuple(self._branches)),
        )

    def steps(self, entries: Sequence[Entry]) -> Steps:
        """A row for each entry, those that end an episode first."""
        return self.records(sorted(entries, key=lambda entry: not entry.ends))

    def records(self, entries: Sequence[Entry]) -> Steps:
        """A row for each entry, in order."""
        ids, observations, infos, rewards, terminated, truncated = zip(*entries, strict=True)
        steps = Steps.of(
            self.spec,
            ids,
            [sensor.column(observations) for sensor in self.sensors],
            reward=rewards,
            terminated=terminated,
            truncated=truncated,
        )
        steps.truncated &= ~steps.terminated
        if self._branches:
            for row, holder in enumerate(observations if self._mask_is_observed else infos):
                if (mask := holder.get(MASK, infos[row].get(MASK))) is not None:
                    steps.action_mask[row], self.is_masked = self._mask(mask), True
                elif self._mask_is_observed and not entries[row].ends:
                    raise TiltyardError(
                        f"The observation has no '{MASK}', which its space declares."
                    )
        return steps

    def actions(self, actions: Actions) -> list[Any]:
        """Each row as a member of the action space."""
        leaves = [part.members(actions) for part in self.action_parts]
        if not self.action_parts[0].path:
            return leaves[0]
        return [_nest(self.action_space, iter(row)) for row in zip(*leaves, strict=True)]

    def observations(self, records: Steps) -> list[Any]:
        """Each row as a member of the observation space."""
        if len(self.sensors) + self._mask_is_observed < len(list(_leaves(self.observation_space))):
            raise TiltyardError("The recording lacks what was left out of the game's observation.")
        selected = iter(zip(self.sensors, records.observations, strict=True))
        leaves = [
            list(records.action_mask.astype(leaf.dtype))
            if path == (MASK,)
            else Sensor.members(*next(selected))
            for path, leaf in _leaves(self.observation_space)
        ]
        return [_nest(self.observation_space, iter(row)) for row in zip(*leaves, strict=True)]

    def flattened(self, members: Sequence[Any]) -> Actions:
        """Members of the action space as columns, still in the environment's units."""
        continuous, discrete = [np.zeros((len(members), 0))], [np.zeros((len(members), 0))]
        for path, leaf in _leaves(self.action_space):
            values = np.array([reduce(getitem, path, member) for member in members])
            if values[0].size != math.prod(leaf.shape):
                raise TiltyardError(
                    f"An action has {values[0].size} values, which do not fit the space {leaf}."
                )
            kind = continuous if isinstance(leaf, spaces.Box) else discrete
            kind.append(values.reshape(len(members), -1))
        return Actions(np.hstack(continuous), np.hstack(discrete))

    def normalized(self, actions: Actions) -> Actions:
        """Rescale the environment's actions: continuous to [-1, 1], discrete to start at 0."""
        bounds = [_bounds(part.space) for part in self.action_parts if part.is_continuous]
        starts = [part.origin for part in self.action_parts if not part.is_continuous]
        low, high = np.hstack([np.zeros((2, 0)), *bounds])
        if (given := actions.continuous.shape[1]) != len(low):
            raise TiltyardError(f"{given} continuous actions do not fit {self.action_space}.")
        continuous = (2 * actions.continuous - high - low) / np.where(high > low, high - low, 1)
        discrete = actions.discrete - np.hstack([np.zeros(0), *starts])
        return Actions(continuous.astype(np.float32), discrete.astype(np.int64))

    def _mask(self, given: Any) -> Array:
        mask = np.hstack(given) if isinstance(given, tuple | list) else np.ravel(given)
        if len(mask) != self.spec.actions.choices:
            raise TiltyardError(
                f"The environment's action_mask has {len(mask)} values, but its branches "
                f"{self._branches} need one for each choice."
            )
        if mask.dtype != bool and not ((mask == 0) | (mask == 1)).all():
            raise TiltyardError(
                f"The environment's action_mask is {mask.tolist()}. It must be 1 for each choice "
                "that is allowed, and 0 for the others."
            )
        return mask

    def _action_part(self, path: Path, leaf: Any) -> ActionPart:
        """Give a leaf the next free action columns."""
        if not isinstance(leaf, _LEAVES):
            raise _unsupported(leaf)
        if not isinstance(leaf, spaces.Box):
            sizes, starts = branches(leaf)
            columns = slice(len(self._branches), len(self._branches) + len(sizes))
            self._branches += sizes.tolist()
            return ActionPart(path, leaf, columns, False, starts, np.ones(len(sizes)))
        low, high = _bounds(leaf)
        if (low != leaf.low.ravel()).any() or (high != leaf.high.ravel()).any():
            log.warning("The action space %s is unbounded; such actions span a range of 2.", leaf)
        columns = slice(self._continuous, self._continuous + len(low))
        self._continuous += len(low)
        return ActionPart(path, leaf, columns, True, (high + low) / 2, (high - low) / 2)
