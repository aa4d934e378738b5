"""Search for better settings, as the configuration's `sweep` section describes.

It takes the same files and flags as `learn`, and writes results/RUN_ID/best.yaml.
"""

import argparse
import json
import logging
from contextlib import suppress

from envs_api.errors import TiltyardError
from trainers.cli.learn import add_settings_arguments, resolve_settings
from trainers.experiments.sweeps import space
from trainers.experiments.sweeps.population import Population
from trainers.experiments.sweeps.search import Search
from trainers.experiments.sweeps.sweep import BEST, InterruptedSweepError, Sweep
from trainers.settings.loading import read_layer
from trainers.settings.sweep import Method

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the best trial as JSON")


def run(arguments: argparse.Namespace) -> None:
    arguments.configs = list(map(read_layer, arguments.configs))  # once, in case they are edited
    sweep, finished = Sweep(lambda overrides: resolve_settings(arguments, overrides)), False
    space.load_optuna()  # before anything is written
    with suppress(KeyboardInterrupt, InterruptedSweepError), sweep.opened():
        (Population if sweep.settings.method is Method.PBT else Search)(sweep).run()
        finished = True
    if not finished:
        log.info("Stopped. Add --resume to go on.")
    elif not (best := sweep.state.best):
        error = next((trial.error for trial in sweep.state.trials if trial.error), "")
        raise TiltyardError(f"No trial succeeded. The first to fail said: {error}")
    else:
        config, run = sweep.folder / BEST, sweep.folder / best.run_name()
        outcome = sweep.state.outcome(best)
        log.info("The best is %s: %s. To train with it: learn %s", run, outcome, config)
        if arguments.json:
            result = {"trial": best.number, "result": outcome, "parameters": best.parameters}
            print(json.dumps(result | {"run": str(run), "config": str(config)}, indent=2))
