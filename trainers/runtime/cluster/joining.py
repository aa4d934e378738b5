"""Joining a Ray cluster or starting a private one, and placing actors on its nodes."""

import logging
import os
import signal
import site
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from envs_api.errors import TiltyardError, import_extra

_HOME = "USERPROFILE" if os.name == "nt" else "HOME"
_LOOPBACK = ("127.0.0.1", "localhost")


@contextmanager
def _environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def private_environment(scratch: Path) -> dict[str, str]:
    """Variables under which the Ray nodes that start talk to loopback and nothing else."""
    # Even with usage reports off, a head node asks cloud metadata services where it is, unless
    # the home folder has this file.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this binds to loopback
        "RAY_worker_niceness": "0",  # or any other busy program would starve the games
        "PYTHONUSERBASE": site.getuserbase(),
        _HOME: str(scratch),
    }


class Cluster:
    def __init__(self, ray: Any, variables: dict[str, str]) -> None:
        self.ray, self._variables = ray, variables

    def place(self, kind: type, number: int, *arguments: object) -> Any:
        """Start an actor. Successive numbers go to the live nodes in turn."""
        ray = self.ray
        alive = [node for node in ray.nodes() if node["Alive"]]
        working = [node for node in alive if node["Resources"].get("CPU")] or alive
        node = sorted(node["NodeID"] for node in working)[number % len(working)]
        affinity = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
        options = {"num_cpus": 0, "scheduling_strategy": affinity}
        actor = ray.remote(kind).options(**options).remote(*arguments)
        actor.settle.remote(str(Path.cwd()), self._variables)
        return actor

    def result(self, reference: Any) -> Any:
        """Raises NodeLostError if the actor has died, and otherwise whatever the actor raised."""
        errors = self.ray.exceptions
        try:
            return self.ray.get(reference)
        except errors.RayTaskError as error:
            if isinstance(error.cause, TiltyardError | OSError):
                raise error.cause from None
            raise
        except errors.RayError as error:
            raise NodeLostError(str(error).strip().splitlines()[-1]) from error


class NodeLostError(TiltyardError):
    pass


class RayActor:
    """The base of what `Cluster.place` starts."""

    def settle(self, folder: str, variables: dict[str, str]) -> None:
        """Relative paths mean what they do for the learner, wherever a node has that folder."""
        os.environ.update(variables)
        if Path(folder).is_dir():
            os.chdir(folder)


@contextmanager
def joined(address: str) -> Iterator[Cluster]:
    """`local` starts a cluster of one node that lasts as long as this does."""
    with ExitStack() as stack:
        variables, changes = {}, {"RAY_USAGE_STATS_ENABLED": "0"}
        if address.rpartition(":")[0] in _LOOPBACK:
            changes["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
        if address == "local":
            variables[_HOME] = str(Path.home())  # games get the real one back
            changes = private_environment(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            options |= {"include_dashboard": False, "object_store_memory": 2**28}
        with _environment(changes):
            ray = import_extra("ray", "ray")
            if not ray.is_initialized():  # or it is the caller's own
                stack.callback(ray.shutdown)
                _start(ray, address, options)
        yield Cluster(ray, variables)


def _start(ray: Any, address: str, options: dict[str, Any]) -> None:
    advice = "Give the HOST:PORT that `ray start --head` printed, or `local`."
    host, _, port = address.rpartition(":")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        if address not in ("local", "auto"):  # Ray itself would go on trying for many minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, **options)
    except (OSError, ValueError, OverflowError, RuntimeError) as error:
        raise TiltyardError(
            f"Could not join a Ray cluster at {address}: {error}. {advice}"
        ) from error
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray's would exit without saving
