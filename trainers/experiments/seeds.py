"""The same run on several seeds."""

import logging
from pathlib import Path
from typing import Any

import attrs

from envs_api.errors import TiltyardError
from trainers.experience.scores import Score
from trainers.experiments.intervals import with_interval
from trainers.runtime.run import Caller
from trainers.runtime.session import run_session
from trainers.settings.budget import budget_of
from trainers.settings.run import RunSettings
from trainers.settings.source import merge
from trainers.storage.layout import SEED_INFIX, seed_runs
from trainers.storage.starting import load_checkpoint, stored_behaviors

log = logging.getLogger(__name__)


def train_seeds(settings: RunSettings, count: int) -> None:
    """One after another, counted up from the seed or from 1. `auto` chooses once for all."""
    start, first = settings.checkpoint_settings, settings.env_settings.seed
    if start.inference:
        raise TiltyardError("--seeds is for training. Give --inference one seed's --run-id.")
    seeds = range(first := 1 if first == -1 else first, first + count)
    starts = [attrs.evolve(start, run_id=f"{start.run_id}{SEED_INFIX}{seed}") for seed in seeds]
    begun = [own.run_id for own in starts if stored_behaviors(own.folder)]
    if begun and not (start.resume or start.force):
        raise TiltyardError(f"The run '{begun[0]}' exists already. Add --resume or --force.")
    replaced = tuple(seed_runs(start.folder)) if start.force and not start.resume else ()
    if start.initialize_from and Path(start.results_dir, start.initialize_from) in replaced:
        raise TiltyardError("--force would replace the run to start from. Choose a new --run-id.")
    rewards: dict[str, list[float]] = {}
    for seed, own in zip(seeds, starts, strict=True):
        if start.resume and begun and own.run_id not in begun:  # it was stopped before this one
            own = attrs.evolve(own, resume=False, force=True)
        if own.resume and _is_finished(own.folder, settings):
            log.info("Seed %d has finished, as the run '%s'.", seed, own.run_id)
        else:
            log.info("Seed %d, as the run '%s'.", seed, own.run_id)
            caller = Caller(first_seed=starts[0].folder)
            if seed == first:
                caller = Caller(replaces=tuple(run for run in replaced if run != own.folder))
            own_settings = attrs.evolve(settings.with_env(seed=seed), checkpoint_settings=own)
            if run_session(own_settings, caller=caller).interrupted:
                log.info("Stopped. Add --resume to go on.")
                return
        for name, state in _newest_states(own.folder).items():
            if score := state.get("evaluator", {}).get("score"):
                rewards.setdefault(name, []).append(Score(*score).mean)
    for name, values in rewards.items():
        each = ", ".join(f"{value:.4g}" for value in values)
        log.info("%s ends with a score of %s (by seed: %s).", name, with_interval(values), each)
    log.info("To see them together: tiltyard report %s", start.run_id)


def _newest_states(run: Path) -> dict[str, dict[str, Any]]:
    return {name: load_checkpoint(run / name, newest=True).state for name in stored_behaviors(run)}


def _is_finished(run: Path, settings: RunSettings) -> bool:
    """Whether every behavior has come to its end, under the budget that it has now."""
    states = _newest_states(run)
    for name, state in states.items():
        budget = state.get("budget")
        if not budget or merge(budget, budget_of(settings.for_behavior(name))) != budget:
            return False
        has_steps = budget["max_steps"] is None or state["step"] < budget["max_steps"]
        if has_steps and not state["parts"]["progress"]["stopped_early"]:
            return False
    return bool(states)
