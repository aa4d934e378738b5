"""Playing a run's game as the run did. Its folder may be a stranger's, so it chooses no code."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from envs_api.adapters.options import PythonOptions, Wrapper
from envs_api.errors import TiltyardError
from envs_api.importing import allowed_packages, import_named, module_name, only_named
from envs_api.opening import is_python, is_unity, open_pool
from envs_api.pool import LocalPool, Pool
from envs_api.specs import ImageLayout
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions
from trainers.experiments.saved_actors import (
    run_around,
    stored_actor,
    stored_section,
    stored_vector_sizes,
)
from trainers.rollout.games import python_options
from trainers.settings.run import EnvSettings

log = logging.getLogger(__name__)

_WELL_KNOWN = re.compile(
    r"scene:\w+|gym:[\w/-]+-v\d+|pettingzoo:(\w+/\w+-v\d+|(mpe2|pettingzoo\.\w+)\.\w+_v\d+)"
)
_WRAPPER_MODULES = "minigrid.wrappers", "supersuit"


def recorded_settings(source: Path | None) -> EnvSettings:
    run = run_around(source) if source else None
    return stored_section(run, "env_settings").env_settings if run else EnvSettings()


def harmless_wrappers(wrappers: Sequence[Wrapper], named: Collection[Any]) -> list[Wrapper]:
    """Those of a run that may be applied: from modules that are allowed, and writing no files."""
    from gymnasium.wrappers import RecordVideo  # slow to import

    kept = []
    for wrapper in wrappers:
        module, _, name = wrapper.name.rpartition(":")
        is_known = module in _WRAPPER_MODULES and name.isidentifier()
        if module and module not in named and not is_known:
            raise TiltyardError(
                f"The run has a wrapper from {module}, whose code is loaded only if you name it. "
                f"Add --import {module}, or from Python imports=['{module}']."
            )
        found = import_named(wrapper.name) if module else None
        if name == "RecordVideo" or (isinstance(found, type) and issubclass(found, RecordVideo)):
            log.info("The run's wrapper %s writes files, and is left out.", name)
        elif module and (home := _foreign_home(found, [module, *named])):
            raise TiltyardError(
                f"The run's wrapper {wrapper.name} is code from {home}, which is run only if you "
                f"name it. Add --import {home}, if you trust the run with it."
            )
        else:
            kept.append(wrapper)
    return kept


def _foreign_home(found: Any, named: Sequence[Any]) -> str | None:
    """Or else a run could call whatever an allowed module has imported from a library."""
    home = getattr(getattr(found, "func", found), "__module__", None) or "builtins"
    packages = {module_name(name).partition(".")[0] for name in named if isinstance(name, str)}
    is_allowed = home.partition(".")[0] in packages | allowed_packages
    return None if is_allowed or home.startswith("gymnasium.wrappers.") else home


def named_modules(launch: LaunchOptions, imports: Collection[Any]) -> list[Any]:
    """Whoever names a game has named its module."""
    return [*(launch.path or "").split(":")[1:2], *imports]


def open_as_recorded(
    source: Path | None,
    launch: LaunchOptions,
    game: GameOptions,
    imports: Collection[str] = (),
    env_object: Any = None,
) -> Pool:
    """`launch` is what the user has said, and `imports` are the modules that they allow."""
    with only_named(named := named_modules(launch, imports)):
        return _open(source, launch, game, named, env_object)


def _open(
    source: Path | None, launch: LaunchOptions, game: GameOptions, named: list[Any], env_object: Any
) -> Pool:
    recorded = recorded_settings(source)
    if not launch.path and not is_unity(recorded.env_path):
        if not _WELL_KNOWN.fullmatch(recorded.env_path or ""):
            raise TiltyardError(
                f"The run played {recorded.env_path}, whose code is loaded only if you name it. "
                "Give the game as --env, or from Python as `env`."
            )
        launch = replace(launch, path=recorded.env_path)
    if not is_python(launch.path):
        return open_pool(launch, game)
    python = PythonOptions()
    if is_python(recorded.env_path):
        python = python_options(recorded)
        python = replace(python, wrappers=harmless_wrappers(python.wrappers, named))
        if env_object is not None and not callable(env_object):
            from envs_api.adapters.wrapper_replay import missing_wrappers  # slow to import

            python = replace(python, wrappers=missing_wrappers(env_object, python.wrappers))
        elif _plain(launch.path) == _plain(recorded.env_path):
            launch = replace(launch, arguments=[*(recorded.env_args or ()), *launch.arguments])
        elif recorded.env_args:
            log.warning(
                "The run's env_args are not used, since they are for %s.", recorded.env_path
            )
        if game.image_layout is ImageLayout.AUTO:
            game = replace(game, image_layout=recorded.image_layout)
    sizes = stored_vector_sizes(source) if source else ()
    python = replace(python, source=env_object, workers=PythonOptions.workers, flat_sizes=sizes)
    return open_pool(launch, game, python=python)


def _plain(path: str | None) -> str:
    return re.sub(r"[/\\]", ".", (path or "").replace(".py:", ":"))


def self_contained_model(
    source: Path,
    launch: LaunchOptions,
    game: GameOptions,
    imports: Collection[str] = (),
    env_object: Any = None,
) -> onnx.ModelProto:
    from envs_api.adapters.from_gymnasium import GymnasiumEnvironment  # slow to import
    from trainers.export.self_contained import export_self_contained

    recorded = recorded_settings(source)
    refusal = TiltyardError("A self-contained model needs a Gymnasium game. Name it with --env.")
    if not is_python(launch.path or recorded.env_path):
        raise refusal
    with open_as_recorded(source, launch, game, imports, env_object) as pool:
        assert isinstance(pool, LocalPool)
        if not isinstance(environment := pool.environments[0], GymnasiumEnvironment):
            raise refusal
        environment.reset()  # to see whether it gives masks
    wrappers = [name for wrapper in recorded.wrappers for name in wrapper]
    actor = stored_actor(source, None, imports=named_modules(launch, imports))
    return export_self_contained(actor, environment.adapter, wrappers)
