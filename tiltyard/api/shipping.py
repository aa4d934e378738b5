"""Playtesting, rating and exporting from Python."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import fspath
from pathlib import Path
from typing import Any

import numpy as np
import torch

from envs_api.errors import TiltyardError
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions
from tiltyard.api.games import Arguments, Source, arguments_of, path_and_object
from trainers.experiments import exporting, scoring
from trainers.experiments.film import Pick
from trainers.experiments.ladder import ladder as rate
from trainers.experiments.playtester import Venue
from trainers.experiments.requirements import Requirement
from trainers.experiments.skill import MOST_EPISODES, Difficulty
from trainers.rollout.saved_actors import read_model
from trainers.runtime.hardware import using_threads
from trainers.settings.behavior import LONGEST_EPISODE
from trainers.storage.origin import origin_of


def evaluate(
    source: Source,
    env: Any = None,
    *,
    env_args: Arguments = (),
    episodes: int = 100,
    deterministic: bool = False,
    behavior: str | None = None,
    against: Source | None = None,
    team: int = 0,
    parameters: Mapping[str, float | Sequence[float]] | None = None,
    seed: int = 0,
    results_dir: Source = "results",
    imports: Collection[str] = (),
    require: str | Sequence[str] = (),
    sums: str | Sequence[str] = (),
    table: Source | None = None,
    video: Source | None = None,
    pick: str = "first",
    max_episode_steps: int = LONGEST_EPISODE,
) -> dict[str, dict[str, Any]]:
    """What `tiltyard eval --json` prints. `env` is as for `train`."""
    if pick not in list(Pick):
        raise TiltyardError(f"pick is {pick!r}, and must be one of {', '.join(Pick)}.")
    requirements = [Requirement.parse(text) for text in _listed(require)]
    asked = scoring.Evaluation(
        fspath(source),
        episodes,
        behavior,
        deterministic,
        None if against is None else fspath(against),
        team,
        {name: np.ravel(values).tolist() for name, values in (parameters or {}).items()},
        _listed(sums),
        max_episode_steps,
        None if table is None else Path(table),
        None if video is None else Path(video),
        Pick(pick),
    )
    with _playing(env, env_args, seed, results_dir, imports) as venue:
        results, is_whole = scoring.evaluate(asked, venue)
    if not is_whole:
        raise KeyboardInterrupt
    scoring.judge(results, asked, requirements)
    return results


def ladder(
    players: Sequence[Source],
    env: Any = None,
    *,
    env_args: Arguments = (),
    episodes: int = 100,
    deterministic: bool = False,
    seed: int = 0,
    results_dir: Source = "results",
    imports: Collection[str] = (),
    max_episode_steps: int = LONGEST_EPISODE,
) -> dict[str, dict[str, Any]]:
    """What `tiltyard ladder --json` prints."""
    with _playing(env, env_args, seed, results_dir, imports) as venue:
        return rate(
            [fspath(each) for each in players],
            venue,
            episodes,
            deterministic=deterministic,
            longest=max_episode_steps,
        )


def export(
    source: Source,
    out: Source,
    env: Any = None,
    *,
    env_args: Arguments = (),
    skill: float | None = None,
    against: Source = "random",
    episodes: int = MOST_EPISODES,
    self_contained: bool = False,
    behavior: str | None = None,
    seed: int = 0,
    results_dir: Source = "results",
    imports: Collection[str] = (),
    max_episode_steps: int = LONGEST_EPISODE,
) -> dict[str, Any]:
    """As `tiltyard export` does. Returns the model's `model_info`."""
    level = (
        None if skill is None else Difficulty(skill, fspath(against), episodes, max_episode_steps)
    )
    with _playing(env, env_args, seed, results_dir, imports) as venue:
        model = exporting.export(
            fspath(source), Path(out), venue, behavior, level, self_contained=self_contained
        )
    return origin_of(model, out)


def export_self_contained(
    source: Source,
    out: Source,
    env: Any = None,
    *,
    imports: Collection[str] = (),
    behavior: str | None = None,
) -> None:
    """As `tiltyard export --self-contained` does, from a run's folder or a checkpoint."""
    export(
        source, out, env, self_contained=True, behavior=behavior, results_dir=".", imports=imports
    )


def model_info(model: Source) -> dict[str, Any]:
    """What `tiltyard info --json` prints."""
    return origin_of(read_model(Path(model)), model)


def _listed(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


@contextmanager
def _playing(
    env: Any, arguments: Arguments, seed: int, results: Source, imports: Collection[str]
) -> Iterator[Venue]:
    path, env_object = path_and_object(env)
    launch = LaunchOptions(path, arguments_of(arguments), max_restarts=0)
    with torch.random.fork_rng(devices=[]), using_threads(1):
        yield Venue(launch, GameOptions(seed % 2**31), Path(results), imports, env_object)
