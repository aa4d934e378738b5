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
    game_options,
    open_game,
)

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="CHECKPOINT_OR_RUN", help="of a run, the checkpoint that it ships")
    add("--out", type=Path, help="a new file (default: named after the checkpoint, here)")
    add("--behavior", help="if the run has several")
    own_units = "for a Python environment: with its own keys and units, and not for Unity"
    add("--self-contained", action="store_true", help=own_units)
    package = "the major version that is to run it, if it has a variable-length sensor"
    add("--unity-package", type=int, choices=(2, 3, 4), help=f"{package} (default: the game's)")
    add_results_argument(parser)
    add_reading_arguments(parser)
    add_game_arguments(parser)
    parser.epilog = "--env is for --self-contained, and for ML-Agents' checkpoints with goals."


def run(arguments: argparse.Namespace) -> None:
    from trainers.experiments import saved_actors
    from trainers.export.policy import export_policy
    from trainers.rollout import playing
    from trainers.rollout.policy import FunctionPolicy
    from trainers.storage.starting import load_checkpoint

    if not (source := saved_actors.find_run(arguments.source, arguments.results_dir)):
        raise TiltyardError(f"There is no '{arguments.source}' here or in {arguments.results_dir}.")
    source = saved_actors.checkpoint_in(source, arguments.behavior)
    out = arguments.out or Path(f"{source.name if source.is_dir() else source.stem}.onnx")
    refuse_to_overwrite(out)
    spec = None
    if arguments.self_contained:
        from trainers.experiments.self_contained import self_contained_model

        model = self_contained_model(source, *game_options(arguments), arguments.imports)
        write_atomically(out, model.SerializeToString())
        log.info("Exported %s", out)
        return
    if arguments.env:
        with open_game(arguments, source) as pool:
            behavior = load_checkpoint(source).state.get("behavior")
            behavior = behavior or (source if source.is_dir() else source.resolve().parent).name
            spec = next(
                playing.play(pool, lambda *_: FunctionPolicy(Actions.idle), behavior)
            ).steps.spec
    actor = saved_actors.stored_actor(source, None, spec, arguments.imports)
    if package := arguments.unity_package:
        actor.spec = actor.spec.in_package(barracuda=package == 2)
    checkpoint = load_checkpoint(source)
    model = export_policy(actor, checkpoint.state.get("game_record"), checkpoint.observations)
    write_atomically(out, model.SerializeToString())
    log.info("Exported %s", out)
