"""Turning `auto` into ordinary settings: once for each behavior, and never again on resuming."""

import logging
from collections.abc import Callable

import attrs
import psutil

from envs_api.errors import TiltyardError
from envs_api.opening import is_unity
from envs_api.pool import Pool
from envs_api.specs import BehaviorSpec
from trainers.experience.demo_cache import DemonstrationCache
from trainers.rollout.games import open_games
from trainers.rollout.survey import Trial, try_game
from trainers.runtime import hardware
from trainers.settings.auto import Machine, Survey, choose, choose_copies
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.loading import load_settings
from trainers.settings.run import RunSettings
from trainers.settings.source import merge
from trainers.settings.structure import Structurer, unstructure
from trainers.storage.layout import CONFIGURATION
from trainers.storage.starting import Start

log = logging.getLogger(__name__)


class Chooser:
    def __init__(self, settings: RunSettings, demonstrations: DemonstrationCache) -> None:
        self._demonstrations = demonstrations
        self._settings, self._trial = settings, Trial({}, 1, 0.0)
        self.is_needed = any(behavior.auto for behavior in settings.every_behavior())
        start = settings.checkpoint_settings
        self._stored = stored = start.folder / CONFIGURATION
        resuming = self.is_needed and (start.resume or start.inference) and stored.is_file()
        self._earlier = load_settings([stored]) if resuming else None
        has_gpu = hardware.best_device(settings.torch_settings).type == "cuda"
        self._machine = Machine(hardware.usable_cores(), psutil.virtual_memory().available, has_gpu)

    def copies(self) -> int:
        """`num_envs`. If that is to be chosen, one copy of a Python environment is tried."""
        env = self._settings.env_settings
        if not self.is_needed or env.num_envs_was_chosen or is_unity(env.env_path):
            return env.num_envs
        if self._earlier:
            return self._earlier.env_settings.num_envs
        with open_games(self._settings, env.seed, None) as pool:
            trial = try_game(pool)
        if (copies := choose_copies(trial.agents, trial.step_seconds, self._machine)) > 1:
            log.info(
                "Auto runs %d copies of the game, so that they share each policy call.", copies
            )
        return copies

    @property
    def needs_survey(self) -> bool:
        return self.is_needed and not (self._earlier and self._earlier.behaviors)

    def survey(self, pool: Pool, should_stop: Callable[[], bool]) -> None:
        self._trial = try_game(pool, should_stop)

    def settle(self, name: str, spec: BehaviorSpec, start: Start | None) -> BehaviorSettings:
        behavior = self._settings.for_behavior(name)
        if not behavior.auto:
            return behavior
        earlier = self._earlier and self._earlier.behaviors.get(
            name, self._earlier.default_settings
        )
        if earlier and not earlier.auto:
            return _amended(earlier, behavior)
        if start and start.resuming:
            raise TiltyardError(
                f"{self._stored} does not hold the settings of '{name}', and a resumed run does "
                "not choose again. Restore that file, or use --initialize-from and a new --run-id."
            )
        survey = self._trial.surveys.get(name, Survey(spec, self._trial.step_seconds))
        game = self._settings.env_settings.env_path
        survey = attrs.evolve(survey, in_own_process=is_unity(game))
        if (game or "").startswith("pettingzoo:"):
            survey = attrs.evolve(survey, in_groups=False)  # they share a name, and perhaps no aim
        if behavior.trainer_type == "bc" and (cloning := behavior.behavioral_cloning):
            survey = attrs.evolve(
                survey, shown_steps=self._demonstrations.load(cloning, spec).steps
            )
        network = start.checkpoint.state.get("network_settings", {}) if start else None
        settings, reasons = choose(behavior, survey, self._machine, network)
        log.info("%s: auto chose %s.", name, ".\n       ".join(reasons))
        return settings


def _amended(earlier: BehaviorSettings, now: BehaviorSettings) -> BehaviorSettings:
    kept = unstructure(earlier)
    if "reward_signals" in now.stated:  # which is the whole set
        kept["reward_signals"] = {s: kept["reward_signals"].get(s, {}) for s in now.reward_signals}
    return Structurer().structure(merge(kept, now.stated), BehaviorSettings)
