"""Run a built-in scene, or any Gymnasium task, as a Unity player would: it connects to a trainer.

To have a trainer launch it: --env tiltyard --env-args scene NAME
"""

import argparse
import traceback
from collections.abc import Callable
from pathlib import Path

from envs_api.environment import Environment
from envs_api.errors import TiltyardError
from envs_api.scenes import SCENES, add_scene_options, scene_class
from envs_api.unity.player import PACKAGE_VERSION, Player
from envs_api.unity.protocol import EDITOR_PORT
from trainers.cli.playing import positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help=f"gym:ID, {', '.join(SCENES)}")
    add_scene_options(parser)
    add = parser.add_argument
    add("--mlagents-port", type=int, default=EDITOR_PORT, metavar="PORT", help="default: 5004")
    add("--delay", type=float, default=0, metavar="SECONDS", help="wait this long each exchange")
    add("--pace", type=positive(float), metavar="N", help="at most N exchanges a second")
    add("--package-version", default=PACKAGE_VERSION, help="the Unity package to imitate")
    add("-logFile", "-logfile", dest="log_file", type=Path, help="where a failure is written")
    add("-nographics", "-batchmode", action="store_true", help=argparse.SUPPRESS)


def _maker(arguments: argparse.Namespace) -> Callable[[int], Environment]:
    """A function of the trainer's seed. A wrong name fails now, before any connection."""
    if not arguments.name.startswith("gym:"):
        scene = scene_class(arguments.name)
        return lambda seed: scene(seed, arguments.agents, arguments.fresh_ids)

    from envs_api.adapters.copies import InProcess
    from envs_api.adapters.factory import EnvironmentFactory
    from envs_api.adapters.from_gymnasium import GymnasiumEnvironment
    from envs_api.adapters.opening import name_of

    agents = 1 if arguments.agents is None else arguments.agents
    factory = EnvironmentFactory(arguments.name)
    if agents < 1 or arguments.fresh_ids:
        raise TiltyardError("A Gymnasium task takes --agents of 1 or more, and no --fresh-ids.")
    copies = InProcess([factory.make() for _ in range(agents)])
    return lambda seed: GymnasiumEnvironment(name_of(factory, copies.first), copies, seed)


def run(arguments: argparse.Namespace) -> None:
    try:
        make = _maker(arguments)
        Player(
            arguments.mlagents_port, arguments.package_version, arguments.delay, arguments.pace
        ).play(make)
    except Exception:
        if arguments.log_file:
            arguments.log_file.write_text(traceback.format_exc(), encoding="utf-8")
        raise
