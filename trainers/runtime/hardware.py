"""Choosing the device and threads, and checking that memory suffices."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import psutil
import torch

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec
from trainers.engine.step import Compute
from trainers.networks.actor import Actor
from trainers.settings.run import TorchSettings

log = logging.getLogger(__name__)

_WORK_PER_THREAD = 2**23  # multiplications in a forward pass that repay waking one more thread
_IMAGE_WORK_PER_VALUE = 80  # about what the `simple` encoder's convolutions cost
_MOST_THREADS = 8


def choose_compute(settings: TorchSettings) -> Compute:
    name = (settings.device or "auto").lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise TiltyardError(f"--torch-device is '{name}', but must be cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise TiltyardError(
            f"--torch-device is {name}, but torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA devices. Install a CUDA build of torch, or use cpu."
        )
    return Compute(torch.device(name), settings.fast_path)


def learning_threads(settings: TorchSettings, actor: Actor, batch_size: int) -> int:
    """Small networks gain nothing from a second thread; wide ones want every core."""
    if settings.threads:
        return settings.threads
    pixels = sum(math.prod(sensor.shape) for sensor in actor.spec.observations if sensor.is_image)
    per_row = (
        sum(weights.numel() for weights in actor.parameters()) + _IMAGE_WORK_PER_VALUE * pixels
    )
    cores = psutil.cpu_count(logical=False) or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    return max(1, min(per_row * batch_size // _WORK_PER_THREAD, cores, _MOST_THREADS))


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if count != before:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if count != before:
            torch.set_num_threads(before)


def check_replay_fits(behavior: str, spec: BehaviorSpec, memory_size: int, rows: int) -> None:
    """Say how much memory a full replay buffer takes, and refuse one that cannot fit."""
    actions = spec.actions
    observations = sum(math.prod(s.shape) * np.dtype(s.dtype).itemsize for s in spec.observations)
    decisions = (
        12 * (actions.continuous + len(actions.branches)) + actions.choices + 4 * memory_size
    )
    need = rows * (observations + decisions + 64)  # flags, rewards and the sequence table
    memory = psutil.virtual_memory()
    message = f"{behavior}: the replay buffer needs {need / 2**20:,.0f} MiB when full"
    if need > memory.total:
        raise TiltyardError(
            f"{message}, and this machine has {memory.total / 2**20:,.0f}. Lower buffer_size "
            f"to under {rows * memory.available // need:,}, or use smaller images."
        )
    if need > memory.available:
        log.warning("%s, and only %s are free.", message, f"{memory.available // 2**20:,}")
    else:
        log.info("%s.", message)
