"""Playtest a model over whole episodes. It changes nothing in the run."""

import argparse
import json
import logging
import math
from pathlib import Path
from typing import Any

from envs_api.errors import TiltyardError
from trainers.cli.playing import add_playtest_arguments, positive, venue_of
from trainers.experiments.requirements import Requirement

log = logging.getLogger(__name__)

UNMET = 3  # the exit status


def name_and_numbers(text: str) -> tuple[str, list[float]]:
    name, _, given = text.partition("=")
    values = list(dict.fromkeys(map(float, given.split(","))))
    if not (name and all(map(math.isfinite, values))):
        raise ValueError(text)
    return name, values


def _requirement(text: str) -> Requirement:
    try:
        return Requirement.parse(text)
    except TiltyardError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("source", metavar="RUN_OR_ONNX", help="a run, a checkpoint, an .onnx file, or expert")
    add("--episodes", type=positive(int), default=100, metavar="N", help="for each behavior")
    add("--behavior", help="play only this behavior, and leave the others idle")
    add("--deterministic", action="store_true", help="take the most likely action")
    add("--against", metavar="RUN_OR_ONNX", help="plays every team but --team")
    add("--team", type=int, default=0, metavar="N", help="the first model's team (default: 0)")
    grid = "set an environment parameter. With several values, every combination is played"
    add("--parameter", type=name_and_numbers, metavar="NAME=A[,B]", help=grid, **repeated)
    add("--sum", metavar="NAME", help="add up what the game reports at each step", **repeated)
    gate = f'such as "is_success>=0.95". The exit status is {UNMET} unless it holds'
    add("--require", type=_requirement, metavar="CONDITION", help=gate, **repeated)
    add("--table", type=Path, metavar="FILE.csv", help="write a row for each episode")
    add("--video", type=Path, metavar="FILE", help="film one episode: .mp4 or .gif")
    add("--pick", choices=("first", "worst", "best"), default="first", help="the one to film")
    add("--json", action="store_true")
    add_playtest_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from trainers.experiments import scoring
    from trainers.experiments.film import Pick

    grid: dict[str, list[float]] = {}
    for name, values in arguments.parameter:
        grid[name] = list(dict.fromkeys([*grid.get(name, ()), *values]))
    asked = scoring.Evaluation(
        arguments.source,
        arguments.episodes,
        arguments.behavior,
        arguments.deterministic,
        arguments.against,
        arguments.team,
        grid,
        arguments.sum,
        arguments.max_episode_steps,
        arguments.table,
        arguments.video,
        Pick(arguments.pick),
    )
    results, is_whole = scoring.evaluate(asked, venue_of(arguments))
    try:
        if arguments.require and not is_whole:
            raise TiltyardError("It was stopped early, so --require was not judged.")
        scoring.judge(results, asked, arguments.require)
    finally:  # the scores are worth having even so
        lines = (f"{name}: {_describe(result)}" for name, result in results.items())
        print(json.dumps(results, indent=2) if arguments.json else "\n".join(lines))
    failures = [(name, text) for name, each in results.items() for text in each.get("unmet", ())]
    for name, text in failures:
        log.error("%s: required %s.", name, text)
    return UNMET if failures else 0


def _describe(result: dict[str, Any]) -> str:
    def mean(prefix: str) -> str:
        margin = result[f"{prefix}ci95"]
        return f"{result[f'{prefix}mean']:.4g}" + ("" if margin is None else f" ± {margin:.2g}")

    parts = [f"mean reward {mean('')}"]
    parts += [f"group reward {mean('group_')}"] if "group_mean" in result else []
    parts.append(f"{result['episodes']} episodes of {result['length']:.1f} steps")
    parts += [f"in {result['games']} games"] * (result["games"] < result["episodes"])
    parts += (f"{result[kind]} {kind}" for kind in ("wins", "draws", "losses") if kind in result)
    shares = [
        f"{result[e]:.0%} {e.replace('_', ' ')}" for e in ("timed_out", "cut_off") if result[e]
    ]
    figures = {name: result[name] for name in ("jitter", "switches") if name in result}
    more = shares + [f"{n} {value:.4g}" for n, value in (figures | result.get("info", {})).items()]
    return ", ".join(parts) + f"\n  {', '.join(more)}" * bool(more)
