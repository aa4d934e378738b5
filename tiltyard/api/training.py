"""Training, scoring and exporting a run from Python."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch

from envs_api.errors import TiltyardError
from envs_api.files import refuse_to_overwrite, write_atomically
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions
from trainers.experiments.scoring import score_source
from trainers.experiments.self_contained import self_contained_model
from trainers.monitoring.statistics import Summary
from trainers.runtime.hardware import using_threads
from trainers.runtime.run import Caller
from trainers.runtime.session import run_session
from trainers.settings.loading import load_settings
from trainers.settings.python_games import read_arguments
from trainers.storage.configuration import continues_stored_run

Config = str | PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class TrainingResult:
    folder: Path
    models: dict[str, Path]  # by behavior, as are the rest
    steps: dict[str, int]
    rewards: dict[str, float | None]  # the mean of the last 100 episodes
    history: list[Summary] = field(default_factory=list)


def train(
    *configs: Config,
    run_id: str | None = None,
    env: Any = None,
    env_args: Sequence[str] | Mapping[str, Any] | None = None,
    num_envs: int | None = None,
    seed: int | None = None,
    results_dir: str | PathLike[str] | None = None,
    resume: bool | None = None,
    force: bool | None = None,
    auto: bool = False,
    minutes: float | None = None,
    demos: str | PathLike[str] | None = None,
    callbacks: Sequence[Callable[[Summary], bool | None]] = (),
) -> TrainingResult:
    """As `learn` does. Each config is a YAML file or a mapping, and overrides those before it.

    `env` is as for `--env`, or else an environment, or a class or function that makes one. Training
    ends, and is saved, when a callback returns False.
    """
    env, env_object = _path_and_object(env)
    env_args = _arguments(env_args) if env_args else None
    sections: dict[str, dict[str, Any]] = {
        "env_settings": {"env_path": env, "env_args": env_args, "num_envs": num_envs, "seed": seed},
        "checkpoint_settings": {
            "run_id": run_id,
            "results_dir": results_dir,
            "resume": resume,
            "force": force,
        },
    }
    flags = {name: {k: v for k, v in s.items() if v is not None} for name, s in sections.items()}
    sources = [config if isinstance(config, Mapping) else Path(config) for config in configs]
    demo_path = None if demos is None else fspath(demos)
    load = partial(load_settings, sources, flags=flags, minutes=minutes, demos=demo_path)
    if continues_stored_run(settings := load(auto=auto)) and not sources:
        settings = load(auto=True)
    history: list[Summary] = []

    def report(summary: Summary) -> str | None:
        history.append(summary)
        answers = [callback(summary) for callback in callbacks]
        return "a callback asked it to" if any(a is not None and not a for a in answers) else None

    run = run_session(settings.with_env(env_object=env_object), caller=Caller(on_summary=report))
    if run.interrupted:  # it is saved, and a loop over runs should not go on to the next
        raise KeyboardInterrupt
    return TrainingResult(
        run.settings.checkpoint_settings.folder,
        run.saver.models if run.saver else {},
        {name: behavior.learner.step for name, behavior in run.behaviors.items()},
        {name: behavior.reporter.recent_reward for name, behavior in run.behaviors.items()},
        history,
    )


def evaluate(
    source: str | PathLike[str],
    env: Any = None,
    *,
    env_args: Sequence[str] | Mapping[str, Any] = (),
    episodes: int = 100,
    deterministic: bool = False,
    behavior: str | None = None,
    against: str | PathLike[str] | None = None,
    team: int = 0,
    parameters: Mapping[str, float] | None = None,
    seed: int = 0,
    results_dir: str | PathLike[str] = "results",
    imports: Collection[str] = (),
) -> dict[str, dict[str, Any]]:
    """What `tiltyard eval --json` prints. `env` is as for `train`."""
    if episodes < 1:
        raise TiltyardError(f"episodes is {episodes}, and must be at least 1.")
    path, env_object = _path_and_object(env)
    with torch.random.fork_rng(devices=[]), using_threads(1):
        return score_source(
            fspath(source),
            LaunchOptions(path, _arguments(env_args), max_restarts=0),
            GameOptions(seed % 2**31),
            results=Path(results_dir),
            episodes=episodes,
            behavior=behavior,
            deterministic=deterministic,
            against=None if against is None else fspath(against),
            team=team,
            parameters=parameters or {},
            imports=imports,
            env_object=env_object,
        )


def export_self_contained(
    source: str | PathLike[str],
    out: str | PathLike[str],
    env: Any = None,
    *,
    imports: Collection[str] = (),
    behavior: str | None = None,
) -> None:
    """As `tiltyard export --self-contained` does, from a run's folder or a checkpoint."""
    refuse_to_overwrite(Path(out))
    path, env_object = _path_and_object(env)
    model = self_contained_model(
        Path(source), LaunchOptions(path), GameOptions(), imports, env_object, behavior
    )
    write_atomically(Path(out), model.SerializeToString())


def _arguments(given: Sequence[str] | Mapping[str, Any]) -> tuple[str, ...]:
    try:
        return read_arguments(given, from_python=True)
    except ValueError as error:
        raise TiltyardError(f"env_args {error}") from error


def _path_and_object(env: Any) -> tuple[str | None, Any]:
    """An object's path is for the record, and leads back to it where it can be imported."""
    if env is None or isinstance(env, str | PathLike):
        return None if env is None else fspath(env), None
    named = env if hasattr(env, "__qualname__") else type(getattr(env, "unwrapped", env))
    return f"gym:{named.__module__}:{named.__qualname__}", env
