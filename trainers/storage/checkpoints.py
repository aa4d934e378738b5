"""The checkpoint format: tensors in a safetensors file, and the rest as JSON in its header."""

import json
import logging
import math
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from envs_api.errors import TiltyardError
from envs_api.steps import Array
from trainers.storage.layout import CHECKPOINT_SUFFIX
from trainers.storage.migrations import upgrade_checkpoint, without_retired

log = logging.getLogger(__name__)

FORMAT_VERSION = 2


class DamagedCheckpointError(TiltyardError):
    pass


@dataclass
class Checkpoint:
    tensors: dict[str, Tensor]
    state: dict[str, Any]
    path: Path | None = None

    def part(self, prefix: str) -> dict[str, Tensor]:
        """The tensors under `prefix.`, named without it."""
        start = f"{prefix}."
        return {k.removeprefix(start): v for k, v in self.tensors.items() if k.startswith(start)}

    @property
    def observations(self) -> list[Array]:
        """A few recent rows of each sensor, to check its model on."""
        held = self.part("observations")
        return [held[str(index)].numpy() for index in range(len(held))]

    def first_not_finite(self) -> str | None:
        """The name of a tensor that has diverged. A `best_loss` begins at infinity."""
        for name, tensor in self.tensors.items():
            if math.isfinite(tensor.sum()):  # far quicker, and only a sum of finite values is
                continue
            if tensor.isnan().any() or (tensor.isinf().any() and not name.endswith("best_loss")):
                return name
        return None

    def to_bytes(self) -> bytes:
        # Copies, since the format refuses tensors that share memory, as a shared critic's do.
        tensors = {name: t.detach().cpu().contiguous().clone() for name, t in self.tensors.items()}
        state = json.dumps(self.state)
        header = {
            "tiltyard": str(FORMAT_VERSION),
            "state": state,
            "crc32": _checksum(tensors, state),
        }
        return safetensors.torch.save(tensors, header)


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        version = int(header["tiltyard"])
        intact = version > FORMAT_VERSION or header["crc32"] == _checksum(tensors, header["state"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedCheckpointError(f"{path} is damaged, or is not a checkpoint") from error
    if version > FORMAT_VERSION:
        raise TiltyardError(
            f"{path} has checkpoint format {version}, and this Tiltyard reads up to "
            f"{FORMAT_VERSION}. Upgrade Tiltyard."
        )
    if not intact:
        raise DamagedCheckpointError(f"{path} is damaged: its checksum is wrong")
    state = json.loads(header["state"])
    if version == 1:
        upgrade_checkpoint(tensors, state, path)
    return Checkpoint(without_retired(tensors), state, path)


def list_checkpoints(folder: Path, within: str = "") -> list[tuple[int, Path]]:
    """The step and path of each in a behavior's folder, or in one `within` it, oldest first."""
    pattern = re.compile(rf"{re.escape(folder.name)}-(\d+){re.escape(CHECKPOINT_SUFFIX)}")
    matches = (
        (pattern.fullmatch(path.name), path)
        for path in (folder / within).glob(f"*{CHECKPOINT_SUFFIX}")
    )
    return sorted((int(match[1]), path) for match, path in matches if match)


def newest_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest one that is intact, or None if the folder has none at all."""
    problems: list[str] = []
    for _, path in reversed(list_checkpoints(folder)):
        try:
            checkpoint = read_checkpoint(path)
        except DamagedCheckpointError as error:
            problems.append(str(error))
            continue
        if problems:
            log.warning("%s. Falling back to %s.", "; ".join(problems), path.name)
        return checkpoint
    if problems:
        raise TiltyardError(f"{'; '.join(problems)}. Restore a copy, or start again with --force.")
    return None


def _checksum(tensors: dict[str, Tensor], state: str) -> str:
    checksum = zlib.crc32(state.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tuple(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.numpy().tobytes(), checksum)
    return f"{checksum:08x}"
