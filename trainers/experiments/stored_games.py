"""Opening the game of a run, a checkpoint or a model, to play it."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from envs_api.importing import only_named
from envs_api.opening import open_pool
from envs_api.parameters import Sampler
from envs_api.pool import Pool
from envs_api.specs import ImageLayout
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions
from trainers.rollout.games import python_options
from trainers.rollout.recorded_game import as_recorded, named_modules
from trainers.rollout.saved_actors import game_records, read_model, run_around
from trainers.runtime.curriculum import Curriculum
from trainers.settings.run import EnvSettings
from trainers.storage.configuration import stored_section
from trainers.storage.mlagents_checkpoints import lessons_in, read_mlagents_status
from trainers.storage.origin import parameters_in


def open_as_recorded(
    source: Path | None,
    launch: LaunchOptions,
    game: GameOptions,
    imports: Collection[str] = (),
    env_object: Any = None,
) -> Pool:
    """`launch` is what the user has said, and `imports` are the modules that they allow."""
    arguments: Any = tuple(launch.arguments)
    stated = EnvSettings(
        env_path=launch.path,
        env_args=arguments,
        env_object=env_object,
        image_layout=game.image_layout,
        stated=frozenset(["image_layout"] * (game.image_layout is not ImageLayout.AUTO)),
    )
    records, run = (game_records(source), run_around(source)) if source else ([], None)
    env = as_recorded(stated, records, run, imports, is_frozen=True)
    launch = replace(launch, path=env.env_path, arguments=env.env_args or ())
    with only_named(named_modules(stated.env_path, imports)):
        game = replace(game, image_layout=env.image_layout)
        return open_pool(launch, game, python=python_options(env))


def parameters_of(source: Path) -> dict[str, Sampler]:
    """The environment parameters that the run around a file had reached, or else a model's own."""
    if not (run := run_around(source)):
        return parameters_in(read_model(source), source) if source.suffix.lower() == ".onnx" else {}
    curriculum = Curriculum(
        stored_section(run, "environment_parameters").environment_parameters or {}, 0
    )
    curriculum.restore({"lessons": lessons_in(read_mlagents_status(run))})
    for name in curriculum.lesson_numbers:
        curriculum.announce(name)
    return {name: replace(s, is_required=False) for name, s in curriculum.samplers().items()}
