"""Turning `auto` into ordinary settings: once for each behavior. Resuming only resizes them."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from envs_api.adapters.options import Workers
from envs_api.errors import TiltyardError, quietly
from envs_api.opening import is_python, is_unity
from envs_api.pool import Pool
from envs_api.specs import BehaviorSpec
from trainers.experience.demo_cache import DemonstrationCache
from trainers.rollout.games import open_games
from trainers.rollout.memory_probe import needing_memory
from trainers.rollout.survey import Trial, try_game
from trainers.runtime import hardware, resources
from trainers.settings.auto import (
    PROBE_EXCHANGES,
    atari_preprocessing,
    choose,
    probe_steps,
)
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.budget import budget_of
from trainers.settings.loading import flatten, load_settings
from trainers.settings.pacing import choose_copies
from trainers.settings.resuming import amended, resized
from trainers.settings.run import EnvSettings, RunSettings
from trainers.settings.sensors import critic_sensors, with_critic_sensors
from trainers.settings.survey import Machine, Survey
from trainers.storage.layout import CONFIGURATION, was_chosen_by_auto
from trainers.storage.starting import Start

log = logging.getLogger(__name__)


class Chooser:
    def __init__(
        self, settings: RunSettings, demonstrations: DemonstrationCache, first_seed: Path | None
    ) -> None:
        self._demonstrations = demonstrations
        self._settings, self._trial = settings, Trial({}, 1, 0.0)
        self.is_needed = any(behavior.auto for behavior in settings.every_behavior())
        start = settings.checkpoint_settings
        self._stored = stored = start.folder / CONFIGURATION
        resuming = self.is_needed and (start.resume or start.inference) and stored.is_file()
        self._earlier = load_settings([stored]) if resuming else None
        if self.is_needed and first_seed and not resuming:
            self._earlier = load_settings([first_seed / CONFIGURATION])
        self._surveys: dict[str, Survey] = {}
        has_gpu = hardware.best_device(settings.torch_settings).type == "cuda"
        self._machine = Machine(resources.usable_cores(), resources.memory().available, has_gpu)

    def game(self, settings: RunSettings) -> RunSettings:
        """With the number of copies, and any preprocessing, that a Python environment needs."""
        env = settings.env_settings
        if not self.is_needed or is_unity(env.env_path):
            return settings
        if self._earlier:
            return settings.with_env(**_chosen_before(env, self._earlier.env_settings))
        one = settings.with_env(num_envs=1)
        if is_python(env.env_path):
            one = one.with_env(workers=Workers.NONE)
        elif env.num_envs_was_chosen:
            return settings
        with quietly(), open_games(one, env.seed, None) as pool:
            needs_preprocessing = pool.is_atari and not env.wrappers
            trial = None if env.num_envs_was_chosen or not pool.can_be_copied else try_game(pool)
        if needs_preprocessing:
            log.info(
                "Auto preprocesses Atari: 4 frames a step, as a stack of 4 grey 84 by 84 images."
            )
            return self.game(settings.with_env(**atari_preprocessing(env)))
        if not trial:
            return settings
        workers = pool.can_have_workers and env.workers is not Workers.NONE
        if (
            copies := choose_copies(
                trial.agents, trial.step_seconds, self._machine, workers=workers
            )
        ) > 1:
            log.info(
                "Auto runs %d copies of the game, so that they share each policy call.", copies
            )
        return settings.with_env(num_envs=copies)

    @property
    def needs_survey(self) -> bool:
        return self.is_needed and not (self._earlier and self._earlier.behaviors)

    def survey(self, pool: Pool, should_stop: Callable[[], bool]) -> None:
        self._trial = try_game(pool, should_stop)
        surveys, named = self._trial.surveys, self._settings.behaviors
        probed, steps = {}, 0
        for name, survey in surveys.items():
            behavior = named.get(name, self._settings.default_settings)
            if behavior and behavior.auto and (own := probe_steps(behavior, survey)):
                network = with_critic_sensors(behavior, survey.spec).network_settings
                probed[name], steps = critic_sensors(survey.spec, network), steps + own
        if probed and not self._settings.checkpoint_settings.initialize_from:
            played = max(steps, PROBE_EXCHANGES * sum(s.agents_at_once for s in surveys.values()))
            log.info("Auto plays %s random steps, to see whether memory is needed.", f"{played:,}")
            for name in needing_memory(pool, probed, steps, steps / played, should_stop):
                surveys[name] = attrs.evolve(surveys[name], needs_memory=True)

    def settle(self, name: str, spec: BehaviorSpec, start: Start | None) -> BehaviorSettings:
        behavior = self._settings.for_behavior(name)
        resumed = start.checkpoint.state if start and start.resuming else {}
        if resumed and was_chosen_by_auto(self._stored.parent):
            self._surveys[name] = Survey(spec, **resumed.get("survey") or {})
        if not behavior.auto:
            return self._resized(name, behavior, {}, resumed.get("budget"))
        earlier = self._earlier and self._earlier.behaviors.get(
            name, self._earlier.default_settings
        )
        if earlier and not earlier.auto:
            now, before = amended(earlier, behavior, resumed), resumed.get("budget")
            return self._resized(name, now, behavior.stated, before or budget_of(earlier))
        if resumed:
            raise TiltyardError(
                f"{self._stored} does not hold the settings of '{name}', and a resumed run does "
                "not choose again. Restore that file, or use --initialize-from and a new --run-id."
            )
        survey = self._trial.surveys.get(name, Survey(spec, self._trial.step_seconds))
        game = self._settings.env_settings.env_path
        survey = attrs.evolve(survey, in_own_process=is_unity(game))
        if is_python(game):
            survey = attrs.evolve(survey, in_groups=False)  # they share a name, and perhaps no aim
        if behavior.trainer_type == "bc" and (cloning := behavior.behavioral_cloning):
            survey = attrs.evolve(
                survey, demonstrated_steps=self._demonstrations.load(cloning, spec).steps
            )
        network = start.checkpoint.state.get("network_settings", {}) if start else None
        machine = attrs.evolve(
            self._machine, free_bytes=self._machine.free_bytes // max(len(self._trial.surveys), 1)
        )
        settings, reasons = choose(behavior, survey, machine, network)
        log.info("%s: auto chose %s.", name, ".\n       ".join(reasons))
        self._surveys[name] = survey
        return settings

    def state(self, name: str) -> dict[str, Any] | None:
        survey = self._surveys.get(name)
        return attrs.asdict(survey, filter=attrs.filters.exclude("spec")) if survey else None

    def _resized(
        self, name: str, now: BehaviorSettings, stated: Mapping[str, Any], before: Any
    ) -> BehaviorSettings:
        if not (before and name in self._surveys):
            return now
        settings, changes = resized(now, stated, before, self._surveys[name], self._machine)
        if said := [f"{key}: {value}" for key, value in flatten(changes)]:
            log.info("%s: for its new budget, auto sets %s.", name, ", ".join(said))
        return settings


def _chosen_before(env: EnvSettings, earlier: EnvSettings) -> dict[str, Any]:
    """Only what auto itself may have chosen, since a run's folder must not choose code to run."""
    kept = {} if env.num_envs_was_chosen else {"num_envs": earlier.num_envs}
    atari = atari_preprocessing(env)
    return kept | (atari if earlier.wrappers == atari["wrappers"] and not env.wrappers else {})
