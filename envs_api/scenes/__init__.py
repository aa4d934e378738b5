"""Small built-in games, for trying settings and for testing without Unity."""

import argparse

from envs_api.errors import TiltyardError, did_you_mean
from envs_api.scenes.balance import Balance
from envs_api.scenes.canvas import Canvas
from envs_api.scenes.coop import Coop
from envs_api.scenes.duel import Duel
from envs_api.scenes.grid import GoalGrid, Grid
from envs_api.scenes.hallway import Hallway
from envs_api.scenes.limbs import Limbs
from envs_api.scenes.maze import Maze
from envs_api.scenes.scene import Scene
from envs_api.scenes.sorter import Sorter

SCENES: dict[str, type[Scene]] = {
    "balance": Balance,
    "limbs": Limbs,
    "grid": Grid,
    "goal-grid": GoalGrid,
    "hallway": Hallway,
    "maze": Maze,
    "sorter": Sorter,
    "coop": Coop,
    "duel": Duel,
    "canvas": Canvas,
}


def scene_class(name: str) -> type[Scene]:
    if name not in SCENES:
        raise TiltyardError(f"There is no scene '{name}'. {did_you_mean(name, SCENES)}")
    return SCENES[name]


def add_scene_options(parser: argparse.ArgumentParser) -> None:
    """The options that a scene takes alike as a player and through `--env-args`."""
    parser.add_argument("--agents", type=int, metavar="N", help="how many agents play")
    parser.add_argument("--fresh-ids", action="store_true", help="a new agent id every episode")
