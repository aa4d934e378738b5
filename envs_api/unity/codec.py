"""Agent entries and action messages as `Steps` and `Actions`, in both directions."""

from collections.abc import Sequence

import numpy as np

from envs_api.errors import ProtocolError
from envs_api.specs import MAX_ACTION_VALUES, ActionSpec, BehaviorSpec, ImageLayout
from envs_api.steps import Actions, Array, Steps
from envs_api.unity import protocol
from envs_api.unity.observations import SensorDecoder, SensorEncoder, sensor_layout
from envs_api.unity.protocol import Message


def decode_action_spec(brain: Message) -> ActionSpec:
    stated, old_sizes = brain.action_spec, tuple(brain.vector_action_size_deprecated)
    if stated.num_continuous_actions or stated.num_discrete_actions:
        spec = ActionSpec(stated.num_continuous_actions, tuple(stated.discrete_branch_sizes))
    elif brain.vector_action_space_type_deprecated == protocol.CONTINUOUS_SPACE:
        spec = ActionSpec(continuous=old_sizes[0] if old_sizes else 0)
    else:
        spec = ActionSpec(branches=old_sizes)
    too_many = spec.flat_size > MAX_ACTION_VALUES
    if too_many or spec.continuous < 0 or min(spec.branches, default=1) < 1:
        raise ProtocolError(
            f"'{brain.brain_name}' declares {spec}; every branch needs a choice, and the limit is "
            f"{MAX_ACTION_VALUES:,} values in all"
        )
    return spec


def encode_action_spec(name: str, spec: ActionSpec, *, training: bool) -> Message:
    brain = protocol.packed.BrainParametersProto(
        brain_name=name,
        is_training=training,
        action_spec={
            "num_continuous_actions": spec.continuous,
            "num_discrete_actions": len(spec.branches),
            "discrete_branch_sizes": spec.branches,
        },
    )
    if not (spec.continuous and spec.branches):  # the old fields cannot describe hybrid actions
        brain.vector_action_size_deprecated.extend(spec.branches or [spec.continuous])
        brain.vector_action_space_type_deprecated = int(not spec.branches)
    return brain


class StepsDecoder:
    """Decodes one behavior's entries. Its sensors are those of the first entry."""

    def __init__(
        self, actions: ActionSpec, first: Message, package: ImageLayout, override: ImageLayout
    ) -> None:
        self._sensors = []
        for index, message in enumerate(first.observations):
            automatic = override is ImageLayout.AUTO
            layout = sensor_layout(message, package) if automatic else override
            try:
                self._sensors.append(SensorDecoder(message, layout))
            except ProtocolError as error:
                raise ProtocolError(f"sensor {index} ('{message.name}'): {error}") from error
        self.spec = BehaviorSpec(tuple(sensor.spec for sensor in self._sensors), actions)

    def decode(self, entries: Sequence[Message]) -> Steps:
        """A row for each entry, in the order given."""
        done = np.array([entry.done for entry in entries], bool)
        truncated = done & [entry.max_step_reached for entry in entries] if done.any() else done
        return Steps(
            self.spec,
            np.array([entry.id for entry in entries], np.int64),
            self._decode_observations(entries),
            np.array([entry.reward for entry in entries], np.float32),
            done ^ truncated,
            truncated,
            self._decode_masks(entries),
            np.array([entry.group_id for entry in entries], np.int64),
            np.array([entry.group_reward for entry in entries], np.float32),
        )

    def _decode_observations(self, entries: Sequence[Message]) -> list[Array]:
        by_agent = [entry.observations[:] for entry in entries]
        if wrong := set(map(len, by_agent)) - {len(self._sensors)}:
            raise ProtocolError(
                f"one agent has {wrong.pop()} sensors and another {len(self._sensors)}; "
                "all agents of a behavior need equal sensors"
            )
        columns = []
        for index, sensor in enumerate(self._sensors):
            try:
                columns.append(sensor.decode([messages[index] for messages in by_agent]))
            except ProtocolError as error:
                raise ProtocolError(f"{self.spec.sensor_label(index)}: {error}") from error
        return columns

    def _decode_masks(self, entries: Sequence[Message]) -> Array:
        choices = self.spec.actions.choices
        forbidden = np.zeros((len(entries), choices), bool)
        for row, entry in enumerate(entries if choices else ()):
            # An agent sends no mask until it first forbids something.
            if len(mask := entry.action_mask) == choices and not entry.done:
                forbidden[row] = mask[:]
        return ~forbidden


