"""Gymnasium spaces as specs, and their values as columns."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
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


class SpaceAdapter:
    """Translates between one pair of spaces and a behavior's columns."""

    def __init__(self, observations: _Space, actions: _Space, layout: ImageLayout) -> None:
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
        low, high = box.low.astype(np.float64).ravel(), box.high.astype(np.float64).ravel()
        columns = slice(self._continuous, self._continuous + len(low))
        self._continuous += len(low)
        if not box.is_bounded():
            log.warning("The action space %s is unbounded; such actions span a range of 2.", box)
            low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
            high = np.where(np.isfinite(high), high, low + 2)
        centre, reach = (high + low) / 2, (high - low) / 2
        whole = not np.issubdtype(box.dtype, np.floating)

        def convert(actions: Actions) -> list[Any]:
            values = (centre + reach * actions.continuous[:, columns]).clip(low, high)
            values = values.round() if whole else values
            return list(values.astype(box.dtype).reshape(-1, *box.shape))

        return convert
