"""Starting and ending child processes, none of which outlives this one."""

import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import psutil

from envs_api import importing

#: Has a child run in a process group of its own, so that Ctrl+C reaches only the trainer.
OWN_GROUP: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}
_STARTING = threading.Lock()  # a sweep's threads each start a child


@cache
def _reaper() -> IO[bytes]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("reaper.py"))]
    silent = subprocess.DEVNULL
    reaper = subprocess.Popen(command, 0, None, subprocess.PIPE, silent, silent, **OWN_GROUP)
    if hasattr(os, "fork"):
        reaper.wait()
    assert reaper.stdin
    return reaper.stdin


def end_with_this_process(pid: int, patience: float = 2.0) -> None:
    """Kill that process and its children if they outlive this one by `patience` seconds."""
    with suppress(OSError):
        _reaper().write(f"{pid} {patience}\n".encode())


def kill_family(pid: int) -> None:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for member in (*process.children(recursive=True), process):
            with suppress(psutil.Error):
                member.kill()


def spawn(target: Callable[..., None], *arguments: Any, patience: float = 2.0) -> Any:
    """A started `multiprocessing` process, which imports from the current folder as this does."""
    inherited = multiprocessing.get_start_method(allow_none=True), set(importing.allowed_packages)
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=_run, args=(*inherited, target, arguments))
    with _STARTING, _as_a_child_should_see_it():
        process.start()
    end_with_this_process(process.pid or 0, patience)
    return process


@contextmanager
def _as_a_child_should_see_it() -> Iterator[None]:
    """Only these entries are put back, since other threads may import or set others meanwhile."""
    main, path, safe = sys.modules["__main__"], sys.path, os.environ.get("PYTHONSAFEPATH")
    # Or the child would run the user's script again, which may have no guard against that.
    sys.modules["__main__"] = ModuleType("__main__")
    sys.path = [folder for folder in path if folder not in importing.added_folders]
    os.environ["PYTHONSAFEPATH"] = safe or "1"
    try:
        yield
    finally:
        sys.modules["__main__"], sys.path = main, path
        if not safe:
            del os.environ["PYTHONSAFEPATH"]


def _run(
    start_method: str | None, allowed: set[str], target: Callable[..., None], arguments: Any
) -> None:
    multiprocessing.set_start_method(start_method, force=True)  # for the game's own children
    del os.environ["PYTHONSAFEPATH"]
    importing.allow(allowed)
    target(*arguments)