class StepsEncoder:
    """Writes one behavior's entries, as a game does."""

    def __init__(self, spec: BehaviorSpec, layout: ImageLayout) -> None:
        self._sensors = [SensorEncoder(sensor, layout) for sensor in spec.observations]

    def encode(self, steps: Steps, destination: Message) -> None:
        """Append an entry for each row to a repeated `AgentInfoProto` field."""
        entries = [
            destination.add(id=agent, reward=reward)
            for agent, reward in zip(steps.agent_id.tolist(), steps.reward.tolist(), strict=True)
        ]
        for row in np.flatnonzero(steps.ends):
            entries[row].done, entries[row].max_step_reached = True, bool(steps.truncated[row])
        for row in np.flatnonzero(steps.group_id):
            entries[row].group_id = int(steps.group_id[row])
            entries[row].group_reward = float(steps.group_reward[row])
        if not steps.action_mask.all():
            for entry, forbidden in zip(entries, (~steps.action_mask).tolist(), strict=True):
                entry.action_mask.extend(forbidden)
        for sensor, values in zip(self._sensors, steps.observations, strict=True):
            sensor.append_to(entries, values)


def encode_actions(actions: Actions, destination: Message, *, deprecated: bool = False) -> None:
    """Append a message for each row to a repeated `AgentActionProto` field."""
    data, size = actions.continuous.astype("<f4").tobytes(), 4 * actions.continuous.shape[1]
    add = destination.add
    messages = [
        add(continuous_actions=data[i * size : (i + 1) * size]) for i in range(len(actions))
    ]
    if actions.discrete.size:
        for message, choices in zip(messages, actions.discrete.tolist(), strict=True):
            message.discrete_actions.extend(choices)
    if deprecated:
        joined = np.hstack([actions.continuous, actions.discrete]).astype("<f4")
        for message, values in zip(messages, joined, strict=True):
            message.vector_actions_deprecated = values.tobytes()


def decode_actions(messages: Sequence[Message], spec: ActionSpec) -> Actions:
    """A row for each message. As in Unity, an empty part means zeros."""
    actions = Actions.zeros(spec, len(messages))
    floats = [message.continuous_actions for message in messages] if spec.continuous else []
    choices = [message.discrete_actions[:] for message in messages] if spec.branches else []
    sizes = set(map(len, floats)), set(map(len, choices))
    if sizes == ({4 * spec.continuous} - {0}, {len(spec.branches)} - {0}):  # all are complete
        actions.continuous.flat[:] = np.frombuffer(b"".join(floats), "<f4")
        actions.discrete.flat[:] = choices
        return actions
    for row, message in enumerate(messages):
        continuous, discrete = _action_parts(message, spec)
        for part, values in ((actions.continuous, continuous), (actions.discrete, discrete)):
            if len(values) not in (0, part.shape[1]):
                raise ProtocolError(
                    f"an action has {len(continuous)} continuous and {len(discrete)} discrete "
                    f"values, but the behavior has {spec}"
                )
            if len(values):
                part[row] = values
    return actions


def _action_parts(message: Message, spec: ActionSpec) -> tuple[Array, Sequence[int]]:
    discrete = message.discrete_actions[:]
    continuous = _floats(message, "continuous_actions") if spec.continuous else np.empty(0)
    if len(continuous) or discrete:
        return continuous, discrete
    old = _floats(message, "vector_actions_deprecated")
    if spec.continuous:
        return old, []
    return continuous, [int(value) if abs(value) < 2**31 else -1 for value in old.tolist()]


def _floats(message: Message, field: str) -> Array:
    data = protocol.float_bytes(message, field)
    if len(data) % 4:
        raise ProtocolError(f"{field} is not a whole number of floats")
    return np.frombuffer(data, "<f4")
