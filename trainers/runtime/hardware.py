"""Choosing the device and threads."""

import ctypes
import math
import os
import platform
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache

import torch
from torch import nn

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec
from trainers.engine.processor import this_processor
from trainers.engine.step import Compute
from trainers.experience.device import CPU
from trainers.networks.actor import Actor
from trainers.runtime.resources import most_threads, usable_cores
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.run import TorchSettings

_WORK_PER_THREAD = 2**23  # multiplications in a forward pass that justify one more thread
_IMAGE_WORK_PER_VALUE = 80  # about what the `simple` encoder's convolutions cost
_MOST_THREADS = 8
_BFLOAT16_ROWS = 4096  # in a batch. In a small one, converting costs what the products save
_GET_CUDA = "Install a build of torch for this card, from pytorch.org/get-started"
_MOST_WORK_ACTING_ON_CPU = 2**20  # below this, a trip to the GPU takes longer than the arithmetic


@dataclass(frozen=True)
class Plan:
    learning: Compute = field(default_factory=Compute)
    acting: Compute = field(default_factory=Compute)
    threads: int = 1
    mixed_precision: bool = False

    def __str__(self) -> str:
        if self.learning.device.type == "cpu":
            threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
            return f"on the CPU with {threads}" + " and bfloat16" * self.mixed_precision
        return f"on {self.learning.device}, acting on {self.acting.device}"


def best_device(settings: TorchSettings) -> torch.device:
    """The device that was asked for, or else the most capable one."""
    name = (settings.device or "auto").lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or not (index or "0").isdecimal():
        raise TiltyardError(
            f"--torch-device is '{name}', but must be auto, cpu, cuda, cuda:N or mps."
        )
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise TiltyardError(
            f"--torch-device is {name}, but torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA devices. {_GET_CUDA}, or use cpu."
        )
    if kind == "mps" and not torch.backends.mps.is_available():
        raise TiltyardError("--torch-device is mps, but this torch sees no Apple GPU. Use cpu.")
    return CPU if kind == "cuda" and _failure_on(name) else torch.device(name)


def device_warning(settings: TorchSettings) -> str | None:
    """A warning if there is a GPU that is unusable or untested."""
    name = (settings.device or "auto").lower()
    if best_device(settings).type == "mps":
        return "Training on mps is untried, and runs without the fast path. The CPU may be faster."
    if name.startswith("cuda") or (name == "auto" and torch.cuda.is_available()):
        failure = _failure_on("cuda" if name == "auto" else name)
        return (
            failure
            and f"This torch cannot run on the card ({failure}), so the CPU is used. {_GET_CUDA}."
        )
    if name == "auto" and "CUDA_VISIBLE_DEVICES" not in os.environ and (card := _nvidia_card()):
        return f"There is a {card}, which torch {torch.__version__} cannot use. {_GET_CUDA}."
    return None


@cache
def _failure_on(device: str) -> str | None:
    """The error from a test kernel, if any: torch also lists cards that it cannot run on."""
    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).sum().item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


def _nvidia_card() -> str | None:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        names = subprocess.check_output(query, stderr=subprocess.DEVNULL, text=True, timeout=5)
        return names.partition("\n")[0].strip()
    return None


def move(network: nn.Module, device: torch.device) -> None:
    if device.type == "mps":  # which has no doubles
        network.float()
    network.to(device)


def plan_for(settings: TorchSettings, behavior: BehaviorSettings, spec: BehaviorSpec) -> Plan:
    """Small networks gain nothing from a second thread or a GPU; large ones want all there is."""
    with torch.random.fork_rng(devices=[]):
        weights = sum(p.numel() for p in Actor(spec, behavior.network_settings).parameters())
    pixels = sum(math.prod(sensor.shape) for sensor in spec.observations if sensor.is_image)
    work_per_row = weights + _IMAGE_WORK_PER_VALUE * pixels
    useful_threads = work_per_row * behavior.hyperparameters.batch_size // _WORK_PER_THREAD
    device = best_device(settings)
    # Even a small xqc update takes a CPU a few times as long as it takes a card.
    is_light = useful_threads < 2 and behavior.trainer_type != "xqc"
    if is_light and (settings.device or "auto").lower() == "auto":
        device = CPU
    cores = min(usable_cores() - behavior.threaded, most_threads())  # one is left for acting
    threads = settings.threads or max(1, min(useful_threads, cores, _MOST_THREADS))
    acting = CPU if work_per_row < _MOST_WORK_ACTING_ON_CPU else device
    is_large = behavior.hyperparameters.batch_size >= _BFLOAT16_ROWS
    bfloat16_pays = is_large and device.type == "cpu" and this_processor().has_bfloat16
    return Plan(
        Compute(device, settings.fast_path),
        Compute(acting, settings.fast_path),
        threads,
        settings.mixed_precision or bool(settings.reduced_precision and bfloat16_pays),
    )


def keep_freed_memory() -> None:
    """Stop glibc from returning each large temporary to the system, only to fault it in again.

    That churn is a quarter of the cost of a convolution. Other allocators do not do this.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)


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


@contextmanager
def using_tf32() -> Iterator[None]:
    products = torch.backends.cuda.matmul
    before, products.allow_tf32 = products.allow_tf32, True
    try:
        yield
    finally:
        products.allow_tf32 = before
