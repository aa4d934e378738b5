"""Gymnasium spaces as specs, and their values as columns."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from envs_api.errors import TiltyardError
from envs_api.specs import ActionSpec, BehaviorSpec, ImageLayout, ObservationSpec
from envs_api.steps import Actions, Array, Steps

log = logging.getLogger(__name__)

MASK = "action_mask"  # the conventional key, in an observation or in `info`
_Path = tuple[str | int, ...]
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


def _leaves(space: _Space, path: _Path = ()) -> Iterator[tuple[_Path, Any]]:
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from _leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from _leaves(part, (*path, index))
    elif isinstance(space, _LEAVES):
        yield path, space
    else:
        raise TiltyardError(
            f"The space {space} is not supported. Wrap the environment so that it uses Box, "
            "Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
        )


def _branches(space: Any) -> tuple[Array, Array]:
    """The number of choices, and the first value, of each element of a discrete space."""
    if isinstance(space, spaces.MultiBinary):
        size = math.prod(space.shape)
        return np.full(size, 2), np.zeros(size, np.int64)
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(sizes), np.ravel(space.start)


class _Sensor:
    """One leaf of an observation space: an image if it is laid out as one, or else a vector."""

    def __init__(self, path: _Path, space: Any, layout: ImageLayout) -> None:
        self._path, self._space = path, space
        self._channels_last = False
        name = ".".join(map(str, path)) or "observation"
        shape, is_box = space.shape, isinstance(space, spaces.Box)
        pixels = is_box and space.dtype == np.uint8 and space.high.max(initial=0) == 255
        if not is_box or len(shape) not in ((2, 3) if pixels else (3,)):
            shape = (spaces.flatdim(space),)
        elif len(shape) == 2:
            shape = (1, *shape)
        else:
            self._channels_last = layout is ImageLayout.HWC
            if layout is ImageLayout.AUTO:
                self._channels_last = shape[2] <= shape[0]
                order = "last" if self._channels_last else "first"
                log.info("Reading '%s' with channels %s; --image-layout overrides.", name, order)
            shape = (shape[2], *shape[:2]) if self._channels_last else shape
        counts = len(shape) == 3 and not pixels and space.dtype.kind in "iu"
        self.spec = ObservationSpec(
            shape, name, dtype="uint8" if pixels else "float32", counts=counts
        )

    def column(self, observations: Sequence[Any]) -> Array:
        for key in self._path:
            observations = [observation[key] for observation in observations]
        if isinstance(self._space, spaces.Discrete | spaces.MultiDiscrete):
            observations = [spaces.flatten(self._space, value) for value in observations]
        try:
            values = np.array(observations, self.spec.dtype)
            values = values.transpose(0, 3, 1, 2) if self._channels_last else values
            return np.ascontiguousarray(values).reshape(len(values), *self.spec.shape)
        except ValueError as error:
            raise TiltyardError(
                f"The environment's '{self.spec.name}' has shape {np.shape(observations[-1])}, "
                f"which does not fit its declared space {self._space}."
            ) from error

    def members(self, column: Array) -> list[Any]:
        """The inverse of `column`, for this leaf."""
        column = column.transpose(0, 2, 3, 1) if self._channels_last else column
        return [spaces.unflatten(self._space, row.ravel()) for row in column]


def _bounds(box: spaces.Box) -> tuple[Array, Array]:
    """What -1 and 1 stand for."""
    low, high = box.low.astype(np.float64).ravel(), box.high.astype(np.float64).ravel()
    low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
    return low, np.where(np.isfinite(high), high, low + 2)


def _nest(space: _Space, leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, leaves) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(part, leaves) for part in space.spaces)
    return next(leaves)


class SpaceAdapter:
    """Translates between one pair of spaces and a behavior's columns."""

    def __init__(self, observations: _Space, actions: _Space, layout: ImageLayout) -> None:
        self.observation_space, self.action_space = observations, actions
        sensed = [(path, leaf) for path, leaf in _leaves(observations) if path != (MASK,)]
        self._sensors = [_Sensor(path, leaf, layout) for path, leaf in sensed]
        self._mask_is_observed = MASK in getattr(observations, "spaces", ())
        self._continuous = 0
        self._branches: list[int] = []
        self._convert = self._converter(actions)
        self.spec = BehaviorSpec(
            tuple(sensor.spec for sensor in self._sensors),
            ActionSpec(self._continuous, tuple(self._branches)),
        )

    def steps(self, entries: Sequence[Entry]) -> Steps:
        """A row for each entry, those that end an episode first."""
        entries = sorted(entries, key=lambda entry: not (entry.terminated or entry.truncated))
        return self.records(entries)

    def records(self, entries: Sequence[Entry]) -> Steps:
        """A row for each entry, in order."""
        ids, observations, infos, rewards, terminated, truncated = zip(*entries, strict=True)
        steps = Steps.of(
            self.spec,
            ids,
            [sensor.column(observations) for sensor in self._sensors],
            reward=rewards,
            terminated=terminated,
            truncated=truncated,
        )
        steps.truncated &= ~steps.terminated
        if self._branches:
            for row, holder in enumerate(observations if self._mask_is_observed else infos):
                if MASK in holder:
                    steps.action_mask[row] = self._mask(holder[MASK])
        return steps

    def actions(self, actions: Actions) -> list[Any]:
        """Each row as a member of the action space."""
        return self._convert(actions)

    def observations(self, records: Steps) -> list[Any]:
        """Each row as a member of the observation space."""
        sensed = iter(zip(self._sensors, records.observations, strict=True))
        leaves = [
            list(records.action_mask.astype(leaf.dtype))
            if path == (MASK,)
            else _Sensor.members(*next(sensed))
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
        """From the environment's units to ours: from -1 to 1, and choices that count from 0."""
        leaves = [leaf for _, leaf in _leaves(self.action_space)]
        bounds = [_bounds(leaf) for leaf in leaves if isinstance(leaf, spaces.Box)]
        firsts = [_branches(leaf)[1] for leaf in leaves if not isinstance(leaf, spaces.Box)]
        low, high = np.hstack([np.zeros((2, 0)), *bounds])
        if (given := actions.continuous.shape[1]) != len(low):
            raise TiltyardError(f"{given} continuous actions do not fit {self.action_space}.")
        continuous = (2 * actions.continuous - high - low) / np.where(high > low, high - low, 1)
        discrete = actions.discrete - np.hstack([np.zeros(0), *firsts])
        return Actions(continuous.astype(np.float32), discrete.astype(np.int64))

    def _mask(self, given: Any) -> Array:
        mask = np.hstack(given) if isinstance(given, tuple) else np.ravel(given)
        if len(mask) != self.spec.actions.choices:
            raise TiltyardError(
                f"The environment's action_mask has {len(mask)} values, but its branches "
                f"{self._branches} need one for each choice."
            )
        return mask

    def _converter(self, space: _Space) -> Callable[[Actions], list[Any]]:
        """Give `space` the next free action columns, and return the function that reads them."""
        if isinstance(space, spaces.Dict):
            keys, parts = list(space.spaces), self._converter(spaces.Tuple(space.spaces.values()))
            return lambda actions: [dict(zip(keys, row, strict=True)) for row in parts(actions)]
        if isinstance(space, spaces.Tuple):
            members = [self._converter(member) for member in space.spaces]
            return lambda actions: list(zip(*(m(actions) for m in members), strict=True))
        ((_, leaf),) = _leaves(space)
        if isinstance(leaf, spaces.Box):
            return self._box_converter(leaf)
        sizes, first = _branches(leaf)
        columns = slice(len(self._branches), len(self._branches) + len(sizes))
        self._branches += sizes.tolist()
        return lambda actions: list(
            (actions.discrete[:, columns] + first).astype(leaf.dtype).reshape(-1, *leaf.shape)
        )

    def _box_converter(self, box: spaces.Box) -> Callable[[Actions], list[Any]]:
        low, high = _bounds(box)
        columns = slice(self._continuous, self._continuous + len(low))
        self._continuous += len(low)
        if not box.is_bounded():
            log.warning("The action space %s is unbounded; such actions span a range of 2.", box)
        centre, reach = (high + low) / 2, (high - low) / 2
        whole = not np.issubdtype(box.dtype, np.floating)

        def convert(actions: Actions) -> list[Any]:
            values = (centre + reach * actions.continuous[:, columns]).clip(low, high)
            values = values.round() if whole else values
            return list(values.astype(box.dtype).reshape(-1, *box.shape))

        return convert
