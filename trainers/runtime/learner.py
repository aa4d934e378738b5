"""One behavior's algorithm, its progress and its step count."""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import nn

from envs_api.steps import Array
from trainers.algorithms import ALGORITHMS
from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.bc import BC
from trainers.algorithms.parts.restoring import restore_actor
from trainers.engine.adam import Adam, pack
from trainers.engine.context import Context
from trainers.experience import keys
from trainers.experience.keys import Key
from trainers.experience.trajectory import Trajectories
from trainers.networks.actor import Actor
from trainers.networks.precision import set_mixed_precision
from trainers.rollout.policy import ActorPolicy
from trainers.runtime.hardware import Plan, move
from trainers.runtime.new_choices import NewChoices
from trainers.runtime.snapshots import Snapshots
from trainers.runtime.updater import BackgroundUpdater, Publisher, Updater
from trainers.settings.budget import budget_of
from trainers.settings.structure import unstructure
from trainers.storage.checkpoints import Checkpoint
from trainers.storage.growing import grown
from trainers.storage.restoring import stored_weights
from trainers.storage.starting import Start

log = logging.getLogger(__name__)

_KEPT_OBSERVATIONS = 8


class Learner:
    """With `training` off it has only an actor, and merely plays."""

    def __init__(
        self,
        name: str,
        context: Context,
        plan: Plan,
        start: Start | None,
        *,
        training: bool,
        game: Callable[[], dict[str, Any] | None] = lambda: None,
    ) -> None:
        """`game` gives its game record, as of now."""
        self._game, self._observations = game, start.checkpoint.observations if start else []
        self.name, self.context, self.plan = name, context, plan
        self.spec, self.settings, self.progress = context.spec, context.settings, context.progress
        kind = ALGORITHMS[self.settings.trainer_type]
        self.algorithm: Algorithm | None = kind(context) if training else None
        network = self.settings.network_settings
        self.actor = self.algorithm.actor if self.algorithm else kind.make_actor(self.spec, network)
        self._networks = self.algorithm or nn.ModuleDict({"actor": self.actor})
        move(self._networks, context.device)
        if context.device.type == "cpu":  # on a GPU, cuDNN lays out an LSTM's weights itself
            pack(self._networks)
        set_mixed_precision(self._networks, on=plan.mixed_precision)
        self_play = self.settings.self_play if training else None
        self.snapshots = Snapshots(self_play) if self_play else None
        context.scores.began_untrained = not (start or self.settings.behavioral_cloning)
        self._new_choices = NewChoices(context)
        if start:
            self._restore(start)
        self.first_step = self.step
        threaded = self.settings.threaded and training and kind is not BC
        separate = threaded or plan.acting.device != context.device
        self._publisher = Publisher(self.actor, plan.acting.device, separate=separate)
        self.policy = self.make_policy(self._publisher.actor)
        updater, algorithm = BackgroundUpdater if threaded else Updater, self.algorithm
        self.updater = updater(algorithm, self._publisher, plan.threads) if algorithm else None
        if self.snapshots:
            self.snapshots.follow(self.policy.actor)

    def note_observations(self, trajectories: Trajectories) -> None:
        """Keep a few, to check exported models on."""
        rows = trajectories.rows
        if not self._observations or len(rows) >= len(self._observations[0]):
            kept = slice(None, None, math.ceil(len(rows) / _KEPT_OBSERVATIONS))
            sensors = map(keys.observation, range(len(self.spec.observations)))
            self._observations = [rows[key][kept].copy() for key in sensors]

    def try_new_choices(self, trajectories: Trajectories) -> None:
        if self._new_choices.state.untried and self.policy_version:
            with self.paused():
                self._new_choices.observe(self.actor, trajectories)

    def make_policy(self, actor: Actor) -> ActorPolicy:
        deterministic = self.settings.network_settings.deterministic
        training = self.algorithm is not None
        return ActorPolicy(actor, self.plan.acting, deterministic=deterministic, training=training)

    @property
    def plays_as_exported(self) -> bool:
        """Whether training's own episodes show how the exported model plays."""
        network = self.settings.network_settings
        return not (self.actor.greedy or network.deterministic or isinstance(self.algorithm, BC))

    def exported_policy(self, checkpoint: Checkpoint) -> ActorPolicy:
        """Plays as the checkpoint's model does. It holds those weights until the next call."""
        self._frozen.actor.load_state_dict(checkpoint.part("algorithm.actor"))
        return self._frozen

    @cached_property
    def _frozen(self) -> ActorPolicy:
        with self.paused():
            actor = copy.deepcopy(self.policy.actor)
        set_mixed_precision(actor, on=False)
        return ActorPolicy(actor, self.plan.acting, deterministic=False)

    @property
    def step(self) -> int:
        return self.progress.state.step

    @property
    def policy_version(self) -> int:
        return self._publisher.version

    @property
    def exploration(self) -> float | None:
        return self.algorithm.exploration() if self.algorithm else None

    @property
    def horizon(self) -> int:
        return self.algorithm.horizon if self.algorithm else self.settings.time_horizon

    @property
    def groupmate_columns(self) -> Sequence[Key]:
        return self.algorithm.groupmate_columns if self.algorithm else ()

    def paused(self) -> AbstractContextManager[object]:
        return self.updater.paused() if self.updater else nullcontext()

    def pictures(self) -> dict[str, Array]:
        # Pausing waits for a gradient step, which only an algorithm that draws should cost.
        if self.algorithm and type(self.algorithm).pictures != Algorithm.pictures:
            with self.paused():
                return self.algorithm.pictures()
        return {}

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

    def checkpoint(self, *, as_playing: bool = False) -> Checkpoint:
        """A copy, which training does not change. One `as_playing` has the actor that is in the
        game, and on a CPU does not make the game wait for a gradient step to end.
        """
        with nullcontext() if as_playing and self.context.device.type == "cpu" else self.paused():
            tensors = self._networks.state_dict(prefix="algorithm.")
            if as_playing:
                tensors |= self.policy.actor.state_dict(prefix="algorithm.actor.")
            checkpoint = Checkpoint(
                {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()},
                {
                    "parts": self.context.state_dict(),
                    "random": self.context.random.bit_generator.state,
                },
            )
        checkpoint.state |= self._description | {"step": self.step}
        checkpoint.state |= {"game_record": record} if (record := self._game()) else {}
        for index, rows in enumerate(self._observations):
            checkpoint.tensors[f"observations.{index}"] = torch.from_numpy(rows)
        if self.snapshots:
            self.snapshots.save_into(checkpoint)
        return checkpoint

    @cached_property
    def _description(self) -> dict[str, object]:
        return {
            "behavior": self.name,
            "trainer_type": self.settings.trainer_type,
            "spec": self.spec.to_json(),
            "network_settings": unstructure(self.settings.network_settings),
            "reward_signals": list(self.settings.reward_signals),
            "budget": budget_of(self.settings),
        }

    def _restore(self, start: Start) -> None:
        stored = stored_weights(start)
        if start.growth:
            stored, self._observations = grown(stored, self._networks, start.growth), []
            if self.exploration is None and not self.actor.greedy:  # or it tries them anyway
                self._new_choices.state.untried = start.growth.new_choices
        if self.algorithm:
            self.algorithm.restore(stored)
        else:
            restore_actor(self.actor, stored)
        if not start.resuming:
            return
        state, progress, scores = start.checkpoint.state, self.progress, self.context.scores
        self.context.load_state_dict(state["parts"])
        if "random" in state:
            self.context.random.bit_generator.state = state["random"]
        if self.snapshots:
            self.snapshots.restore(start.checkpoint)
        if progress.state.stopped_early and scores.last_gain:  # or it would stop again at once
            scores.last_gain = scores.last_gain._replace(step=self.step)
        earlier, budget = state.get("budget", {}), budget_of(self.settings)
        if progress.state.stopped_early or earlier != budget:
            progress.renew()
        log.info("%s resumes at step %d.", self.name, self.step)
