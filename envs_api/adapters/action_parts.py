"""An action space as a behavior's continuous actions and branches."""

import logging
import math
from collections.abc import Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from envs_api.adapters.sensors import Path, branches, name_of_path
from envs_api.adapters.space_records import describe_leaf
from envs_api.errors import TiltyardError
from envs_api.specs import ActionSpec
from envs_api.steps import Actions, Array

log = logging.getLogger(__name__)

_UNBOUNDED = 1e9  # a bound this large counts as infinite


class ActionPart(NamedTuple):
    """A leaf of an action space, which is `origin + unit * columns`."""

    path: Path
    space: Any
    columns: slice
    is_continuous: bool
    origin: Array
    unit: Array

    def members(self, actions: Actions) -> Array:
        space = self.space
        if not self.is_continuous:
            values = actions.discrete[:, self.columns] + self.origin
        else:
            values = self.origin + self.unit * actions.continuous[:, self.columns].clip(-1, 1)
            values = values if space.dtype.kind == "f" else values.round()
            values = values.clip(space.low.ravel(), space.high.ravel())
        return np.asarray(values.astype(space.dtype).reshape(-1, *space.shape))

    def describe(self) -> dict[str, Any]:
        ends = [(self.origin + sign * self.unit).tolist() for sign in (-1, 1)]
        described = {"path": list(self.path), "space": describe_leaf(self.space)}
        return described | ({"range": ends} if self.is_continuous else {})


class ActionParts:
    """`recorded` parts give the order of the columns, and if they state one, the range."""

    def __init__(
        self,
        leaves: Sequence[tuple[Path, Any]],
        recorded: Sequence[Any] = (),
        bounds: Sequence[float] = (),
    ) -> None:
        known, given = {tuple(part["path"]): part for part in recorded}, dict(leaves)
        order = known if known.keys() == given.keys() else given
        continuous, sizes, parts = 0, list[int](), {}
        for path, leaf in ((path, given[path]) for path in order):
            if isinstance(leaf, spaces.Box):
                low, high = _range(path, leaf, known.get(path, {}).get("range"), bounds)
                columns = slice(continuous, continuous := continuous + len(low))
                parts[path] = ActionPart(
                    path, leaf, columns, True, (high + low) / 2, (high - low) / 2
                )
            else:
                own, starts = branches(leaf)
                columns = slice(len(sizes), len(sizes) + len(own))
                sizes += own.tolist()
                parts[path] = ActionPart(path, leaf, columns, False, starts, np.ones(len(own)))
        self.parts = list(parts.values())  # in the order of their columns
        self.in_space_order = [parts[path] for path in given]
        self.spec = ActionSpec(continuous, tuple(sizes))

    def flattened(self, members: Sequence[Any]) -> Actions:
        """Members of the action space as columns, still in the environment's units."""
        return self.joined(
            [[reduce(getitem, p.path, each) for each in members] for p in self.parts]
        )

    def joined(self, leaves: Sequence[Any]) -> Actions:
        """The same, given a batch of each part's members."""
        continuous, discrete = ([np.zeros((len(leaves[0]), 0))] for _ in range(2))
        for part, values in zip(self.parts, map(np.array, leaves), strict=True):
            if values[0].size != math.prod(part.space.shape):
                raise TiltyardError(
                    f"An action has {values[0].size} values, which do not fit the space "
                    f"{part.space}."
                )
            (continuous if part.is_continuous else discrete).append(values.reshape(len(values), -1))
        return Actions(np.hstack(continuous), np.hstack(discrete))

    def normalized(self, actions: Actions) -> Actions:
        """Rescale the environment's actions: continuous to [-1, 1], discrete to start at 0."""
        if (given := actions.continuous.shape[1]) != self.spec.continuous:
            raise TiltyardError(f"{given} continuous actions do not fit the game's {self.spec}.")
        boxes = [(part.origin, part.unit) for part in self.parts if part.is_continuous]
        origin, unit = np.hstack([np.zeros((2, 0)), *boxes])
        continuous = (actions.continuous - origin) / np.where(unit > 0, unit, 1)
        starts = [part.origin for part in self.parts if not part.is_continuous]
        discrete = actions.discrete - np.hstack([np.zeros(0), *starts])
        return Actions(continuous.astype(np.float32), discrete.astype(np.int64))


def _range(path: Path, box: Any, recorded: Any, stated: Sequence[float]) -> tuple[Array, Array]:
    """What the actions -1 and 1 are rescaled to."""
    low, high = box.low.astype(np.float64).ravel(), box.high.astype(np.float64).ravel()
    has_low, has_high = low > -_UNBOUNDED, high < _UNBOUNDED
    if stated:
        low, high = np.where(has_low, low, stated[0]), np.where(has_high, high, stated[1])
    else:
        low = np.where(has_low, low, np.where(has_high, high - 2, -1))
        high = np.where(has_high, high, low + 2)
    if recorded is not None and np.shape(recorded) == (2, len(low)):
        if not np.allclose(recorded, (low, high)):
            name = name_of_path(path, "action")
            log.info("'%s' keeps the range that the policy has learned, not its space's.", name)
        low, high = np.array(recorded)
    elif not (stated or (has_low & has_high).all()):
        log.warning(
            "The action space %s is unbounded; such actions span a range of 2. "
            "`env_settings.action_bounds: [low, high]` sets another.",
            box,
        )
    return low, high
