"""The learner's side of a cluster: publish weights, gather trajectories, replace what is lost."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from envs_api.errors import TiltyardError
from envs_api.parameters import Sampler
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.trajectory import Trajectories
from trainers.monitoring import timing
from trainers.rollout.source import Rollout, TeamFactory, is_reported
from trainers.rollout.team import Team
from trainers.runtime.cluster.joining import Cluster, NodeLostError, joined
from trainers.runtime.cluster.worker import RolloutWorker, TeamSetup, WorkerReply, WorkerRequest
from trainers.runtime.learner import Learner
from trainers.runtime.run import Run

log = logging.getLogger(__name__)

_LONGEST_WAIT, _CLOSING_PATIENCE = 0.25, 10.0
_MOST_FAILED_STARTS = 5


@dataclass
class _WorkerHandle:
    """What the learner knows of one worker."""

    number: int
    stream: int  # for seeding, and new with each replacement
    actor: Any
    samplers: dict[str, Sampler]  # not yet sent
    failed_starts: int = 0  # deaths in a row without a report
    must_reset: bool = False
    weight_ids: dict[str, tuple[int, int]] = field(default_factory=dict)  # whose weights it has


class RayRollouts:
    def __init__(self, cluster: Cluster, run: Run, source: TeamFactory[Learner]) -> None:
        self._cluster, self._run, self._source = cluster, run, source
        self._teams: dict[str, Team[Learner]] = {}
        self._samplers: dict[str, Sampler] = {}
        self._descriptions: dict[str, dict[str, Any]] = {}
        self._workers = [self._launch(n, n) for n in range(run.settings.env_settings.num_envs)]
        self._idle = list(self._workers)
        self._playing: dict[Any, _WorkerHandle] = {}

    def play(self) -> Rollout:
        # Requests go out only now, so that they carry whatever the last rollout taught.
        while self._idle:
            worker = self._idle.pop()
            self._playing[worker.actor.play.remote(self._request(worker))] = worker
        ray, waiting, rollout = self._cluster.ray, list(self._playing), Rollout()
        ray.wait(waiting, timeout=_LONGEST_WAIT)
        ready, _ = ray.wait(waiting, num_returns=len(waiting), timeout=0)
        self._run.stopwatch.lap(timing.GAME if self._teams else timing.START_UP)
        for reference in ready:
            worker = self._playing.pop(reference)
            try:
                self._gather(worker, self._cluster.result(reference), rollout)
            except NodeLostError as error:
                worker = self._replace(worker, error)
            self._idle.append(worker)
        self._run.stopwatch.lap(timing.TRANSPORT)
        return rollout

    def describe(self, behavior: str) -> dict[str, Any]:
        return self._descriptions.get(behavior, {})

    def set_parameters(self, samplers: Mapping[str, Sampler]) -> None:
        self._samplers |= samplers
        for worker in self._workers:
            worker.samplers |= samplers

    def reset(self) -> None:
        for worker in self._workers:
            worker.must_reset = True

    def close(self) -> None:
        ray, closing = self._cluster.ray, [worker.actor.close.remote() for worker in self._workers]
        ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_PATIENCE)
        for worker in self._workers:
            ray.kill(worker.actor)

    def _launch(self, number: int, stream: int) -> _WorkerHandle:
        seed = (self._run.game_seed + stream) % 2**31
        actor = self._cluster.place(RolloutWorker, number, self._run.settings, number, seed)
        return _WorkerHandle(number, stream, actor, dict(self._samplers))

    def _replace(self, lost: _WorkerHandle, error: NodeLostError) -> _WorkerHandle:
        if lost.failed_starts >= _MOST_FAILED_STARTS:
            raise TiltyardError(
                f"Game {lost.number} keeps dying on the cluster: {error} Check that every node has "
                "the same Python, Tiltyard and game, and enough memory."
            )
        log.warning(
            "Game %d was lost with its open episodes, and starts again elsewhere.", lost.number
        )
        self._cluster.ray.kill(lost.actor)
        self._workers[lost.number] = worker = self._launch(
            lost.number, lost.stream + len(self._workers)
        )
        worker.failed_starts = lost.failed_starts + 1
        return worker

    def _request(self, worker: _WorkerHandle) -> WorkerRequest:
        samplers = {name: s.for_stream(worker.stream) for name, s in worker.samplers.items()}
        request = WorkerRequest(samplers=samplers, reset=worker.must_reset)
        worker.samplers, worker.must_reset = {}, False
        for number, (name, team) in enumerate(self._teams.items()):
            learner, actor = team.learner, team.policy.actor
            if name not in worker.weight_ids:
                shape = learner.spec, learner.settings, learner.horizon, learner.groupmate_columns
                request.setups[name] = TeamSetup(*shape, team.policy.deterministic, number)
            request.exploration[name] = learner.exploration
            weight_id = learner.policy_version, team.policy_swaps
            tensors = actor.published(weights=worker.weight_ids.get(name) != weight_id)
            arrays = {key: tensor.cpu().numpy() for key, tensor in tensors.items()}
            request.weights[name], worker.weight_ids[name] = (
                (arrays, learner.policy_version),
                weight_id,
            )
        return request

    def _gather(self, worker: _WorkerHandle, reply: WorkerReply, rollout: Rollout) -> None:
        worker.failed_starts = 0
        for warning in reply.warnings:
            log.warning("Game %d: %s", worker.number, warning)
        self._descriptions |= reply.descriptions
        for name, spec in reply.new_teams.items():
            self._teams[name] = self._source(name, spec)
        rollout.statistics += (s for s in reply.rollout.statistics if is_reported(s, worker.number))
        if worker.must_reset:  # these were played under sides or lessons that have since changed
            return
        for name in dict.fromkeys(name for name, _ in reply.rollout.trajectories):
            parts = [cut.rows for team, cut in reply.rollout.trajectories if team == name]
            rows = AgentBuffer.concatenate(parts)
            rows[keys.AGENT] += worker.number << 44  # above the team's number
            rows[keys.WORKER] += worker.number
            rollout.trajectories.append((name, Trajectories(rows)))


@contextmanager
def ray_rollouts(run: Run, source: TeamFactory[Learner]) -> Iterator[RayRollouts]:
    assert run.settings.env_settings.cluster
    with joined(run.settings.env_settings.cluster) as cluster:
        games = RayRollouts(cluster, run, source)
        try:
            yield games
        finally:
            games.close()
