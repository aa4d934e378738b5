"""Write the .onnx model of a checkpoint, ours or ML-Agents'."""

import argparse
from pathlib import Path

from envs_api.errors import TiltyardError
from trainers.cli.playing import add_playtest_arguments, positive, venue_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="CHECKPOINT_OR_RUN", help="of a run, the checkpoint that it ships")
    add("--out", type=Path, help="a new file (default: named after the checkpoint, here)")
    add("--behavior", help="if the run has several")
    own_units = "for a Python environment: with its own keys and units, and not for Unity"
    add("--self-contained", action="store_true", help=own_units)
    package = "the major version that is to run it, if it has a variable-length sensor"
    add("--unity-package", type=int, choices=(2, 3, 4), help=f"{package} (default: the game's)")
    add = parser.add_argument_group("difficulty").add_argument
    add("--skill", type=float, help="from 0, random play, to 1, the run's best. Found by playing")
    add(
        "--against",
        metavar="PLAYER",
        help="the opponent that it is measured against (default: random)",
    )
    add("--episodes", type=positive(int), metavar="N", help="the most in one measurement")
    add_playtest_arguments(parser)
    parser.epilog = "--env is for --skill, --self-contained, and ML-Agents' checkpoints with goals."


def run(arguments: argparse.Namespace) -> None:
    from trainers.experiments.exporting import export
    from trainers.experiments.skill import Difficulty

    stated = {key: value for key in ("against", "episodes") if (value := getattr(arguments, key))}
    difficulty = None
    if arguments.skill is not None:
        difficulty = Difficulty(arguments.skill, longest=arguments.max_episode_steps, **stated)
    elif stated:
        raise TiltyardError(f"--{min(stated)} says how to measure a skill. Add --skill.")
    export(
        arguments.source,
        arguments.out,
        venue_of(arguments),
        arguments.behavior,
        difficulty,
        self_contained=arguments.self_contained,
        unity_package=arguments.unity_package,
    )
