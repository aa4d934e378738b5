"""A run's behaviors, and the state that they share."""

import json
import logging
import secrets
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch

from envs_api.errors import TiltyardError
from envs_api.opening import is_unity
from envs_api.specs import BehaviorSpec
from trainers.engine.context import Context
from trainers.experience.demo_cache import DemonstrationCache
from trainers.monitoring.diagnostics import Diagnostics
from trainers.monitoring.loggers import LoggedRun, Loggers
from trainers.monitoring.reporter import Reporter
from trainers.monitoring.statistics import Summary
from trainers.monitoring.timing import Stopwatch
from trainers.runtime import hardware, memory_check
from trainers.runtime.behavior import Behavior
from trainers.runtime.choosing import Chooser
from trainers.runtime.continuing import continuing
from trainers.runtime.curriculum import Curriculum
from trainers.runtime.evaluator import Evaluator, ScoreReport
from trainers.runtime.learner import Learner
from trainers.runtime.saving import Saver
from trainers.runtime.self_play import SelfPlay
from trainers.settings.advice import cannot_learn, without_effect
from trainers.settings.budget import require_budget
from trainers.settings.loading import flatten, to_yaml
from trainers.settings.run import RunSettings
from trainers.settings.sensors import critic_sensors, with_critic_sensors
from trainers.settings.structure import unstructure
from trainers.storage.checkpoints import Checkpoint
from trainers.storage.folder import RunFolder, check_behavior_name
from trainers.storage.game_record import GameRecord
from trainers.storage.growth import Interface
from trainers.storage.layout import AUTO_HEADING, was_chosen_by_auto
from trainers.storage.mlagents_checkpoints import fingerprint
from trainers.storage.restoring import inherit_settings, require_fit, with_growth
from trainers.storage.starting import Start, StartingPoints, stored_best, stored_earlier

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Caller:
    """What the program that starts a run may ask of it. A callback can give a reason to stop."""

    on_summary: Callable[[Summary], str | None] = lambda summary: None
    on_score: Callable[[ScoreReport], str | None] = lambda report: None
    pause_at: float = 1.0  # the share of `max_steps` to stop at, with schedules running as usual
    first_seed: Path | None = None  # the run whose choices `auto` repeats
    replaces: tuple[Path, ...] = ()  # other runs, which go as this one begins


