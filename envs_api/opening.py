"""From the text of `--env` to a running pool."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from envs_api.errors import TiltyardError
from envs_api.pool import LocalPool, Pool
from envs_api.scenes import add_scene_options, scene_class
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions, UnityPool
from envs_api.unity.side_channels import SideChannel


def is_unity(path: str | None) -> bool:
    """Whether `--env` names the Editor or a player, rather than a game in Python."""
    return (path or "").partition(":")[0] not in ("scene", "gym", "pettingzoo")


def open_pool(
    launch: LaunchOptions, game: GameOptions, channels: Sequence[SideChannel] = ()
) -> Pool:
    """Open the Editor, a player, `scene:NAME`, `gym:ID` or `pettingzoo:MODULE`."""
    if is_unity(launch.path):
        return UnityPool(launch, game, channels)
    if channels:
        raise TiltyardError(f"Side channels reach only Unity games, and {launch.path} is not one.")
    kind, _, name = (launch.path or "").partition(":")
    seeds = range(game.seed, game.seed + launch.count)
    if kind == "scene":
        options = _scene_options(launch.arguments)
        return LocalPool([scene_class(name)(s, options.agents, options.fresh_ids) for s in seeds])

    # Gymnasium takes a moment to import, which Unity's users need not wait for.
    from envs_api.adapters import from_gymnasium, from_pettingzoo
    from envs_api.adapters.copies import make_copies
    from envs_api.adapters.options import parse_keywords

    keywords, layout = parse_keywords(launch.arguments), game.image_layout
    if kind == "gym":
        copies = make_copies(name, keywords, launch.count)
        behavior = from_gymnasium.behavior_name(name)
        return LocalPool([from_gymnasium.GymnasiumEnvironment(behavior, copies, game.seed, layout)])
    games = ((from_pettingzoo.make_pettingzoo(name, keywords), seed) for seed in seeds)
    return LocalPool([from_pettingzoo.PettingZooEnvironment(g, seed, layout) for g, seed in games])


class _SceneParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise TiltyardError(f"{message}. {self.format_usage().strip()}")


def _scene_options(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _SceneParser(prog="--env-args", add_help=False)
    add_scene_options(parser)
    return parser.parse_args(arguments)
