"""Record, inspect, replay and edit demonstrations. No command overwrites a file."""

import argparse
import json
import logging
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from envs_api.demos import editing, rendering
from envs_api.demos.reader import DemoFile, open_demos
from envs_api.demos.recording import concatenate
from envs_api.demos.replay import replay
from envs_api.errors import TiltyardError
from envs_api.files import refuse_to_overwrite
from envs_api.pool import LocalPool
from envs_api.specs import Pairing
from trainers.cli.playing import (
    add_game_arguments,
    add_reading_arguments,
    add_results_argument,
    open_game,
    positive,
    venue_of,
)

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="ACTION")

    def command(
        action: Callable[[argparse.Namespace], None], *, reads: bool = True
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            action.__name__[1:], help=action.__doc__, description=action.__doc__
        )
        sub.set_defaults(action=action)
        if reads:
            sub.add_argument(
                "inputs", nargs="+", type=Path, metavar="DEMO", help="files or folders"
            )
            sub.add_argument("--pairing", type=Pairing, choices=list(Pairing), default=Pairing.AUTO)
        add_reading_arguments(sub)
        return sub

    record = command(_record, reads=False)
    add = record.add_argument
    sources = "expert, keyboard, a run's id or folder, an .onnx file, or module:function"
    add("--from", dest="source", required=True, metavar="SOURCE", help=sources)
    add("--corrected-by", metavar="SOURCE", help="the expert that relabels actions (DAgger)")
    add("--out", type=Path, required=True, help="a folder for all agents, or a .demo file for one")
    add("--episodes", type=positive(int), default=10, metavar="N", help="in all (default: 10)")
    add("--behavior", help="record only this behavior's agents")
    add("--deterministic", action="store_true", help="a model takes its most likely action")
    add_results_argument(record)
    add("--fps", type=positive(float), help="the keyboard's steps a second")
    add_game_arguments(record)

    replaying = command(_replay)
    replaying.add_argument(
        "--out", type=Path, help="the .gif, .mp4 or .png to write: of the replay, with a game"
    )
    replaying.add_argument("--fps", type=positive(float), default=10, help="of the video")
    replaying.add_argument("--json", action="store_true")
    replaying.add_argument("--editor", action="store_true", help="replay into the Unity Editor")
    replaying.set_defaults(results_dir=Path())
    add_game_arguments(replaying)

    command(_info).add_argument("--json", action="store_true")
    merge, trim, convert = command(_merge), command(_trim), command(_convert)
    files = "a new .demo, .npz, .csv or .tsv file"
    for editor, kinds in ((merge, files), (trim, files), (convert, f"{files}, or minari:ID")):
        editor.add_argument("--out", type=Path, required=True, help=kinds)
    trim.add_argument("--episodes", metavar="LIST", help="those to keep, from 0: 0,3-5,9-")
    trim.add_argument("--min-return", type=float, default=-math.inf, metavar="R")
    trim.add_argument("--max-return", type=float, default=math.inf, metavar="R")
    convert.add_argument("--behavior", help="its name, if not the table's own or its file's")
    convert.add_argument(
        "--branches", type=positive(int), nargs="+", default=(), metavar="N", help="branch sizes"
    )
    convert.add_argument("--env", metavar="gym:ID", help="the source of the action bounds")
    convert.add_argument(
        "--env-args", nargs=argparse.REMAINDER, default=[], help="the rest of the line"
    )


def run(arguments: argparse.Namespace) -> None:
    arguments.action(arguments)


def _files(arguments: argparse.Namespace) -> list[DemoFile]:
    pairing, layout = arguments.pairing, arguments.image_layout
    return [file for path in arguments.inputs for file in open_demos(path, pairing, layout)]


def _save(path: Path, episodes: list[editing.Episode]) -> None:
    editing.save(path, editing.read(episodes))
    _log_written(path, sum(len(episode.rows) for episode in episodes), len(episodes))


def _log_written(path: Path, records: int, episodes: int) -> None:
    log.info("Wrote %s: %d records in %d episodes.", path, records, episodes)


