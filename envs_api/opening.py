"""From the text of `--env` to a running pool."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from envs_api.adapters.options import PythonOptions, parse_keywords
from envs_api.errors import TiltyardError
from envs_api.pool import LocalPool, Pool
from envs_api.scenes import add_scene_options, scene_class
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions, UnityPool
from envs_api.unity.side_channels import SideChannel


def is_unity(path: str | None) -> bool:
    """Whether `--env` names the Editor or a player, rather than a game in Python."""
    return (path or "").partition(":")[0] not in ("scene", "gym", "pettingzoo")


def is_python(path: str | None) -> bool:
    """Whether it names a user's own environment in Python."""
    return (path or "").startswith(("gym:", "pettingzoo:"))


def open_pool(
    launch: LaunchOptions,
    game: GameOptions,
    channels: Sequence[SideChannel] = (),
    python: PythonOptions | None = None,
    *,
    isolated: bool = False,
) -> Pool:
    """Open the Editor, a player, `scene:NAME`, `gym:ID` or `pettingzoo:MODULE`.

    An `isolated` Python environment runs in a process of its own, as a player always does.
    """
    python = python or PythonOptions()
    if not is_python(launch.path) and python != PythonOptions():
        raise TiltyardError(
            "wrappers, observation_keys, action_bounds, teams and workers are only for gym: and "
            "pettingzoo: games. Remove them."
        )
    if is_unity(launch.path):
        return UnityPool(launch, game, channels)
    if channels:
        raise TiltyardError(f"Side channels reach only Unity games, and {launch.path} is not one.")
    kind, _, name = (launch.path or "").partition(":")
    if kind == "scene":
        seeds = range(game.seed, game.seed + launch.count)
        options = _scene_options(launch.arguments)
        return LocalPool([scene_class(name)(s, options.agents, options.fresh_ids) for s in seeds])

    # Gymnasium takes a moment to import, which Unity's users need not wait for.
    from envs_api.adapters.factory import EnvironmentFactory
    from envs_api.adapters.opening import open_isolated, open_python_game

    factory = EnvironmentFactory(launch.path or "", parse_keywords(launch.arguments), python)
    spaces = python.for_spaces(game.image_layout)
    return (open_isolated if isolated else open_python_game)(factory, launch, game.seed, spaces)


class _SceneParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise TiltyardError(f"{message}. {self.format_usage().strip()}")


def _scene_options(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _SceneParser(prog="--env-args", add_help=False)
    add_scene_options(parser)
    return parser.parse_args(arguments)
