"""One copy of the game on a cluster's node, where its teams act on published weights."""

import logging
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import attrs
import torch

from envs_api.adapters.options import UNSHARED_STATISTICS
from envs_api.errors import TiltyardError
from envs_api.parameters import Sampler
from envs_api.pool import Exchange, Pool
from envs_api.specs import BehaviorSpec, split_name
from envs_api.steps import Array
from trainers.algorithms import ALGORITHMS
from trainers.engine.step import Compute
from trainers.experience.keys import Key
from trainers.monitoring.timing import Stopwatch
from trainers.rollout.games import open_games
from trainers.rollout.policy import ActorPolicy
from trainers.rollout.source import LocalRollouts, Rollout
from trainers.rollout.team import Team
from trainers.runtime.cluster.joining import RayActor
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.run import RunSettings

_LONGEST_ROLLOUT = 0.25  # seconds between reports
_ENOUGH_STEPS = 128  # to be worth sending sooner


@dataclass
class TeamSetup:
    """How to play one team."""

    spec: BehaviorSpec
    settings: BehaviorSettings
    horizon: int
    groupmate_columns: Sequence[Key]
    deterministic: bool
    number: int


@dataclass
class WorkerRequest:
    setups: dict[str, TeamSetup] = field(default_factory=dict)
    weights: dict[str, tuple[dict[str, Array], int]] = field(default_factory=dict)  # and version
    exploration: dict[str, float | None] = field(default_factory=dict)
    samplers: dict[str, Sampler] = field(default_factory=dict)
    reset: bool = False


@dataclass
class WorkerReply:
    rollout: Rollout = field(default_factory=Rollout)
    new_teams: dict[str, BehaviorSpec] = field(default_factory=dict)  # teams that need a setup
    descriptions: dict[str, dict[str, Any]] = field(default_factory=dict)  # of their behaviors
    warnings: list[str] = field(default_factory=list)


class RemoteLearner:
    """A team's learner, as far as playing goes."""

    def __init__(self, setup: TeamSetup, *, fast_path: bool) -> None:
        self.spec, self.settings, self.horizon = setup.spec, setup.settings, setup.horizon
        self.groupmate_columns, self.policy_version = setup.groupmate_columns, 0
        self.exploration: float | None = None
        kind = ALGORITHMS[setup.settings.trainer_type]
        actor = kind.make_actor(setup.spec, setup.settings.network_settings)
        self.policy = ActorPolicy(
            actor, Compute(fast_path=fast_path), deterministic=setup.deterministic, training=True
        )


class RolloutWorker(RayActor):
    def __init__(self, settings: RunSettings, number: int, seed: int) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        env, engine = settings.env_settings, settings.engine_settings
        headless = engine.no_graphics or (engine.no_graphics_monitor and number > 0)
        self._settings = attrs.evolve(
            settings,
            env_settings=attrs.evolve(env, num_envs=1, base_port=env.base_port + number),
            engine_settings=attrs.evolve(engine, no_graphics=headless),
        )
        self._seed, self._logs = seed, tempfile.TemporaryDirectory()
        self._open: tuple[Pool, LocalRollouts[RemoteLearner]] | None = None
        self._teams: dict[str, Team[RemoteLearner]] = {}
        self._unanswered: list[Exchange] = []
        self._warnings = BufferingHandler(1000)
        self._warnings.setLevel(logging.WARNING)
        for package in ("envs_api", "trainers"):
            logging.getLogger(package).addHandler(self._warnings)

    def play(self, request: WorkerRequest) -> WorkerReply:
        """Play until there is enough to report, or a team appears that the learner must meet."""
        if not self._open:  # only now, so that a failure reaches the learner as itself
            pool = open_games(self._settings, self._seed, Path(self._logs.name))
            if pool.describe("").get("statistics"):
                pool.close()
                raise TiltyardError(UNSHARED_STATISTICS)
            self._open = pool, LocalRollouts(pool, lambda name, _: self._teams[name], Stopwatch())
        (pool, games), reply = self._open, WorkerReply()
        self._apply(request, games)
        steps, deadline = 0, time.monotonic() + _LONGEST_ROLLOUT
        while steps < _ENOUGH_STEPS and time.monotonic() < deadline:
            exchanges = self._unanswered = self._unanswered or pool.receive()
            met = {name: s.spec for exchange in exchanges for name, s in exchange.steps.items()}
            reply.new_teams = {name: spec for name, spec in met.items() if name not in self._teams}
            if reply.new_teams:
                behaviors = {split_name(name)[0] for name in reply.new_teams}
                reply.descriptions = {name: pool.describe(name) for name in behaviors}
                break
            rollout, self._unanswered = games.answer(exchanges), []
            reply.rollout.trajectories += rollout.trajectories
            reply.rollout.statistics += rollout.statistics
            steps += sum(cut.steps for _, cut in rollout.trajectories)
        reply.warnings = [record.getMessage() for record in self._warnings.buffer]
        self._warnings.flush()
        return reply

    def close(self) -> None:
        if self._open:
            self._open[0].close()
        self._logs.cleanup()

    def _apply(self, request: WorkerRequest, games: LocalRollouts[RemoteLearner]) -> None:
        for name, setup in request.setups.items():
            learner = RemoteLearner(setup, fast_path=self._settings.torch_settings.fast_path)
            self._teams[name] = Team(name, learner, setup.number)
        for name, (arrays, version) in request.weights.items():
            learner = self._teams[name].learner
            tensors = {key: torch.tensor(values) for key, values in arrays.items()}
            learner.policy.actor.load_state_dict(tensors, strict=False)
            learner.policy_version, learner.exploration = version, request.exploration[name]
        if request.samplers:
            games.set_parameters(request.samplers)
        if request.reset:
            games.reset()
