"""Trying, one by one, the things that a run depends on.

Heavy modules are imported inside the checks, so that a broken install is a finding, not a crash.
"""

import importlib
import importlib.util
import os
import platform
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from envs_api.errors import TiltyardError
from envs_api.specs import split_name
from envs_api.steps import Actions, Steps
from envs_api.unity.server import PortInUseError, bind_loopback
from trainers.settings.advice import Advice, cannot_learn, run_without_effect, without_effect
from trainers.settings.run import RunSettings

_CORE = (
    "torch",
    "numpy",
    "grpc",
    "google.protobuf",
    "onnx",
    "onnxruntime",
    "gymnasium",
    "safetensors",
    "tensorboard",
    "PIL",
    "psutil",
    "filelock",
)
_EXTRAS = ("pettingzoo", "matplotlib", "optuna", "ray")
_EXCHANGES, _KEPT_ROWS = 100, 2000
_LEAST_FREE_BYTES = 2**27


class Finding(NamedTuple):
    subject: str
    ok: bool
    detail: str
    is_warning: bool = False


def check_everything(resolve: Callable[[], RunSettings]) -> Iterator[Finding]:
    yield (install := _attempt("install", _install))
    try:
        settings = resolve()
    except TiltyardError as error:
        yield Finding("configuration", False, str(error))
        return
    yield Finding(
        "configuration", True, ", ".join(settings.behaviors) or "defaults for every behavior"
    )
    if not install.ok:
        return
    for subject, check in (
        ("device", _device),
        ("ports", _ports),
        ("results", _results),
        ("files", _files),
    ):
        yield _attempt(subject, partial(check, settings))
    from trainers.runtime.hardware import device_warning

    with suppress(TiltyardError):  # which is a finding already
        if text := device_warning(settings.torch_settings):
            yield Finding("device", True, text, True)
    yield from (Finding("settings", True, text, True) for text in run_without_effect(settings))
    named = settings.behaviors | {"default_settings": settings.default_settings}
    for name, behavior in named.items():
        for advice in cannot_learn(behavior) if behavior and not behavior.auto else ():
            is_certain = advice.kind in ("no update", "nothing left", "no strength")
            yield Finding(f"settings of {name}", not is_certain, advice.text, not is_certain)
    if settings.env_settings.env_path:
        seen: dict[str, list[Steps]] = defaultdict(list)
        yield _attempt("game", partial(_game, settings, seen))
        for name, steps in seen.items():
            notes: list[Advice] = []
            yield _attempt(f"behavior {name}", partial(_behavior, settings, name, steps, notes))
            yield from (Finding(f"behavior {name}", True, note.text, True) for note in notes)


def _attempt(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, True, check())
    except (TiltyardError, OSError, ImportError, RuntimeError) as error:
        return Finding(subject, False, str(error))


def _install() -> str:
    versions = [f"Python {platform.python_version()}"]
    for name in _CORE:
        try:
            versions.append(f"{name} {importlib.import_module(name).__version__}")
        except (ImportError, OSError) as error:
            raise TiltyardError(f"{name} does not import ({error}). Reinstall it.") from error
    absent = [name for name in _EXTRAS if not importlib.util.find_spec(name)]
    return ", ".join(versions) + (f"; optional and absent: {', '.join(absent)}" if absent else "")


def _device(settings: RunSettings) -> str:
    import torch

    from trainers.engine.adam import Adam
    from trainers.runtime.hardware import best_device
    from trainers.runtime.resources import usable_cores

    device = best_device(settings.torch_settings)
    layer = torch.nn.Linear(4, 4).to(device)
    optimizer = Adam(layer.parameters(), 1e-3).to(device)
    optimizer.minimise(layer(torch.ones(4, device=device)).sum()).item()
    name = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else f"{usable_cores()} cores"
    )
    return f"took a gradient step on {device} ({name})"


def _ports(settings: RunSettings) -> str:
    env = settings.env_settings
    if env.env_path and not env.base_port_was_chosen:
        return "players take the first free ports"
    ports = (
        range(env.base_port, env.base_port + env.num_envs) if env.env_path else [env.editor_port]
    )
    for port in ports:
        try:
            for listener in bind_loopback(port):
                listener.close()
        except PortInUseError as error:
            raise TiltyardError(f"{error} Stop that program, or choose another port.") from error
    return f"{', '.join(map(str, ports))} free"


def _results(settings: RunSettings) -> str:
    folder = settings.checkpoint_settings.folder.absolute()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if not (existing.is_dir() and os.access(existing, os.W_OK)) or free < _LEAST_FREE_BYTES:
        raise TiltyardError(
            f"{existing} is not writable, or nearly full. Choose another --results-dir."
        )
    return f"{free / 2**30:.1f} GiB free for {folder}"


def _files(settings: RunSettings) -> str:
    from trainers.experience.demo_cache import DemonstrationCache
    from trainers.storage.starting import StartingPoints

    StartingPoints(settings)
    DemonstrationCache().check_paths(settings)
    return "every demonstration and checkpoint that the settings name is there"


def _game(settings: RunSettings, seen: dict[str, list[Steps]]) -> str:
    from trainers.rollout.games import open_games

    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as logs, open_games(settings, 0, Path(logs)) as pool:
        times: list[float] = []
        while len(times) < _EXCHANGES:
            for exchange in pool.receive():
                times.append(time.perf_counter())
                for name, steps in exchange.steps.items():
                    steps.require_finite(name)
                    if (
                        sum(map(len, kept := seen[split_name(name)[0]])) < _KEPT_ROWS
                        or len(kept) < 10
                    ):
                        kept.append(steps)
                pool.send(
                    exchange.worker,
                    {n: Actions.random(s.deciding, random) for n, s in exchange.steps.items()},
                )
    return f"played {len(times)} exchanges, at {len(times) / (times[-1] - times[0]):,.0f} a second"


def _behavior(settings: RunSettings, name: str, seen: list[Steps], notes: list[Advice]) -> str:
    from trainers.export.layers import NotExportableError
    from trainers.export.policy import export_policy
    from trainers.monitoring.diagnoses import Evidence, diagnose_inputs
    from trainers.monitoring.run_statistics import RunStatistics
    from trainers.runtime.run import Run

    spec = seen[0].spec
    learner, _ = Run(settings, folder=None).build_learner(name, spec, training=True)
    statistics = RunStatistics(spec, 0)
    for steps in seen:
        for sensor, rows in zip(statistics.sensors, steps.observations, strict=True):
            sensor.add(rows)
    notes += without_effect(learner.settings, spec)
    notes += diagnose_inputs(Evidence(learner.context, learner.actor, statistics))
    try:
        model = (
            f"exports a model of {export_policy(learner.policy.actor).ByteSize() / 1024:,.0f} KiB"
        )
    except NotExportableError as error:
        model = "gets no .onnx"
        notes.append(Advice("export", str(error)))
    shapes = [list(sensor.shape) for sensor in spec.observations]
    return f"observes {shapes}, has {spec.actions}, and {model}"
