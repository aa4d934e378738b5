"""What `tiltyard eval` and `evaluate` do."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from envs_api.parameters import Distribution, Sampler
from envs_api.steps import Array
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions
from trainers.experiments import episode_frames, evaluation, policies, saved_actors
from trainers.experiments.stored_games import open_as_recorded
from trainers.rollout import playing
from trainers.rollout.recorded_game import named_modules, recorded_settings


def score_source(
    source: str,
    launch: LaunchOptions,
    game: GameOptions,
    *,
    results: Path,
    episodes: int,
    behavior: str | None,
    deterministic: bool,
    against: str | None,
    team: int,
    parameters: Mapping[str, float],
    imports: Collection[str],
    env_object: Any = None,
    frames: list[Array] | None = None,
) -> dict[str, dict[str, Any]]:
    """By behavior, or `against` a rival by team. The first episode is filmed into `frames`."""
    torch.manual_seed(game.seed)
    named = named_modules(launch.path, imports)
    make_policy, *rivals = (
        policies.policy_maker(
            each, results, deterministic=deterministic, seed=game.seed, imports=named
        )
        for each in filter(None, [source, against])
    )
    if rivals:
        make_policy = evaluation.opposed(make_policy, rivals[0], team)
    found = saved_actors.find_run(source, results)
    samplers = saved_actors.parameters_of(found) if found else {}
    samplers |= {n: Sampler(Distribution.CONSTANT, (float(v),)) for n, v in parameters.items()}
    if frames is not None and _path_of(found, launch).startswith("gym:"):
        launch = replace(launch, arguments=["render_mode=rgb_array", *launch.arguments])
    with open_as_recorded(found, launch, game, imports, env_object) as pool:
        pool.set_parameters(samplers)
        records = playing.play(pool, make_policy, behavior)
        if frames is not None:
            records = episode_frames.capture_frames(records, pool, frames)
        played = evaluation.play_episodes(
            records, episodes, str if rivals else evaluation.behavior_of
        )
    if rivals:
        evaluation.require_contest(list(played), team)
    return {name: evaluation.summarise(e, contest=bool(rivals)) for name, e in played.items()}


def _path_of(source: Path | None, launch: LaunchOptions) -> str:
    if launch.path or not source:
        return launch.path or ""
    records = saved_actors.game_records(source)
    return recorded_settings(records, saved_actors.run_around(source)).env_path or ""
