"""The same run on several seeds."""

import logging

import attrs

from envs_api.errors import TiltyardError
from trainers.experiments.intervals import with_interval
from trainers.runtime.session import run_session
from trainers.settings.run import RunSettings
from trainers.storage.layout import SEED_INFIX
from trainers.storage.starting import stored_behaviors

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
    rewards: dict[str, list[float]] = {}
    for seed, own in zip(seeds, starts, strict=True):
        if start.resume and begun and own.run_id not in begun:  # it was stopped before this one
            own = attrs.evolve(own, resume=False, force=True)
        log.info("Seed %d, as the run '%s'.", seed, own.run_id)
        run = run_session(attrs.evolve(settings.with_env(seed=seed), checkpoint_settings=own))
        if run.interrupted:
            log.info("Stopped. Add --resume to go on.")
            return
        settings = run.settings.with_env(num_envs_was_chosen=True)
        for name, learner in run.learners.items():
            if levels := learner.physician.vitals.levels:
                rewards.setdefault(name, []).append(levels[-1].mean)
    for name, values in rewards.items():
        each = ", ".join(f"{value:.4g}" for value in values)
        log.info("%s ends with a reward of %s (by seed: %s).", name, with_interval(values), each)
    log.info("To see them together: tiltyard report %s", start.run_id)
