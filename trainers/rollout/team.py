"""One team's part in the loop: answer the game first, and record the steps afterwards."""

from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec, split_name
from envs_api.steps import Actions, Array, Steps
from trainers.experience import keys
from trainers.experience.collector import Collector
from trainers.experience.groups import Groups
from trainers.experience.keys import Key
from trainers.experience.trajectory import Trajectories
from trainers.rollout.policy import ActorPolicy, Agents, Decision
from trainers.settings.behavior import BehaviorSettings


class LearnerView(Protocol):
    """What a team needs of its learner, which may be on another machine."""

    spec: BehaviorSpec
    settings: BehaviorSettings
    policy: ActorPolicy

    @property
    def horizon(self) -> int: ...
    @property
    def groupmate_columns(self) -> Sequence[Key]: ...
    @property
    def policy_version(self) -> int: ...
    @property
    def exploration(self) -> float | None: ...


C = TypeVar("C", bound=LearnerView)


class Team(Generic[C]):
    """The agents under one full behavior name, in every copy of the game."""

    def __init__(self, name: str, learner: C, number: int) -> None:
        """`number` is any that no other team of this run has."""
        self.name, self.id, self.learner = name, split_name(name)[1], learner
        self.policy = learner.policy
        self.policy_swaps = 0  # how often self-play has changed the policy, or its weights
        self._agents = Agents(name)
        settings, shared = learner.settings, learner.groupmate_columns
        groups = Groups(shared) if shared or settings.self_play else None
        self._collector = Collector(learner.horizon, groups, number)
        self._checked_specs: dict[int, BehaviorSpec] = {}
        self._unrecorded: tuple[Array, Steps, Decision] | None = None

    def act(self, reports: Sequence[tuple[int, Steps]]) -> list[Actions]:
        """Actions for each (worker, steps), from a single policy call."""
        for worker, steps in reports:
            if self._checked_specs.get(worker) is not steps.spec:
                self._check(worker, steps.spec)
        steps = Steps.concatenate([steps for _, steps in reports])
        workers = np.array([worker for worker, _ in reports], np.int64)  # not Windows' int32
        workers = workers.repeat([len(part) for _, part in reports])
        decision = self._agents.decide(self.policy, workers, steps, self.learner.exploration)
        self._unrecorded = workers, steps, decision
        if len(reports) == 1:
            return [decision.actions]
        ends = np.cumsum([len(part) - part.endings for _, part in reports]).tolist()
        return [decision.actions[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def record(self) -> Trajectories | None:
        """Store the exchange just answered, and return any trajectories that it completes."""
        assert self._unrecorded
        workers, steps, (assignment, actions, columns) = self._unrecorded
        if columns:
            columns[keys.POLICY_VERSION] = np.full(len(actions), self.learner.policy_version)
        return self._collector.record(workers, steps, assignment, columns)

    @property
    def most_agents(self) -> int:
        return self._agents.slots.size

    def was_exploring(self, worker: int, agent: int) -> bool:
        """Of an agent whose episode has just ended."""
        return (worker, agent) in self._agents.ended_exploring

    def abandon_episodes(self, worker: int | None = None) -> None:
        self._collector.discard(self._agents.slots.release(worker))

    def _check(self, worker: int, spec: BehaviorSpec) -> None:
        expected = self.learner.spec
        difference = spec.difference_from(expected)
        if not difference and [s.dtype for s in spec.observations] != [
            s.dtype for s in expected.observations
        ]:
            difference = "a sensor that is not compressed"
        if difference:
            raise TiltyardError(
                f"{self._agents.name} has {difference} as the first agents of this behavior had. "
                "Agents that share a behavior name need equal sensors and actions."
            )
        self._checked_specs[worker] = spec
