"""Gymnasium spaces as specs, and their values as columns."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from envs_api.adapters.action_parts import ActionParts
from envs_api.adapters.arrays import as_array
from envs_api.adapters.layers import MASK
from envs_api.adapters.options import Interface, SpaceOptions
from envs_api.adapters.sensors import Path, Sensor, name_of_path
from envs_api.adapters.vector_infos import is_listed
from envs_api.errors import TiltyardError, did_you_mean
from envs_api.specs import BehaviorSpec, ImageLayout
from envs_api.steps import Actions, Array, Steps

log = logging.getLogger(__name__)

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
    score: float | None = None  # as in `Steps`. After a reset, NaN says that the game has gone on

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


def _is_stack(observed: Any, one: Any) -> bool:
    return (
        isinstance(observed, np.ndarray) and observed.ndim > 1 and observed[0].size == np.size(one)
    )


def _flat(mask: Any) -> Array:
    return np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)


def _nest(space: _Space, leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, leaves) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(part, leaves) for part in space.spaces)
    return next(leaves)


class SpaceAdapter:
    """Translates between one pair of spaces and a behavior's columns."""

    def __init__(
        self,
        observations: _Space,
        actions: _Space,
        layout: ImageLayout,
        keys: Sequence[str] = (),
        action_bounds: Sequence[float] = (),
        trained: Interface = Interface(),  # noqa: B008
    ) -> None:
        """Sensors and actions take the order that they have in `trained`, by their names."""
        self.observation_space, self.action_space = observations, actions
        selected = {
            name_of_path(p, "observation"): (p, s) for p, s in _selected_leaves(observations, keys)
        }
        stored = {sensor.name: sensor for sensor in trained.sensors}
        if stored.keys() != selected.keys():
            stored = dict(zip(selected, trained.sensors, strict=False))
        order = stored if stored.keys() == selected.keys() else selected
        self.sensors = [Sensor(*selected[name], layout, stored.get(name)) for name in order]
        if unusable := [leaf for _, leaf in _leaves(actions) if not isinstance(leaf, _LEAVES)]:
            raise _unsupported(unusable[0])
        self.action_parts = ActionParts(list(_leaves(actions)), trained.actions, action_bounds)
        self.action_parts.spec.require_within_limit()
        self.spec = BehaviorSpec(tuple(s.spec for s in self.sensors), self.action_parts.spec)
        self._mask_is_observed = MASK in getattr(observations, "spaces", ())
        self.mask_source: str | None = None  # once the game has given one

    def describe(self) -> dict[str, Any]:
        return {
            "sensors": [sensor.describe() for sensor in self.sensors],
            "actions": [part.describe() for part in self.action_parts.parts],
            "mask": self.mask_source,
        }

    def steps(self, entries: Sequence[Entry]) -> Steps:
        """A row for each entry, those that end an episode first."""
        return self.records(sorted(entries, key=lambda entry: not entry.ends))

    def records(self, entries: Sequence[Entry]) -> Steps:
        """A row for each entry, in order."""
        ids, observations, infos, rewards, terminated, truncated, scores = zip(
            *entries, strict=True
        )
        steps = Steps.of(
            self.spec,
            ids,
            [sensor.column(observations) for sensor in self.sensors],
            reward=rewards,
            terminated=terminated,
            truncated=truncated,
        )
        steps.truncated &= ~steps.terminated
        if any(score is not None for score in scores):
            steps.score = np.array(scores, np.float64)
        for row, info in enumerate(infos if self.spec.actions.branches else ()):
            observed = observations[row].get(MASK) if self._mask_is_observed else None
            if entries[row].ends and _is_stack(observed, steps.action_mask[row]):
                continue
            # A wrapper that stacks observations stacks their masks too.
            if info.get(MASK) is not None and (observed is None or _is_stack(observed, info[MASK])):
                steps.action_mask[row], self.mask_source = self._mask(info[MASK]), "info"
            elif observed is not None:
                steps.action_mask[row], self.mask_source = self._mask(observed), "observation"
            elif self._mask_is_observed and not entries[row].ends:
                raise TiltyardError(f"The observation has no '{MASK}', which its space declares.")
        return steps

    def actions(self, actions: Actions) -> list[Any]:
        """Each row as a member of the action space."""
        leaves = [part.members(actions) for part in self.action_parts.in_space_order]
        if not self.action_parts.parts[0].path:
            return list(leaves[0])
        return [_nest(self.action_space, iter(row)) for row in zip(*leaves, strict=True)]

    def batch(self, observations: Any, masks: Any, masked: Array) -> Steps:
        """A row for each copy of a vector environment. `masks` are those of its info, if any, and
        count for the copies that are `masked`.
        """
        columns, copies = (
            [sensor.batch_column(observations) for sensor in self.sensors],
            len(masked),
        )
        if wrong := [len(column) for column in columns if len(column) != copies]:
            raise TiltyardError(
                f"The vector environment has {copies} copies, and gave {wrong[0]} observations."
            )
        steps = Steps.of(self.spec, np.arange(copies), columns)
        if not self.spec.actions.branches:
            return steps
        observed = observations.get(MASK) if self._mask_is_observed else None
        if self._mask_is_observed and observed is None:
            raise TiltyardError(f"The observation has no '{MASK}', which its space declares.")
        if isinstance(observed, tuple):
            observed = np.hstack([as_array(branch) for branch in observed])
        # A wrapper that stacks observations stacks their masks too.
        if masks is not None and (
            observed is None or _is_stack(as_array(observed[0]), steps.action_mask[0])
        ):
            rows = np.flatnonzero(masked)
            given = (
                [_flat(masks[row]) for row in rows] if is_listed(masks) else as_array(masks)[rows]
            )
            if len(rows):
                steps.action_mask[rows], self.mask_source = self._masks(np.asarray(given)), "info"
        elif observed is not None:
            steps.action_mask[:], self.mask_source = self._masks(as_array(observed)), "observation"
        return steps

    def batched_actions(self, actions: Actions, send: Callable[[Array], Any]) -> Any:
        """As a vector environment takes them. Each leaf's array goes through `send`."""
        leaves = (send(part.members(actions)) for part in self.action_parts.in_space_order)
        return _nest(self.action_space, leaves)

    def observations(self, records: Steps) -> list[Any]:
        """Each row as a member of the observation space."""
        if len(self.sensors) + self._mask_is_observed < len(list(_leaves(self.observation_space))):
            raise TiltyardError("The recording lacks what was left out of the game's observation.")
        columns = zip(self.sensors, records.observations, strict=True)
        members = {sensor.path: sensor.members(column) for sensor, column in columns}
        leaves = [
            list(records.action_mask.astype(leaf.dtype)) if path == (MASK,) else members[path]
            for path, leaf in _leaves(self.observation_space)
        ]
        return [_nest(self.observation_space, iter(row)) for row in zip(*leaves, strict=True)]

    def _mask(self, given: Any) -> Array:
        return self._masks(_flat(given)[None])

    def _masks(self, given: Array) -> Array:
        masks = given.reshape(len(given), -1)
        if masks.shape[1] != self.spec.actions.choices:
            raise TiltyardError(
                f"The environment's action_mask has {masks.shape[1]} values, but its branches "
                f"{list(self.spec.actions.branches)} need one for each choice."
            )
        if masks.dtype != bool and not (is_valid := (masks == 0) | (masks == 1)).all():
            wrong = masks[is_valid.all(axis=1).argmin()].tolist()
            raise TiltyardError(
                f"The environment's action_mask is {wrong}. "
                "It must be 1 for each choice that is allowed, and 0 for the others."
            )
        return masks


def adapter_for(
    behavior: str, observations: _Space, actions: _Space, options: SpaceOptions
) -> SpaceAdapter:
    return SpaceAdapter(
        observations,
        actions,
        options.layout,
        options.keys,
        options.action_bounds,
        options.trained.interface(behavior),
    )
