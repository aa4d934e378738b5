"""The flags of commands that play a game without training in it."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from envs_api.opening import open_pool
from envs_api.pool import Pool
from envs_api.specs import ImageLayout
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions
from envs_api.unity.protocol import EDITOR_PORT
from envs_api.unity.side_channels import EngineConfiguration
from trainers.settings.behavior import LONGEST_EPISODE

if TYPE_CHECKING:
    from trainers.experiments.playtester import Venue


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--image-layout", type=ImageLayout, choices=list(ImageLayout), default="auto")
    add("--debug", action="store_true", help="show tracebacks")


def add_results_argument(parser: argparse.ArgumentParser) -> None:
    help = "where run ids are looked up"
    parser.add_argument("--results-dir", type=Path, default=Path("results"), help=help)


def positive(kind: type) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not (number := kind(text)) > 0:
            raise ValueError(text)
        return number  # type: ignore[no-any-return]

    return positive_number


def add_game_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the game").add_argument
    add("--env", help="a player, scene:NAME, gym:ID or pettingzoo:MODULE (default: the run's)")
    wrappers = "a module that the run's wrappers and encoders may be loaded from"
    add("--import", dest="imports", action="append", default=[], metavar="MODULE", help=wrappers)
    add("--seed", type=int, default=0, help="default: 0")
    add("--no-graphics", action="store_true")
    add("--time-scale", type=positive(float), default=20, metavar="N")
    add("--editor-port", type=int, default=EDITOR_PORT, metavar="PORT")
    add("--timeout-wait", type=positive(int), default=60, metavar="SECONDS")
    add("--env-args", nargs=argparse.REMAINDER, default=[], help="the rest of the line")


def add_playtest_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-episode-steps",
        type=positive(int),
        default=LONGEST_EPISODE,
        metavar="N",
        help=f"cut an episode off here (default: {LONGEST_EPISODE})",
    )
    add_results_argument(parser)
    add_reading_arguments(parser)
    add_game_arguments(parser)


def venue_of(arguments: argparse.Namespace) -> "Venue":
    import torch

    from trainers.experiments.playtester import Venue

    torch.set_num_threads(1)
    return Venue(*game_options(arguments), arguments.results_dir, arguments.imports)


def open_game(arguments: argparse.Namespace, source: str | Path | None = None) -> Pool:
    """Open the game with the settings of the run that `source` belongs to, if any."""
    if source is None:
        return open_pool(*game_options(arguments))

    from trainers.experiments import stored_games  # these load torch
    from trainers.rollout import saved_actors

    found = saved_actors.find_run(source, arguments.results_dir)
    return stored_games.open_as_recorded(found, *game_options(arguments), arguments.imports)


def game_options(arguments: argparse.Namespace) -> tuple[LaunchOptions, GameOptions]:
    launch = LaunchOptions(
        arguments.env,
        arguments.env_args,
        editor_port=arguments.editor_port,
        timeout=arguments.timeout_wait,
        no_graphics=arguments.no_graphics,
        show_output=arguments.debug,
        max_restarts=0,
    )
    engine = EngineConfiguration(time_scale=arguments.time_scale)
    return launch, GameOptions(arguments.seed % 2**31, 1, engine, arguments.image_layout)
