"""The cores and memory that this process may really use, in a container or under limits."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

CONTROL_GROUP = Path("/sys/fs/cgroup")


class Memory(NamedTuple):
    total: int
    available: int


def _numbers(*names: str) -> list[int]:
    """The numbers in these cgroup files. Empty if one is missing, or sets no limit."""
    with suppress(OSError, ValueError):
        return [int(word) for name in names for word in (CONTROL_GROUP / name).read_text().split()]
    return []


def usable_cores() -> int:
    limits = [psutil.cpu_count(logical=False) or 1]
    with suppress(AttributeError):  # macOS has no affinity
        limits.append(len(psutil.Process().cpu_affinity() or ()) or limits[0])
    share = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    if share and share[0] > 0:
        limits.append(max(math.floor(share[0] / share[1]), 1))
    return min(limits)


def most_threads() -> int:
    """The most threads that torch should use."""
    stated = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(usable_cores(), int(stated) or 1) if stated.isdecimal() else usable_cores()


def memory() -> Memory:
    machine, process = psutil.virtual_memory(), psutil.Process()
    used, limits = process.memory_info(), [Memory(machine.total, machine.available)]
    for most in _numbers("memory.max") or _numbers("memory/memory.limit_in_bytes"):
        limits.append(Memory(most, most - used.rss))
    with suppress(AttributeError):  # only Linux and BSD have such limits
        if (most := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            limits.append(Memory(most - used.vms, most - used.vms))
    return Memory(*(max(min(column), 0) for column in zip(*limits, strict=True)))
