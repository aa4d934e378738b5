"""Run a built-in scene as a Unity player would: it dials a trainer and plays until told to stop.

To have a trainer launch it: --env tiltyard --env-args scene NAME
"""

import argparse
import traceback
from pathlib import Path

from envs_api.scenes import SCENES, add_scene_options, scene_class
from envs_api.unity.player import PACKAGE_VERSION, Player
from envs_api.unity.protocol import EDITOR_PORT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help=", ".join(SCENES))
    add_scene_options(parser)
    add = parser.add_argument
    add("--mlagents-port", type=int, default=EDITOR_PORT, metavar="PORT", help="default: 5004")
    add("--delay", type=float, default=0, metavar="SECONDS", help="wait this long each exchange")
    add("--package-version", default=PACKAGE_VERSION, help="the Unity package to imitate")
    add("-logFile", "-logfile", dest="log_file", type=Path, help="where a failure is written")
    add("-nographics", "-batchmode", action="store_true", help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> None:
    try:
        scene = scene_class(arguments.name)
        player = Player(arguments.mlagents_port, arguments.package_version, arguments.delay)
        player.play(lambda seed: scene(seed, arguments.agents, arguments.fresh_ids))
    except Exception:
        if arguments.log_file:
            arguments.log_file.write_text(traceback.format_exc(), encoding="utf-8")
        raise
