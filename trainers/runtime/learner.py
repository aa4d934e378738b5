"""One behavior's training: its algorithm, its step count, its summaries and its saved state."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np
from torch import nn

from envs_api.errors import TiltyardError
from envs_api.pool import Aggregation
from envs_api.steps import Array
from trainers.algorithms import ALGORITHMS
from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.bc import BC
from trainers.engine.adam import Adam, pack
from trainers.engine.context import Context
from trainers.experience import keys
from trainers.experience.keys import Key
from trainers.experience.trajectory import EpisodeTotals, Trajectories
from trainers.monitoring import statistics
from trainers.monitoring.best_model import BestModel
from trainers.monitoring.loggers import Loggers
from trainers.monitoring.physician import Physician
from trainers.monitoring.scores import Score, Scorer
from trainers.monitoring.statistics import Period, Summary
from trainers.monitoring.tensorboard import EventFile
from trainers.networks.actor import Actor
from trainers.networks.body import set_mixed_precision
from trainers.rollout.policy import ActorPolicy
from trainers.runtime.hardware import Plan, move
from trainers.runtime.snapshots import Snapshots
from trainers.runtime.updater import BackgroundUpdater, Publisher, Updater
from trainers.settings.advice import Advice
from trainers.settings.structure import unstructure
from trainers.storage.checkpoints import Checkpoint
from trainers.storage.restoring import restore_networks
from trainers.storage.starting import Start

log = logging.getLogger(__name__)

_RECENT_EPISODES = 100


class Learner:
    """With `training` off it has only an actor, and merely plays and reports."""

    def __init__(
        self, name: str, context: Context, plan: Plan, start: Start | None, *, training: bool
    ) -> None:
        self.name, self._context, self.plan = name, context, plan
        self.spec, self.settings, self.random = context.spec, context.settings, context.random
        kind = ALGORITHMS[self.settings.trainer_type]
        self.algorithm: Algorithm | None = kind(context) if training else None
        network = self.settings.network_settings
        actor = self.algorithm.actor if self.algorithm else kind.make_actor(self.spec, network)
        self._networks = self.algorithm or nn.ModuleDict({"actor": actor})
        move(self._networks, context.device)
        if context.device.type == "cpu":  # on a GPU, cuDNN lays out an LSTM's weights itself
            pack(self._networks)
        set_mixed_precision(self._networks, on=plan.mixed_precision)
        self.actor, self.is_exportable = actor, True
        self_play = self.settings.self_play if training else None
        self.snapshots = Snapshots(self_play) if self_play else None
        self.step = 0
        self.origin = "new" if not start else "resumed" if start.resuming else "initialised"
        self.rewards_by_checkpoint: dict[str, float | None] = {}
        if start:
            self._restore(start)
        threaded = self.settings.threaded and training and kind is not BC
        separate = threaded or plan.acting.device != context.device
        self._publisher = Publisher(actor, plan.acting.device, separate=separate)
        self.policy = self.make_policy(self._publisher.actor)
        self.updater: Updater | None = None
        if self.algorithm:
            self.updater = (BackgroundUpdater if threaded else Updater)(
                self.algorithm, self._publisher, plan.threads
            )
        if self.snapshots:
            self.snapshots.follow(self.policy.actor)

        self.first_step = self.saved_step = self.step
        self.events: EventFile | None = None
        self.loggers: Loggers | None = None
        self.physician = Physician(name, context, self.policy.actor)
        if start:
            self.physician.restore(
                start.checkpoint.state.get("vitals", {}) if start.resuming else {}
            )
        elif self.settings.behavioral_cloning:
            self.physician.began_untrained = False
        self.best: BestModel | None = None
        self.scorer = Scorer(name, self.settings.early_stopping, self.step)
        if start and start.resuming and (record := start.checkpoint.state.get("record")):
            self.scorer.record = tuple(record)
            self.scorer.lowest = start.checkpoint.state.get("lowest_score", math.inf)
        self.on_score: Callable[[Score], None] = lambda score: None
        self.on_summary: Callable[[Summary], None] = lambda summary: None
        self.last_step, self._stopped_early = self.settings.max_steps, False
        self.period = Period()
        self.run_statistics: Callable[[], dict[str, float]] = dict
        self._recent_returns: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._totals = EpisodeTotals()
        self._started = time.monotonic()
        self._last_summary, self._first_update = (self.step, self._started), self.updates
        self._entropy_and_steps = np.zeros(2)

    def make_policy(self, actor: Actor) -> ActorPolicy:
        deterministic = self.settings.network_settings.deterministic
        training = self.algorithm is not None
        return ActorPolicy(actor, self.plan.acting, deterministic=deterministic, training=training)

    @property
    def is_training(self) -> bool:
        wanted = self.algorithm is not None and not self._stopped_early
        return wanted and self.step < self.last_step

    def stop_early(self, reason: str | None) -> None:
        if reason and self.is_training:
            log.info("%s stops training at step %d: %s.", self.name, self.step, reason)
            self._stopped_early = True

    def begin_lesson(self, lessons_left: int) -> None:
        """Scores from an earlier lesson do not compare."""
        self.scorer.start_over(self.step)
        self.scorer.lessons_left = lessons_left
        self.physician.begin_lesson()
        if self.best:
            self.best.score, self.best.episodes = -math.inf, []

    def score(self, step: int, *, last_chance: bool = False) -> None:
        elo = self.snapshots.elo if self.snapshots else None
        if not ((score := self.scorer.take(step, elo, last_chance=last_chance)) and self.best):
            return
        self.best.offer(score)
        self.on_score(score)
        self.stop_early(self.scorer.reason_to_stop())

    def report_evaluation(self, earned: float) -> None:
        assert self.best
        assert self.loggers
        verdict = ", the best so far" * (earned >= self.best.score)
        log.info(
            "%s: evaluated at step %d, it earns %.4g%s.", self.name, self.step, earned, verdict
        )
        self.best.offer_evaluated(earned, self.step)
        self.loggers.write(self.step, {statistics.EVALUATION_REWARD: earned})

    def examine_finally(self) -> None:
        physician, steps = self.physician, self.step - self.first_step
        physician.examine(self.step, is_last=True)
        if steps and self.updates == self._first_update:
            text = f"No update happened in {steps:,} steps. Train for longer, or update more often."
            physician.say([Advice("no update", text)], self.step)

    @property
    def updates(self) -> int:
        return int(self._context.counters["updates"])

    @property
    def policy_version(self) -> int:
        return self._publisher.version

    @property
    def horizon(self) -> int:
        return self.algorithm.horizon if self.algorithm else self.settings.time_horizon

    @property
    def groupmate_columns(self) -> Sequence[Key]:
        return self.algorithm.groupmate_columns if self.algorithm else ()

    @property
    def recent_reward(self) -> float | None:
        return fmean(self._recent_returns) if self._recent_returns else None

    def absorb(self, trajectories: Trajectories) -> list[float]:
        """Count new experience and pass it on. Returns the finished episodes' rewards."""
        was_training, rows, returns = self.is_training, trajectories.rows, []
        summed = keys.REWARD, keys.GROUP_REWARD, keys.POLICY_VERSION, keys.ENTROPY
        columns = [*(rows[key] for key in summed), trajectories.is_step]
        sums = trajectories.sums(np.array(columns).T)
        if self.best:
            self.best.watch(self.policy_version, self.step)
        self._entropy_and_steps += (entropy_and_steps := sums.sum(axis=0)[-2:])
        vitals = self.physician.vitals
        vitals.observe(trajectories, entropy=float(entropy_and_steps[0]))
        episodes = self._totals.add(trajectories.outline(), sums)
        for length, totals in zip(trajectories.lengths.tolist(), episodes, strict=True):
            self.advance(length)
            if totals is not None:
                reward, group_reward, versions, _, steps = totals.tolist()
                returns.append(reward)
                vitals.add_episode(reward + group_reward)
                self.scorer.returns.append(reward + group_reward)
                if self.best:
                    self.best.episodes.append((round(versions / steps), reward + group_reward))
                self.period.add(statistics.REWARD, reward, Aggregation.HISTOGRAM)
                self.period.add(statistics.EPISODE_LENGTH, steps)
                if self.groupmate_columns or vitals.has_group_reward:
                    self.period.add(statistics.GROUP_REWARD, group_reward, Aggregation.HISTOGRAM)
        self._recent_returns.extend(returns)
        if was_training and self.physician.is_due:
            self.physician.examine(self.step)
        if (stopping := self.settings.early_stopping) and (stopping.plateau or stopping.cooldown):
            self._context.counters["cooled"] = self.scorer.cooled(self.step)
            self.stop_early(self.scorer.reason_to_stop())
        if self.updater and was_training and not self._stopped_early:
            self.updater.submit(trajectories, self.step)
        return returns

    def advance(self, steps: int) -> None:
        """Count steps, first writing the summary if they reach its step."""
        frequency = self.settings.summary_freq
        if (due := (self.step + steps) // frequency * frequency) > self.step:
            self._summarise(due)
        self.step += steps

    def report_skipped_steps(self) -> None:
        optimizers = [module for module in self._networks.modules() if isinstance(module, Adam)]
        if skipped := sum(int(optimizer.skipped) for optimizer in optimizers):
            log.warning(
                "%s: %d gradient steps were not finite, and were skipped. Look for huge rewards or "
                "observations, set `normalize: true`, or lower the learning_rate.",
                *(self.name, skipped),
            )
            for optimizer in optimizers:
                optimizer.skipped.zero_()

    def checkpoint(self) -> Checkpoint:
        tensors = {f"algorithm.{name}": t for name, t in self._networks.state_dict().items()}
        for name, tensor in tensors.items():
            if tensor.isnan().any() or (tensor.isinf().any() and not name.endswith("best_loss")):
                raise TiltyardError(
                    f"{self.name}: {name} is not finite, so no checkpoint was written and the last "
                    "good one stands. Lower the learning_rate, and --resume."
                )
        self.rewards_by_checkpoint[str(self.step)] = self.recent_reward
        kept = self.settings.keep_checkpoints
        self.rewards_by_checkpoint = dict(list(self.rewards_by_checkpoint.items())[-max(kept, 0) :])
        state = {
            "behavior": self.name,
            "trainer_type": self.settings.trainer_type,
            "step": self.step,
            "spec": self.spec.to_json(),
            "network_settings": unstructure(self.settings.network_settings),
            "reward_signals": list(self.settings.reward_signals),
            "counters": dict(self._context.counters),
            "random": self.random.bit_generator.state,
            "rewards": self.rewards_by_checkpoint,
            "record": list(self.scorer.record),
            "lowest_score": self.scorer.lowest,
            "vitals": self.physician.state(),
        }
        checkpoint = Checkpoint(tensors, state)
        if self.snapshots:
            self.snapshots.save_into(checkpoint)
        return checkpoint

    def _restore(self, start: Start) -> None:
        checkpoint, resuming = start
        state = checkpoint.state
        restore_networks(self._networks, start, self.settings, training=bool(self.algorithm))
        if not resuming:
            return
        self.step = state["step"]
        self.rewards_by_checkpoint = state.get("rewards", {})
        # ML-Agents saves no counters. Its step says how far cloning and replay had come.
        self._context.counters.update(
            state.get("counters", dict.fromkeys(("cloned_at", "most_held"), self.step))
        )
        self._context.counters.pop("cooled", None)  # the clock and the plateau begin anew
        if "random" in state:
            self.random.bit_generator.state = state["random"]
        if self.snapshots:
            self.snapshots.restore(checkpoint)
        log.info("%s resumes at step %d.", self.name, self.step)

    def _summarise(self, step: int) -> None:
        period, self.period = self.period, Period()
        scalars = period.scalars() | self._context.metrics.take_means() | self.run_statistics()
        entropy, steps = self._entropy_and_steps.tolist()
        self._entropy_and_steps[:] = 0
        scalars |= {"Policy/Entropy": entropy / steps} if steps else {}
        training = self.is_training and step <= self.settings.max_steps
        seconds = (now := time.monotonic()) - self._started
        (earlier_step, earlier), self._last_summary = self._last_summary, (step, now)
        scalars[statistics.SPEED] = (step - earlier_step) / max(now - earlier, 1e-6)
        self.physician.remember(scalars)
        log.info("%s", period.console_line(self.name, step, seconds, scalars, training=training))
        self.report_skipped_steps()
        self.score(step)
        if self.events and self.loggers:
            self.events.attach(period.histograms(), self._pictures())
            self.loggers.write(step, scalars)
        self.on_summary(Summary(self.name, step, seconds, scalars.get(statistics.REWARD), scalars))

    def _pictures(self) -> dict[str, Array]:
        # Pausing waits for a gradient step, which only an algorithm that draws should cost.
        if self.updater and self.algorithm and type(self.algorithm).pictures != Algorithm.pictures:
            with self.updater.paused():
                return self.algorithm.pictures()
        return {}
