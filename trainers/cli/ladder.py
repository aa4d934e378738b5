"""Rate several players of a game with teams. Every pair plays from both seats."""

import argparse
import json

from trainers.cli.playing import add_playtest_arguments, positive, venue_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        nargs="+",
        metavar="PLAYER",
        help="a run, an .onnx file, module:function or random",
    )
    add("--episodes", type=positive(int), default=100, metavar="N", help="for each pair and seat")
    add("--deterministic", action="store_true", help="take the most likely action")
    add("--json", action="store_true")
    add_playtest_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from trainers.experiments.ladder import ladder

    results = ladder(
        arguments.sources,
        venue_of(arguments),
        arguments.episodes,
        deterministic=arguments.deterministic,
        longest=arguments.max_episode_steps,
    )
    if arguments.json:
        print(json.dumps(results, indent=2))
        return
    for name, each in results.items():
        print(
            f"{each['rating']:+6.0f} ± {each['ci95']:<4.0f} {name}: {each['wins']} wins, "
            f"{each['draws']} draws, {each['losses']} losses"
        )
