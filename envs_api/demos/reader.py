"""Reading .demo files from Unity package 0.12 on."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import numpy as np

from envs_api.demos.layout import API_VERSION, BODY_OFFSET, SIGNATURE, TRAILER_START, read_length
from envs_api.demos.recording import Recording, concatenate
from envs_api.errors import ProtocolError, TiltyardError, did_you_mean
from envs_api.specs import ActionSpec, ImageLayout, Pairing
from envs_api.steps import Actions, Steps
from envs_api.unity import codec, protocol
from envs_api.unity.protocol import Message, packed

log = logging.getLogger(__name__)

_CHUNK_VALUES = 2**19  # decoded at a time, which bounds the memory used beside the result
_LONGEST_TRAILER = 64
_COMPARED_RECORDS, _CLEARLY_ROUGHER = 16, 1.2
_MOST_UNSTORED_VALUES = 2**26  # a record may leave out its mask, and its actions


class EmptyDemoError(TiltyardError):
    pass


class DemoFile:
    """An indexed file. Opening it reads only its framing and a few records."""

    def __init__(
        self,
        path: Path,
        pairing: Pairing = Pairing.AUTO,
        layout: ImageLayout = ImageLayout.AUTO,
        agent: ActionSpec | None = None,
    ) -> None:
        """`agent` is the live agent's actions, in case the header does not list them all."""
        self.path = path
        self._size = path.stat().st_size
        self._spans: list[tuple[int, int]] = []  # each record's offset and length
        with self._reading() as file:
            meta, brain = self._read_header(file)
            self.has_trailer = self._index(file, meta.number_steps)
            if not self._spans:
                raise EmptyDemoError(f"{path} has no records")
            self.name, self.behavior = str(meta.demonstration_name), str(brain.brain_name)
            self.is_ours = SIGNATURE in brain.action_spec.action_descriptions
            self._describe(file, codec.decode_action_spec(brain), agent, layout)
            declared = meta.number_steps
            if not (complete := self.records == declared):
                what = f"was cut short of its {declared}" if declared else "was never closed"
                log.warning("%s %s; its %d whole records are used.", path, what, self.records)
            self.pairing = pairing
            if pairing is Pairing.AUTO:
                self.pairing = Pairing.SAME if complete and not self.has_trailer else Pairing.NEXT
                if self.pairing is Pairing.SAME and self._record(file, -1).action_info.ByteSize():
                    log.warning(
                        "%s has no trailer, so each action is taken to belong to its own record, "
                        "yet its last record has one. If Unity wrote it, set the pairing to next.",
                        path,
                    )

    @property
    def records(self) -> int:
        return len(self._spans)

    def chunks(self, rows: Sequence[int] | None = None) -> Iterator[tuple[Steps, Actions]]:
        """These records, or all in order, each with the action taken on seeing it."""
        values = sum(math.prod(sensor.shape) for sensor in self.spec.observations)
        size = max(min(_CHUNK_VALUES // max(values + self.spec.actions.flat_size, 1), 4096), 1)
        ahead = int(self.pairing is Pairing.NEXT)
        rows = range(self.records) if rows is None else rows
        with self._reading() as file:
            for start in range(0, len(rows), size):
                wanted = rows[start : start + size]
                needed = sorted({*wanted, *(row + ahead for row in wanted)} - {self.records})
                pairs = {row: self._record(file, row) for row in needed}
                pairs[self.records] = packed.AgentInfoActionPairProto()
                steps = self._decoder.decode([pairs[row].agent_info for row in wanted])
                messages = [pairs[row + ahead].action_info for row in wanted]
                actions = codec.decode_actions(messages, self.spec.actions)
                ends = steps.ends
                actions.continuous[ends], actions.discrete[ends] = 0, 0
                yield steps, actions

    def read(self) -> Recording:
        return concatenate([Recording(self.behavior, *c) for c in self.chunks()]).in_sequence()

    @contextmanager
    def _reading(self) -> Iterator[BinaryIO]:
        try:
            with self.path.open("rb") as file:
                yield file
        except ProtocolError as error:
            raise TiltyardError(f"{self.path} is not a usable demonstration: {error}.") from error

    def _read_header(self, file: BinaryIO) -> tuple[Message, Message]:
        header = file.read(BODY_OFFSET)
        if len(header) < BODY_OFFSET and (not header or header[1:3] == TRAILER_START):
            raise EmptyDemoError(f"{self.path} is empty")
        if header[0] >= min(BODY_OFFSET, len(header)):
            raise ProtocolError("it does not start with a .demo header")
        meta = protocol.parse(packed.DemonstrationMetaProto, header[1 : 1 + header[0]])
        if meta.api_version not in (0, API_VERSION):
            raise ProtocolError(f"its format version is {meta.api_version}, not {API_VERSION}")
        length = read_length(file)
        if length is None or length > self._size - file.tell():
            raise EmptyDemoError(f"{self.path} ends before its first record")
        return meta, protocol.parse(packed.BrainParametersProto, file.read(length))

    def _index(self, file: BinaryIO, declared: int) -> bool:
        """Find the whole records, and return whether a trailer follows them."""
        while True:
            start = file.tell()
            # The trailer would pass for a record of 8 bytes, so it has to be looked for.
            if self._size - start <= _LONGEST_TRAILER and file.read(2) == TRAILER_START:
                return True
            if 0 < declared == self.records:
                return start < self._size  # even a cut trailer shows that Unity closed the file
            file.seek(start)
            length = read_length(file)
            if not length or length > min(self._size - file.tell(), protocol.MAX_MESSAGE_BYTES):
                return False
            self._spans.append((file.tell(), length))
            file.seek(length, 1)

    def _record(self, file: BinaryIO, index: int) -> Message:
        offset, length = self._spans[index]
        file.seek(offset)
        return protocol.parse(packed.AgentInfoActionPairProto, file.read(length))

    def _describe(
        self, file: BinaryIO, actions: ActionSpec, agent: ActionSpec | None, layout: ImageLayout
    ) -> None:
        try:
            first = self._record(file, 0).agent_info
        except ProtocolError:
            first = packed.AgentInfoProto()
        if not first.observations:
            raise TiltyardError(
                f"{self.path} has no sensors in its first record, as in the layout from before "
                "ML-Agents 0.12, which cannot be read. Record it again with a newer package."
            )
        self.declared_shapes = [list(sensor.shape) for sensor in first.observations]
        # The file does not name its package. Old ones gave no dimension properties.
        modern = any(
            sensor.dimension_properties[:1] == [protocol.PLAIN_AXIS]
            for sensor in first.observations
            if len(sensor.shape) == 3
        )
        package = (
            ImageLayout.CHW if self.is_ours else ImageLayout.MIXED if modern else ImageLayout.HWC
        )
        actions = self._with_actuators(
            self._record(file, min(1, self.records - 1)).action_info, actions, agent
        )
        if self.records * actions.flat_size > max(_MOST_UNSTORED_VALUES, 100 * self._size):
            raise ProtocolError(f"it declares {actions}, far more than its records hold")
        self._decoder = codec.StepsDecoder(actions, first, package, layout)
        self.spec = self._decoder.spec
        sensors = zip(self.spec.observations, first.observations, strict=True)
        raw = [i for i, (s, m) in enumerate(sensors) if s.is_image and not m.compression_type]
        if raw and package is ImageLayout.MIXED and layout is ImageLayout.AUTO:
            later = codec.StepsDecoder(actions, first, ImageLayout.CHW, layout)
            self._decoder = self._smoother(file, [self._decoder, later], raw)

    def _smoother(
        self, file: BinaryIO, decoders: list[codec.StepsDecoder], sensors: list[int]
    ) -> codec.StepsDecoder:
        """Packages before and from 4.0.1 order floats differently, and write the same header. Read
        in the wrong order, an image is scrambled, so neighbouring pixels differ more.
        """
        rows = range(0, self.records, math.ceil(self.records / _COMPARED_RECORDS))
        records = [self._record(file, row).agent_info for row in rows]
        readings = [[each.decode(records).observations[i] for i in sensors] for each in decoders]
        if all(map(np.array_equal, *readings)):
            return decoders[0]
        roughness = [
            sum(abs(np.diff(images, axis=axis)).sum() for images in reading for axis in (2, 3))
            for reading in readings
        ]
        if max(roughness) < _CLEARLY_ROUGHER * min(roughness):
            raise TiltyardError(
                f"{self.path} has uncompressed images, whose order cannot be told from them. Set "
                "--image-layout, or demo_image_layout, to mixed if Unity package 3.0 to 4.0.0 "
                "recorded it, and to chw if a later one did."
            )
        return decoders[int(np.argmin(roughness))]

    def _with_actuators(
        self, action: Message, declared: ActionSpec, agent: ActionSpec | None
    ) -> ActionSpec:
        """Unity's header leaves out the actions of actuator components, which records do hold."""
        continuous = max(len(action.continuous_actions) // 4, declared.continuous)
        if (branches := len(action.discrete_actions)) <= len(declared.branches):
            return ActionSpec(continuous, declared.branches)
        if agent and len(agent.branches) == branches:
            return ActionSpec(continuous, agent.branches)
        raise TiltyardError(
            f"{self.path} has {branches} discrete actions, but lists the sizes of only "
            f"{len(declared.branches)}, as Unity does for actuator components. It can be used "
            "only beside its game, under `behavioral_cloning` or `gail`."
        )


def demo_paths(path: Path) -> list[Path]:
    """The file itself, or the .demo files directly inside a folder, sorted."""
    if path.is_dir():
        if found := sorted(
            p for p in path.iterdir() if p.suffix.lower() == ".demo" and p.is_file()
        ):
            return found
        raise TiltyardError(f"The folder {path} has no .demo file directly inside it.")
    if not path.is_file():
        raise TiltyardError(
            f"There is no demonstration at {path}. Relative paths start at {Path.cwd()}."
        )
    if path.suffix.lower() != ".demo":
        raise TiltyardError(f"{path} is not a .demo file. `tiltyard demo convert` can make one.")
    return [path]


def open_demos(
    path: Path,
    pairing: Pairing = Pairing.AUTO,
    layout: ImageLayout = ImageLayout.AUTO,
    agent: ActionSpec | None = None,
) -> list[DemoFile]:
    """A file, or those in a folder less any that are empty."""
    files = []
    for each in demo_paths(path):
        try:
            files.append(DemoFile(each, pairing, layout, agent))
        except EmptyDemoError as error:
            if not path.is_dir():
                raise TiltyardError(f"{error}. Record it again.") from error
            log.warning("%s, and is skipped.", error)
    if not files:
        raise TiltyardError(f"Every .demo file in {path} is empty. Record them again.")
    return files


def read_demo(
    path: str | PathLike[str], *, pairing: str = "auto", image_layout: str = "auto"
) -> Recording:
    """One file, whole. `pairing` is auto, next or same; `image_layout` auto, hwc, mixed or chw."""
    for word, choices in ((pairing, list(Pairing)), (image_layout, list(ImageLayout))):
        if word not in choices:
            raise TiltyardError(f"'{word}' is not a choice. {did_you_mean(word, choices)}")
    return DemoFile(Path(path), Pairing(pairing), ImageLayout(image_layout)).read()