class Run:
    """`folder` is None in inference, which writes nothing."""

    def __init__(
        self, settings: RunSettings, folder: RunFolder | None, caller: Caller | None = None
    ) -> None:
        if settings.env_settings.seed == -1:
            settings = settings.with_env(seed=secrets.randbelow(10_000))
        self.folder, self._caller = folder, caller or Caller()
        self._device = hardware.best_device(settings.torch_settings)
        self._claimed = 0  # bytes, by replay buffers
        self.behaviors: dict[str, Behavior] = {}
        self.demonstrations, self.stopwatch = DemonstrationCache(), Stopwatch()
        self.interrupted = False
        self._starts = StartingPoints(settings)
        self.settings = settings = continuing(settings, self._starts, folder)
        #: What the game says of a behavior, once it is open.
        self.describe: Callable[[str], dict[str, Any]] | None = None
        self.chooser = Chooser(settings, self.demonstrations, self._caller.first_seed)
        state = self._starts.run_state
        self._saves: int = state.get("saves", 0)
        # A resumed run's games get a new seed, or they would deal the same episodes again.
        self.game_seed = (settings.env_settings.seed + 1_000_003 * self._saves) % 2**31
        self.curriculum = Curriculum(settings.environment_parameters or {}, self.game_seed)
        self.curriculum.restore(state.get("curriculum", {}))
        self.self_play = SelfPlay(state.get("learning_team"))
        minutes = settings.checkpoint_settings.checkpoint_minutes
        self.saver = (
            Saver(folder, minutes, self.curriculum, self.stopwatch, self._state) if folder else None
        )
        torch.manual_seed(self.game_seed)
        if "torch_random" in state:
            torch.set_rng_state(_from_hex(state["torch_random"]))
        if self._device.type == "cuda" and state.get("cuda_random"):
            torch.cuda.init()  # or the seed above would come later
            torch.cuda.set_rng_state(_from_hex(state["cuda_random"]), self._device)

    def behavior(self, name: str, spec: BehaviorSpec) -> Behavior:
        """It is built, loaded and checked when it first appears."""
        if name in self.behaviors:
            return self.behaviors[name]
        learner, start = self.build_learner(name, spec, training=bool(self.folder))
        resumed = start.checkpoint if start and start.resuming else None
        loggers = evaluator = None
        if self.folder:
            self._claim_replay_memory(learner)
            self.folder.open_behavior(name, learner.step, self._caller.replaces)
            loggers = self._begin_logging(learner, self.folder, resuming=bool(resumed))
            evaluator = self._evaluator(learner, resumed)
        steps = learner.settings.max_steps
        self.behaviors[name] = behavior = Behavior(
            learner,
            Reporter(name, learner.context, loggers, self._statistics),
            Diagnostics(name, learner.context, learner.policy.actor, resumed),
            evaluator,
            self.curriculum,
            lambda summary: self._stop_early(self._caller.on_summary(summary)),
            steps and round(self._caller.pause_at * steps),
        )
        if self.folder and self.saver:
            self.saver.add(behavior, resumed)
            behavior.diagnostics.say(cannot_learn(learner.settings, learner.step))
            for advice in without_effect(learner.settings, spec):
                log.warning("%s: %s", name, advice.text)
            # After an early kill, a resume must find these weights, not none or a replaced run's.
            if not resumed and (start or fingerprint(self.folder.path / name)):
                self.saver.save([name])
        return behavior

    def build_learner(
        self, name: str, spec: BehaviorSpec, *, training: bool
    ) -> tuple[Learner, Start | None]:
        check_behavior_name(name)
        start = self._starts.find(name)
        settings = self.chooser.settle(name, spec, start)
        if stored_only := settings.own_encoders - self.settings.for_behavior(name).own_encoders:
            raise TiltyardError(
                f"The weights of '{name}' need the encoder {min(stored_only)}, whose code is "
                "loaded only if you name it. State it in network_settings again."
            )
        if start and not start.resuming and self.settings.checkpoint_settings.grow:
            found = self.describe(name) if self.describe else {}
            start = with_growth(start, name, Interface(spec, found))
        if start:
            require_fit(start, name, settings, spec)
            settings = inherit_settings(settings, start.checkpoint, spec)
        settings = with_critic_sensors(settings, spec)
        if unseen := sorted(critic_sensors(spec, settings.network_settings)):
            log.info(
                "%s: its policy does not see %s.", name, ", ".join(map(spec.sensor_label, unseen))
            )
        if training:
            require_budget(name, settings, self.settings)
            memory_check.check_settings_fit(name, settings, spec)
        seeds = np.random.SeedSequence([self.settings.env_settings.seed, zlib.crc32(name.encode())])
        plan = hardware.plan_for(self.settings.torch_settings, settings, spec)
        random = np.random.default_rng(seeds)
        context = Context(spec, settings, plan.learning, random, self.demonstrations)
        # Weights come from a stream of their own, so they do not depend on when a behavior appears.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(seeds.generate_state(1)[0]))
            game = partial(self._game_record, name, spec)
            return Learner(name, context, plan, start, training=training, game=game), start

    def conclude(self) -> None:
        """Settle each behavior's best policy, and save."""
        for behavior in self.behaviors.values():
            if evaluator := behavior.evaluator:
                evaluator.close()
                evaluator.conclude()
                if not self.interrupted:
                    behavior.diagnostics.examine(evaluator.collapse, is_last=True)
        if self.saver:
            self.saver.save_finally()

    def sum_up(self) -> None:
        learners = [behavior.learner for behavior in self.behaviors.values()]
        report = self.stopwatch.report(
            could_overlap=not any(learner.settings.threaded for learner in learners),
            in_unity=is_unity(self.settings.env_settings.env_path),
        )
        if any(learner.step > learner.first_step for learner in learners):
            log.info("%s", report)
        for name, behavior in self.behaviors.items():
            if loggers := behavior.reporter.loggers:
                loggers.events.write_text(behavior.learner.step, "Time", report)
            if found := [f"\n  - {each.text}" for each in behavior.diagnostics.diagnoses.values()]:
                log.info("%s: what stood in the way of learning:%s", name, "".join(found))
            if behavior.evaluator:
                behavior.evaluator.say_outcome()

    def close(self, *, failed: bool) -> None:
        for behavior in self.behaviors.values():
            if loggers := behavior.reporter.loggers:
                loggers.close(failed=failed)

    def _stop_early(self, reason: str | None) -> None:
        for behavior in self.behaviors.values():
            behavior.stop_early(reason)

    def _claim_replay_memory(self, learner: Learner) -> None:
        assert learner.algorithm
        if (replay := learner.algorithm.replay) is None:
            return
        self._claimed += memory_check.check_replay_fits(
            learner.name, learner.spec, learner.actor.memory_size, replay.capacity, self._claimed
        )

    def _begin_logging(self, learner: Learner, folder: RunFolder, *, resuming: bool) -> Loggers:
        name, settings, start = learner.name, learner.settings, self.settings.checkpoint_settings
        flat = dict(flatten(unstructure(settings)))
        logged = LoggedRun(start.run_id, name, folder.path / name, learner.step, flat)
        loggers = Loggers(logged, start.loggers)
        loggers.events.write_text(learner.step, "Hyperparameters", to_yaml(settings))
        self.settings = attrs.evolve(
            self.settings, behaviors=self.settings.behaviors | {name: settings}
        )
        by_auto = was_chosen_by_auto(folder.path) if resuming else self.chooser.is_needed
        # Without `force`, so that running the saved file cannot wipe the run it describes.
        harmless = attrs.evolve(self.settings, checkpoint_settings=attrs.evolve(start, force=False))
        folder.write_configuration(AUTO_HEADING * by_auto + to_yaml(harmless))
        limit = "" if settings.max_steps is None else f", to step {settings.max_steps}"
        log.info("%s: training with %s %s%s.", name, settings.trainer_type, learner.plan, limit)
        return loggers

    def _evaluator(self, learner: Learner, resumed: Checkpoint | None) -> Evaluator:
        def report(score: ScoreReport) -> None:
            self._stop_early(self._caller.on_score(score))

        state, digest = resumed.state if resumed else {}, self._game_digest()
        assert self.folder
        place = self.folder.path / learner.name
        best, earlier = (stored_best(place), stored_earlier(place)) if resumed else (None, [])
        earlier = [each for each in earlier if each.state["step"] <= learner.step]
        stored, changed = state.get("evaluator", {}), state.get("game", digest) != digest
        return Evaluator(
            learner, self.curriculum, report, stored, best, earlier, has_game_changed=changed
        )

    def _game_record(self, name: str, spec: BehaviorSpec) -> dict[str, Any]:
        earlier = next((r.found for r in self._starts.own_records if r.behavior == name), {})
        found = dict(self.describe(name) if self.describe else earlier)
        found["mask"] = found.get("mask") or earlier.get("mask")  # it may not have appeared yet
        return GameRecord(name, spec, self.settings.env_settings, found).to_json()

    def _game_digest(self) -> int:
        """Changes with any setting or lesson that could change what a policy earns."""
        env = self.settings.env_settings
        lessons = {
            n: (s.distribution.value, s.arguments) for n, s in self.curriculum.samplers().items()
        }
        game = env.env_path, env.env_args or (), env.wrappers, env.observation_keys, env.teams
        return zlib.crc32(json.dumps([game, lessons], sort_keys=True, default=str).encode())

    def _statistics(self) -> dict[str, float]:
        numbers = self.curriculum.lesson_numbers
        shares = {
            f"Time/{name.capitalize()}": share for name, share in self.stopwatch.shares().items()
        }
        return shares | {f"Environment/Lesson Number/{name}": n for name, n in numbers.items()}

    def _state(self, behavior: str) -> dict[str, Any]:
        self._saves += 1
        on_cuda = self._device.type == "cuda"
        run = {
            "saves": self._saves,
            "curriculum": self.curriculum.state(),
            "learning_team": self.self_play.learning_team,
            "torch_random": _to_hex(torch.get_rng_state()),
            "cuda_random": _to_hex(torch.cuda.get_rng_state(self._device)) if on_cuda else None,
        }
        return {"run": run, "game": self._game_digest(), "survey": self.chooser.state(behavior)}


def _to_hex(random_state: torch.Tensor) -> str:
    return random_state.numpy().tobytes().hex()


def _from_hex(text: str) -> torch.Tensor:
    return torch.tensor(list(bytes.fromhex(text)), dtype=torch.uint8)
