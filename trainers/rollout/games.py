"""From a run's settings to its games."""

from pathlib import Path

import attrs

from envs_api.adapters.options import PythonOptions, Wrapper
from envs_api.errors import TiltyardError
from envs_api.opening import open_pool
from envs_api.pool import Pool
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions
from envs_api.unity.side_channels import EngineConfiguration
from trainers.rollout.opponents import AgainstOpponents
from trainers.rollout.policies import policy_maker
from trainers.rollout.recorded_game import named_modules
from trainers.settings.run import EnvSettings, RunSettings


def open_games(
    settings: RunSettings, seed: int, log_folder: Path | None, *, isolated: bool = False
) -> Pool:
    env, engine = settings.env_settings, attrs.asdict(settings.engine_settings)
    launch = LaunchOptions(
        path=env.env_path,
        arguments=env.env_args or (),
        count=env.num_envs,
        base_port=env.base_port if env.base_port_was_chosen else None,
        editor_port=env.editor_port,
        timeout=env.timeout_wait,
        no_graphics=engine.pop("no_graphics"),
        no_graphics_monitor=engine.pop("no_graphics_monitor"),
        log_folder=log_folder,
        show_output=settings.debug,
        max_restarts=env.max_lifetime_restarts,
        restarts_per_period=env.restarts_rate_limit_n,
        restart_period=env.restarts_rate_limit_period_s,
        use_grpcio=env.use_grpcio,
    )
    game = GameOptions(seed, env.num_areas, EngineConfiguration(**engine), env.image_layout)
    results, named = Path(settings.checkpoint_settings.results_dir), named_modules(env.env_path, ())
    opponents = [
        policy_maker(each, results, deterministic=False, seed=seed, imports=named)
        for each in env.against
    ]
    pool = open_pool(launch, game, python=python_options(env), isolated=isolated)
    if not opponents:
        return pool
    if pool.teams == 1:
        pool.close()
        raise TiltyardError(
            "--against needs an opposing team, and this game has one team. For PettingZoo state "
            "env_settings.teams, such as [[player_0], [player_1]]."
        )
    listed, has_default = settings.behaviors, bool(settings.default_settings)
    return AgainstOpponents(pool, opponents, lambda name: has_default or name in listed)


def python_options(env: EnvSettings) -> PythonOptions:
    wrappers = tuple(Wrapper(*named) for wrapper in env.wrappers for named in wrapper.items())
    return PythonOptions(
        env.env_object,
        wrappers,
        env.observation_keys,
        env.teams,
        env.workers,
        env.action_bounds,
        env.trained,
    )
