"""One copy of the game on a cluster's node, where its teams act on published weights."""

import logging
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler
from pathlib import Path

import attrs
import torch

from envs_api.parameters import Sampler
from envs_api.pool import Exchange, Pool
from envs_api.specs import BehaviorSpec
from envs_api.steps import Array
from trainers.algorithms import ALGORITHMS
from trainers.engine.step import Compute
from trainers.experience.keys import Key
from trainers.runtime.cluster.joining import Resident
from trainers.runtime.field import Harvest, LocalField
from trainers.runtime.games import open_games
from trainers.runtime.policy import ActorPolicy
from trainers.runtime.team import Team
from trainers.runtime.timing import Stopwatch
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.run import RunSettings

_LONGEST_SHIFT = 0.25  # seconds between reports
_ENOUGH_STEPS = 128  # to be worth sending sooner


@dataclass
class Brief:
    """How to play one team."""

    spec: BehaviorSpec
    settings: BehaviorSettings
    horizon: int
    groupmate_columns: Sequence[Key]
    deterministic: bool
    number: int


@dataclass
class Orders:
    briefs: dict[str, Brief] = field(default_factory=dict)
    weights: dict[str, tuple[dict[str, Array], int]] = field(default_factory=dict)  # and version
    samplers: dict[str, Sampler] = field(default_factory=dict)
    reset: bool = False


@dataclass
class Report:
    harvest: Harvest = field(default_factory=Harvest)
    strangers: dict[str, BehaviorSpec] = field(default_factory=dict)  # teams that need a brief
    warnings: list[str] = field(default_factory=list)


class StandIn:
    """A team's learner, as far as playing goes."""

    def __init__(self, brief: Brief, *, fast_path: bool) -> None:
        self.spec, self.settings, self.horizon = brief.spec, brief.settings, brief.horizon
        self.groupmate_columns, self.policy_version = brief.groupmate_columns, 0
        kind = ALGORITHMS[brief.settings.trainer_type]
        actor = kind.make_actor(brief.spec, brief.settings.network_settings)
        self.policy = ActorPolicy(
            actor, Compute(fast_path=fast_path), deterministic=brief.deterministic
        )


class Outpost(Resident):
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
        self._open: tuple[Pool, LocalField[StandIn]] | None = None
        self._teams: dict[str, Team[StandIn]] = {}
        self._unanswered: list[Exchange] = []
        self._warnings = BufferingHandler(1000)
        self._warnings.setLevel(logging.WARNING)
        for package in ("envs_api", "trainers"):
            logging.getLogger(package).addHandler(self._warnings)

    def play(self, orders: Orders) -> Report:
        """Play until there is enough to report, or a team appears that the learner must meet."""
        if not self._open:  # only now, so that a failure reaches the learner as itself
            pool = open_games(self._settings, self._seed, Path(self._logs.name))
            self._open = pool, LocalField(pool, lambda name, _: self._teams[name], Stopwatch())
        (pool, games), report = self._open, Report()
        self._obey(orders, games)
        steps, deadline = 0, time.monotonic() + _LONGEST_SHIFT
        while steps < _ENOUGH_STEPS and time.monotonic() < deadline:
            exchanges = self._unanswered = self._unanswered or pool.receive()
            met = {name: s.spec for exchange in exchanges for name, s in exchange.steps.items()}
            report.strangers = {name: spec for name, spec in met.items() if name not in self._teams}
            if report.strangers:
                break
            harvest, self._unanswered = games.answer(exchanges), []
            report.harvest.trajectories += harvest.trajectories
            report.harvest.statistics += harvest.statistics
            steps += sum(cut.steps for _, cut in harvest.trajectories)
        report.warnings = [record.getMessage() for record in self._warnings.buffer]
        self._warnings.flush()
        return report

    def close(self) -> None:
        if self._open:
            self._open[0].close()
        self._logs.cleanup()

    def _obey(self, orders: Orders, games: LocalField[StandIn]) -> None:
        for name, brief in orders.briefs.items():
            stand_in = StandIn(brief, fast_path=self._settings.torch_settings.fast_path)
            self._teams[name] = Team(name, stand_in, brief.number)
        for name, (arrays, version) in orders.weights.items():
            stand_in = self._teams[name].learner
            tensors = {key: torch.tensor(values) for key, values in arrays.items()}
            stand_in.policy.actor.load_state_dict(tensors, strict=False)
            stand_in.policy_version = version
        if orders.samplers:
            games.set_parameters(orders.samplers)
        if orders.reset:
            games.reset()
