"""Score a model over whole episodes. It changes nothing in the run."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from envs_api.demos.video import check_video_path, write_video
from envs_api.steps import Array
from trainers.cli.playing import (
    add_game_arguments,
    add_reading_arguments,
    add_results_argument,
    game_options,
    positive,
)

_FRAME_RATE = 15


def name_and_number(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    if not (name and math.isfinite(float(value))):
        raise ValueError(text)
    return name, float(value)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="RUN_OR_ONNX", help="a run, a checkpoint, an .onnx file, or expert")
    add("--episodes", type=positive(int), default=100, metavar="N", help="for each behavior")
    add("--behavior", help="play only this behavior, and leave the others idle")
    add("--deterministic", action="store_true", help="take the most likely action")
    add("--against", metavar="RUN_OR_ONNX", help="plays every team but --team")
    add("--team", type=int, default=0, metavar="N", help="the first model's team (default: 0)")
    add(
        "--parameter",
        type=name_and_number,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="set an environment parameter, in place of the run's own",
    )
    add("--video", type=Path, metavar="FILE", help="record the first episode: .mp4 or .gif")
    add("--json", action="store_true")
    add_results_argument(parser)
    add_reading_arguments(parser)
    add_game_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    import torch

    from trainers.experiments import scoring

    torch.set_num_threads(1)
    frames: list[Array] | None = None
    if arguments.video:
        check_video_path(arguments.video)
        arguments.video.parent.mkdir(parents=True, exist_ok=True)
        frames = []
    results = scoring.score_source(
        arguments.source,
        *game_options(arguments),
        results=arguments.results_dir,
        episodes=arguments.episodes,
        behavior=arguments.behavior,
        deterministic=arguments.deterministic,
        against=arguments.against,
        team=arguments.team,
        parameters=dict(arguments.parameter),
        imports=arguments.imports,
        frames=frames,
    )
    if frames:
        write_video(frames, arguments.video, _FRAME_RATE)
    if arguments.json:
        print(json.dumps(results, indent=2))
    else:
        print("\n".join(f"{name}: {_describe(result)}" for name, result in results.items()))


def _describe(result: dict[str, Any]) -> str:
    def mean(prefix: str) -> str:
        margin = result[f"{prefix}ci95"]
        return f"{result[f'{prefix}mean']:.4g}" + ("" if margin is None else f" ± {margin:.2g}")

    parts = [f"mean reward {mean('')}"]
    parts += [f"group reward {mean('group_')}"] if "group_mean" in result else []
    parts.append(f"{result['episodes']} episodes of {result['length']:.1f} steps")
    parts += (f"{result[kind]} {kind}" for kind in ("wins", "draws", "losses") if kind in result)
    return ", ".join(parts)
