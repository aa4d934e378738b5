"""Writing .demo files as Unity's recorder does, trailer included."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from envs_api.demos.layout import API_VERSION, BODY_OFFSET, SIGNATURE, delimited
from envs_api.demos.recording import Recording
from envs_api.errors import TiltyardError
from envs_api.files import refuse_to_overwrite
from envs_api.specs import BehaviorSpec, ImageLayout, full_name
from envs_api.steps import Actions, Steps
from envs_api.unity import codec
from envs_api.unity.protocol import packed

_FLUSH_BYTES = 2**20
_CHUNK_RECORDS = 256


class DemoWriter:
    """Writes one agent's play to a new file. What is written survives a crash, episode by episode.

    >>> with DemoWriter("walk.demo", "Walker", spec) as demo:
    ...     demo.step([observation], discrete=[2], reward=0.1)
    ...     demo.end_episode([final_observation])
    """

    def __init__(self, path: str | PathLike[str], behavior: str, spec: BehaviorSpec) -> None:
        self.path, self._spec = Path(path), spec
        refuse_to_overwrite(self.path)
        spec.actions.require_within_limit()
        for sensor in spec.observations:
            sensor.require_within_limit()
        self._encoder = codec.StepsEncoder(spec, ImageLayout.CHW)
        name = re.sub(r"[^A-Za-z0-9 -]", "", self.path.stem)[:16] or "demo"
        self._meta = packed.DemonstrationMetaProto(api_version=API_VERSION, demonstration_name=name)
        behavior = behavior if "?" in behavior else full_name(behavior)
        brain = codec.encode_action_spec(behavior, spec.actions, training=False)
        brain.action_spec.action_descriptions.append(SIGNATURE)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(self._header() + delimited(brain.SerializeToString()))
        self._unwritten = bytearray()
        self._last_action = Actions.zeros(spec.actions, 1)
        self._pending_reward = self._total_reward = 0.0
        self._records = self._endings = 0
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def step(
        self,
        observations: Sequence[ArrayLike],
        continuous: ArrayLike = (),
        discrete: ArrayLike = (),
        reward: float = 0.0,
        action_mask: ArrayLike | None = None,
    ) -> None:
        """What each sensor saw, the action taken (continuous from -1 to 1), and its reward."""
        actions = Actions(
            np.array(continuous, np.float32, ndmin=2), np.array(discrete, np.int64, ndmin=2)
        )
        record = self._record(observations)
        if action_mask is not None:
            record.action_mask[0] = action_mask
        self.write(record, actions)
        self._pending_reward = reward

    def end_episode(self, final_observations: Sequence[ArrayLike], truncated: bool = False) -> None:
        record = self._record(final_observations)
        record.terminated[0], record.truncated[0] = not truncated, truncated
        self.write(record, Actions.zeros(self._spec.actions, 1))
        self._pending_reward = 0.0

    def write(self, records: Steps, actions: Actions) -> None:
        """Records in the order they happened, each with the action taken on seeing it."""
        self._check(records, actions)
        ends = records.ends
        # Unity's recorder stores an action with the record after the one it answered.
        shifted = Actions.concatenate([self._last_action, actions])
        shifted.continuous[1:][ends], shifted.discrete[1:][ends] = 0, 0
        self._last_action = shifted[-1:]
        infos = packed.UnityRLOutputProto.ListAgentInfoProto().value
        action_messages = packed.UnityRLInputProto.ListAgentActionProto().value
        self._encoder.encode(records, infos)
        codec.encode_actions(shifted[:-1], action_messages)
        for info, action in zip(infos, action_messages, strict=True):
            pair = packed.AgentInfoActionPairProto(agent_info=info, action_info=action)
            self._unwritten += delimited(pair.SerializeToString())
        self._records += len(records)
        self._endings += int(ends.sum())
        self._total_reward += float(records.reward.sum())
        if ends.any() or len(self._unwritten) > _FLUSH_BYTES:
            self._flush()

    def close(self) -> None:
        if self._closed:
            return
        self._closed, meta = True, self._meta
        meta.number_steps, meta.number_episodes = self._records, self._endings + 1
        meta.mean_reward = self._total_reward / meta.number_episodes
        while meta.ByteSize() >= BODY_OFFSET:  # large counts leave less room for the name
            meta.demonstration_name = meta.demonstration_name[:-1]
        self._unwritten += meta.SerializeToString()
        self._flush()
        with self.path.open("r+b") as file:
            file.write(self._header())

    def _record(self, observations: Sequence[ArrayLike]) -> Steps:
        sensors = self._spec.observations
        arrays = [np.asarray(observation)[None] for observation in observations]
        if len(arrays) != len(sensors):
            raise TiltyardError(f"Give a list of {len(sensors)} observations, not {len(arrays)}.")
        for index, (array, sensor) in enumerate(zip(arrays, sensors, strict=True)):
            if sensor.dtype == "uint8" and array.dtype.kind == "f":
                raise TiltyardError(
                    f"{self._spec.sensor_label(index)} takes bytes from 0 to 255, not floats."
                )
        return Steps.of(self._spec, [0], arrays, reward=[self._pending_reward])

    def _check(self, records: Steps, actions: Actions) -> None:
        spec = self._spec
        for index, (values, sensor) in enumerate(
            zip(records.observations, spec.observations, strict=True)
        ):
            if values.shape[1:] != sensor.shape:
                raise TiltyardError(
                    f"{self.path}: {spec.sensor_label(index)} has shape {list(sensor.shape)}, "
                    f"but was given {list(values.shape[1:])}."
                )
        sizes = actions.continuous.shape[1], actions.discrete.shape[1]
        if sizes != (spec.actions.continuous, len(spec.actions.branches)):
            raise TiltyardError(
                f"{self.path} has {spec.actions}, but was given {sizes[0]} continuous and "
                f"{sizes[1]} discrete values."
            )

    def _header(self) -> bytes:
        return delimited(self._meta.SerializeToString()).ljust(BODY_OFFSET, b"\0")

    def _flush(self) -> None:
        # Opened anew each time, since many recorded agents would run out of file handles.
        with self.path.open("ab") as file:
            file.write(self._unwritten)
        self._unwritten.clear()


def write_demo(path: str | PathLike[str], recording: Recording) -> None:
    """Write all or nothing, since a partial file would look like a shorter recording."""
    write_parts(path, iter([recording.in_sequence()]))


def write_parts(path: str | PathLike[str], parts: Iterator[Recording]) -> None:
    """`write_demo` for a recording that arrives in parts."""
    first = next(parts)
    writer = DemoWriter(path, first.behavior, first.records.spec)
    try:
        for part in chain([first], parts):
            for start in range(0, len(part), _CHUNK_RECORDS):
                chunk = part[start : start + _CHUNK_RECORDS]
                writer.write(chunk.records, chunk.actions)
        writer.close()
    except BaseException:
        writer.path.unlink()
        raise
