"""A behavior's spec as Gymnasium spaces. A single space is not wrapped in a Tuple."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from envs_api.errors import TiltyardError
from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec
from envs_api.steps import Actions, Array, Steps


def observation_space(spec: BehaviorSpec) -> spaces.Space[Any]:
    def box(sensor: ObservationSpec) -> spaces.Box:
        if sensor.dtype == "uint8":
            return spaces.Box(0, 255, sensor.shape, np.uint8)
        return spaces.Box(-np.inf, np.inf, sensor.shape, np.float32)

    boxes = list(map(box, spec.observations))
    return boxes[0] if len(boxes) == 1 else spaces.Tuple(boxes)


def action_space(spec: ActionSpec) -> spaces.Space[Any]:
    parts: list[spaces.Space[Any]] = []
    if spec.continuous:
        parts.append(spaces.Box(-1, 1, (spec.continuous,), np.float32))
    if len(spec.branches) == 1:
        parts.append(spaces.Discrete(spec.branches[0]))
    elif spec.branches:
        parts.append(spaces.MultiDiscrete(list(spec.branches)))
    return parts[0] if len(parts) == 1 else spaces.Tuple(parts)


def observation(sensors: Sequence[Array], rows: int | Array) -> Any:
    values = tuple(sensor[rows].copy() for sensor in sensors)
    return values[0] if len(values) == 1 else values


def info(steps: Steps, row: int) -> dict[str, Any]:
    """The mask has all branches end to end, and 1 is allowed."""
    entries: dict[str, Any] = {
        "group_id": int(steps.group_id[row]),
        "group_reward": float(steps.group_reward[row]),
    }
    if steps.spec.actions.branches:
        entries["action_mask"] = steps.action_mask[row].astype(np.int8)
    return entries


def as_actions(action: Any, spec: ActionSpec, agents: int) -> Actions:
    """From one agent's action, or from a batch of them."""
    actions = Actions.zeros(spec, agents)
    try:
        continuous, discrete = action if spec.continuous and spec.branches else (action, action)
        if spec.continuous:
            actions.continuous[:] = np.reshape(continuous, actions.continuous.shape).clip(-1, 1)
        if spec.branches:
            actions.discrete[:] = np.reshape(discrete, actions.discrete.shape)
    except (TypeError, ValueError) as error:
        raise TiltyardError(f"{action!r} is no action for {agents} agents with {spec}.") from error
    legal = (actions.discrete >= 0) & (actions.discrete < spec.branches)
    if not (legal.all() and np.isfinite(actions.continuous).all()):
        raise TiltyardError(f"{action!r} is not finite, or lies outside the branches of {spec}.")
    return actions