def _record(arguments: argparse.Namespace) -> None:
    """Play a game, and write what each agent saw and did."""
    import torch

    from trainers.experiments import corrections, keyboard
    from trainers.rollout import playing, policies
    from trainers.rollout.recorded_game import named_modules

    torch.manual_seed(arguments.seed)
    torch.set_num_threads(1)
    out = arguments.out
    if out.suffix.lower() == ".demo" or out.is_file():
        refuse_to_overwrite(out)
    source, expert = arguments.source, arguments.corrected_by
    if source == "keyboard" and expert:
        raise TiltyardError("--from names the clone to correct. Write --corrected-by keyboard.")
    named = named_modules(arguments.env, arguments.imports)
    maker = partial(
        policies.policy_maker, results=arguments.results_dir, seed=arguments.seed, imports=named
    )
    make_player = (
        None if source == "keyboard" else maker(source, deterministic=arguments.deterministic)
    )
    make_expert = None if expert in (None, "keyboard") else maker(expert, deterministic=True)
    with ExitStack() as stack:
        if not make_player or expert == "keyboard":
            if not (arguments.env or "").startswith(("scene:", "gym:")):
                raise TiltyardError(
                    "The keyboard plays scene: and gym: games. In Unity, use its recorder."
                )
            pool = stack.enter_context(open_game(arguments, source))
            assert isinstance(pool, LocalPool)
            human = stack.enter_context(keyboard.keyboard(pool.environments[0], arguments.fps))
            records = human.corrections(pool, make_player) if make_player else human.records(pool)
        else:
            pool = stack.enter_context(open_game(arguments, source))
            records = playing.play(pool, make_player, arguments.behavior)
        if make_expert:
            log.info("Rewards are recorded as 0, since the recorded actions did not earn them.")
            records = corrections.labelled(records, make_expert)
        paths = playing.record_demos(records, arguments.episodes, out)
    if not paths:
        log.warning("No step was recorded, so nothing was written.")
    for path in paths:
        _print_summary(path, editing.describe(DemoFile(path)))


def _replay(arguments: argparse.Namespace) -> None:
    """Send the actions back into a game and compare; without a game, draw the recording."""
    files = _files(arguments)
    if not (arguments.env or arguments.editor):
        recording = concatenate(list(editing.read(editing.episodes_of(files))))
        has_camera = any(sensor.is_image for sensor in files[0].spec.observations)
        out = arguments.out or Path(files[0].path.stem + (".gif" if has_camera else ".png"))
        rendering.show(recording, out, arguments.fps)
        log.info("Wrote %s.", out)
        return
    if out := arguments.out:
        from trainers.experiments.replays import draw_replay

        results = draw_replay(files, venue_of(arguments), out, arguments.fps)
        log.info("Wrote %s.", out)
    else:
        with open_game(arguments) as pool:
            results = replay(pool, files)
    if arguments.json:
        print(json.dumps([asdict(result) for result in results], indent=2))
        return
    for result in results:
        summary = "no divergence"
        if result.first_divergence is not None:
            summary = (
                f"diverges at record {result.first_divergence}, "
                f"by up to {result.largest_difference:.3g}"
            )
        print(
            f"{result.file}: return {result.replayed_return:.6g} replayed, "
            f"{result.recorded_return:.6g} recorded; "
            f"{result.records_replayed} of {result.records} records; {summary}"
        )


def _info(arguments: argparse.Namespace) -> None:
    """Say what demonstrations hold. With --json, one file gives an object and several a list."""
    reports = [{"file": str(file.path), **editing.describe(file)} for file in _files(arguments)]
    if arguments.json:
        single = len(arguments.inputs) == 1 and arguments.inputs[0].is_file()
        print(json.dumps(reports[0] if single else reports, indent=2))
        return
    for report in reports:
        _print_summary(report["file"], report)
        for key in ("observation_shapes", "continuous_size", "discrete_branches", "pairing"):
            print(f"  {key.replace('_', ' ')}: {report[key]}")
        returns = ", ".join(
            f"{number}: {value:.4g}" for number, value in enumerate(report["returns"])
        )
        unfinished = "" if report["last_episode_finished"] else " (unfinished)"
        print(f"  returns by episode: {returns}{unfinished}")


def _print_summary(path: Path, report: dict[str, Any]) -> None:
    returns = report["returns"]
    print(
        f"{path}: {report['behavior']}, {report['transitions']} steps in {len(returns)} episodes, "
        f"mean return {fmean(returns or [0]):.4g}"
    )


def _merge(arguments: argparse.Namespace) -> None:
    """Join demonstrations into one file."""
    _save(arguments.out, editing.episodes_of(_files(arguments)))


def _trim(arguments: argparse.Namespace) -> None:
    """Keep only some episodes, by number or by return."""
    bounds = arguments.min_return, arguments.max_return
    episodes = editing.episodes_of(_files(arguments))
    _save(arguments.out, editing.trim(episodes, arguments.episodes, *bounds))


def _convert(arguments: argparse.Namespace) -> None:
    """Convert between .demo files, tables and Minari data sets, or from D4RL's arrays."""
    from envs_api.demos import converting, datasets

    layout, out = arguments.image_layout, arguments.out
    game = datasets.open_game(arguments.env, arguments.env_args, layout) if arguments.env else None
    if game and converting.is_demo(arguments.inputs[0]) and not converting.minari_id(out):
        raise TiltyardError(f"{out} would not be in the game's own units. Leave out --env.")
    recording = converting.read(
        arguments.inputs, game, arguments.branches, arguments.pairing, layout
    )
    recording.behavior = arguments.behavior or recording.behavior
    converting.write(out, recording, game)
    _log_written(out, len(recording), len(recording.episodes()))
