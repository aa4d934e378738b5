"""Whether a replay buffer fits in memory."""

import logging
import math

import numpy as np
import psutil
import torch

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec, ObservationSpec
from trainers.experience.frames import least_bytes, may_be_stacked

log = logging.getLogger(__name__)


def check_replay_fits(behavior: str, spec: BehaviorSpec, memory_size: int, rows: int) -> int:
    """Say and return how many bytes a full replay buffer takes, and refuse one that cannot fit."""
    actions = spec.actions
    observations = sum(map(_bytes, spec.observations))
    # Each component has three four-byte numbers: its value, its raw value and its log-probability.
    decisions = (
        12 * (actions.continuous + len(actions.branches)) + actions.choices + 4 * memory_size
    )
    need = rows * (observations + decisions + 64)  # flags, rewards and the sequence table
    stacks = list(filter(may_be_stacked, spec.observations))
    least = need - rows * sum(_bytes(sensor) - least_bytes(sensor) for sensor in stacks)
    memory = psutil.virtual_memory()
    message = f"{behavior}: the replay buffer needs {need / 2**20:,.0f} MiB when full"
    message += f", or {least / 2**20:,.0f} if its images are stacked frames" * bool(stacks)
    if least > memory.total:
        raise TiltyardError(
            f"{message}, and this machine has {memory.total / 2**20:,.0f}. Lower buffer_size "
            f"to under {rows * memory.available // least:,}, or use smaller images."
        )
    if need > memory.available:
        log.warning("%s, and only %s are free.", message, f"{memory.available // 2**20:,}")
    else:
        log.info("%s.", message)
    return need


def _bytes(sensor: ObservationSpec) -> int:
    return math.prod(sensor.shape) * np.dtype(sensor.dtype).itemsize


def fits_on(device: torch.device, size: int) -> bool:
    """With half of a GPU's free memory left for the networks."""
    return device.type != "cuda" or size < torch.cuda.mem_get_info(device)[0] / 2
