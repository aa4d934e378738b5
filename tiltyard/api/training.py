"""Training from Python."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from tiltyard.api.games import Source, arguments_of, path_and_object
from trainers.monitoring.statistics import Summary
from trainers.runtime.run import Caller
from trainers.runtime.session import run_session
from trainers.settings.loading import load_settings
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
    initialize_from: str | PathLike[str] | None = None,
    grow: bool | None = None,
    against: Source | Sequence[Source] = (),
) -> TrainingResult:
    """As `learn` does. Each config is a YAML file or a mapping, and overrides those before it.

    `env` is as for `--env`, or else an environment, or a class or function that makes one. Training
    ends, and is saved, when a callback returns False.
    """
    env, env_object = path_and_object(env)
    env_args = arguments_of(env_args) if env_args else None
    sections: dict[str, dict[str, Any]] = {
        "env_settings": {"env_path": env, "env_args": env_args, "num_envs": num_envs, "seed": seed},
        "checkpoint_settings": {
            "run_id": run_id,
            "results_dir": results_dir,
            "resume": resume,
            "force": force,
            "initialize_from": initialize_from and fspath(initialize_from),
            "grow": grow,
        },
    }
    opponents = [against] if isinstance(against, str | PathLike) else against
    sections["env_settings"]["against"] = [fspath(each) for each in opponents] or None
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
