"""Write the .onnx model of a checkpoint, ours or ML-Agents'."""

import argparse
import logging
from pathlib import Path

from envs_api.errors import TiltyardError
from envs_api.files import refuse_to_overwrite, write_atomically
from envs_api.steps import Actions
from trainers.cli.playing import (
    add_game_arguments,
    add_reading_arguments,
    add_results_argument,
    open_game,
)

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="CHECKPOINT_OR_RUN", help="of a run, the newest checkpoint")
    add("--out", type=Path, help="a new file (default: named after the checkpoint, here)")
    add("--behavior", help="if the run has several")
    add_results_argument(parser)
    add_reading_arguments(parser)
    add_game_arguments(parser)
    parser.epilog = "--env is needed only for an ML-Agents checkpoint with goal sensors."


def run(arguments: argparse.Namespace) -> None:
    from trainers.experiments import policies, saved_actors
    from trainers.export.policy import export_policy
    from trainers.rollout import playing

    if not (source := saved_actors.find_run(arguments.source, arguments.results_dir)):
        raise TiltyardError(f"There is no '{arguments.source}' here or in {arguments.results_dir}.")
    source = saved_actors.checkpoint_in(source, arguments.behavior)
    out = arguments.out or Path(f"{source.name if source.is_dir() else source.stem}.onnx")
    refuse_to_overwrite(out)
    spec = None
    if arguments.env:
        with open_game(arguments) as pool:
            behavior = (source if source.is_dir() else source.resolve().parent).name
            spec = next(
                playing.play(pool, lambda *_: policies.FunctionPolicy(Actions.idle), behavior)
            ).steps.spec
    write_atomically(
        out, export_policy(saved_actors.stored_actor(source, None, spec)).SerializeToString()
    )
    log.info("Exported %s", out)
