"""Whether what the settings ask for fits in memory. It is worked out before any of it is built."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec, ObservationSpec
from trainers.experience.frames import least_bytes, may_be_stacked
from trainers.runtime import resources
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.hyperparameters import OffPolicyHyperparameters, OnPolicyHyperparameters
from trainers.settings.network import NetworkSettings
from trainers.settings.rewards import LearnedSignalSettings

log = logging.getLogger(__name__)

_BYTES_PER_WEIGHT = 16  # itself, its gradient and Adam's two moments


def check_settings_fit(behavior: str, settings: BehaviorSettings, spec: BehaviorSpec) -> None:
    """Raise if a lower bound on the memory of the networks and buffers exceeds the total."""
    tuning, total = settings.hyperparameters, resources.memory().total
    needs = dict(_network_needs("network_settings", settings.network_settings, spec))
    for name, signal in settings.reward_signals.items():
        if isinstance(signal, LearnedSignalSettings):
            key = f"reward_signals.{name}.network_settings"
            needs |= _network_needs(key, signal.network_settings, spec)
    memory = settings.network_settings.memory
    row = _row_bytes(spec, memory.memory_size if memory else 0)
    held = getattr(tuning, "buffer_size", tuning.batch_size)
    if isinstance(tuning, OnPolicyHyperparameters):
        needs["buffer_size" if hasattr(tuning, "buffer_size") else "batch_size"] = held * row
    if isinstance(tuning, OffPolicyHyperparameters):
        activations = 4 * (sum(settings.network_settings.widths) + getattr(tuning, "atoms", 0))
        needs["batch_size (or atoms)"] = tuning.batch_size * (row + activations)
    if sum(needs.values()) > total:
        key = max(needs, key=needs.__getitem__)
        raise TiltyardError(
            f"{behavior}: {key} needs at least {_size(needs[key])} of memory, and this process "
            f"can have {_size(total)}. Lower it."
        )


def _network_needs(
    key: str, network: NetworkSettings, spec: BehaviorSpec
) -> Iterator[tuple[str, int]]:
    inputs = sum(sensor.shape[0] for sensor in spec.observations if sensor.is_vector)
    sizes = inputs, *network.widths, spec.actions.flat_size
    yield f"{key}.hidden_units", _BYTES_PER_WEIGHT * sum(a * b for a, b in pairwise(sizes))
    if network.memory and key == "network_settings":
        width = network.memory.memory_size // 2
        yield f"{key}.memory.memory_size", _BYTES_PER_WEIGHT * 4 * width * (width + sizes[-2])


def check_replay_fits(
    behavior: str, spec: BehaviorSpec, memory_size: int, rows: int, claimed: int = 0
) -> int:
    """Log and return how many bytes a full replay buffer takes, and refuse one that cannot fit.

    Other behaviors' buffers have `claimed` memory that they have yet to fill.
    """
    need = rows * _row_bytes(spec, memory_size)
    stacks = [s for s in spec.observations if may_be_stacked(s.shape, _itemsize(s))]
    least = need - rows * sum(_bytes(s) - least_bytes(s.shape, _itemsize(s)) for s in stacks)
    total, available = resources.memory()
    message = f"{behavior}: the replay buffer needs {_size(need)} when full"
    message += f", or {_size(least)} if its images are stacked frames" * bool(stacks)
    if least > total:
        raise TiltyardError(
            f"{message}, and this process can have {_size(total)}. Lower buffer_size "
            f"to under {rows * available // least:,}, or use smaller images."
        )
    if need > available - claimed:
        log.warning("%s, and only %s are free.", message, _size(max(available - claimed, 0)))
    else:
        log.info("%s.", message)
    return need


@contextmanager
def explaining_exhaustion() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        words = "out of memory", "allocate memory", "not enough memory", "bad_alloc"
        if not (isinstance(error, MemoryError) or any(word in str(error) for word in words)):
            raise
        raise TiltyardError(
            "Memory ran out. Whatever had been learned is saved. Lower buffer_size, batch_size, "
            "hidden_units or --num-envs, and --resume."
        ) from error


def _row_bytes(spec: BehaviorSpec, memory_size: int) -> int:
    actions = spec.actions
    # Each component has three four-byte numbers: its value, its raw value and its log-probability.
    decision = 12 * (actions.continuous + len(actions.branches)) + actions.choices + 4 * memory_size
    return sum(map(_bytes, spec.observations)) + decision + 64  # flags, rewards and sequences


def _bytes(sensor: ObservationSpec) -> int:
    return math.prod(sensor.shape) * _itemsize(sensor)


def _itemsize(sensor: ObservationSpec) -> int:
    return np.dtype(sensor.dtype).itemsize


def _size(count: int) -> str:
    return f"{count / 2**20:,.0f} MiB"
