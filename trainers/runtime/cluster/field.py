"""The learner's side of a cluster: publish weights, gather trajectories, replace what is lost."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from envs_api.errors import TiltyardError
from envs_api.opening import is_unity
from envs_api.parameters import Sampler
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.trajectory import Trajectories
from trainers.runtime import timing
from trainers.runtime.cluster.joining import Cluster, NodeLostError, joined
from trainers.runtime.cluster.outpost import Brief, Orders, Outpost, Report
from trainers.runtime.field import Harvest, TeamSource, is_heard
from trainers.runtime.learner import Learner
from trainers.runtime.run import Run
from trainers.runtime.team import Team

log = logging.getLogger(__name__)

_LONGEST_WAIT, _CLOSING_PATIENCE = 0.25, 10.0
_MOST_FALSE_STARTS = 5


@dataclass
class _Post:
    """What the learner knows of one outpost."""

    number: int
    stream: int  # for seeding, and new with each replacement
    actor: Any
    samplers: dict[str, Sampler]  # not yet sent
    false_starts: int = 0  # deaths in a row without a report
    must_reset: bool = False
    lineups: dict[str, tuple[int, int]] = field(default_factory=dict)  # whose weights it has


class ClusterField:
    def __init__(self, cluster: Cluster, run: Run, source: TeamSource[Learner]) -> None:
        self._cluster, self._run, self._source = cluster, run, source
        self.is_unity = is_unity(run.settings.env_settings.env_path)
        self._teams: dict[str, Team[Learner]] = {}
        self._samplers: dict[str, Sampler] = {}
        self._posts = [self._found(n, n) for n in range(run.settings.env_settings.num_envs)]
        self._idle = list(self._posts)
        self._playing: dict[Any, _Post] = {}

    def play(self) -> Harvest:
        # Orders go out only now, so that they carry whatever the last harvest taught.
        while self._idle:
            post = self._idle.pop()
            self._playing[post.actor.play.remote(self._orders(post))] = post
        ray, waiting, harvest = self._cluster.ray, list(self._playing), Harvest()
        ray.wait(waiting, timeout=_LONGEST_WAIT)
        ready, _ = ray.wait(waiting, num_returns=len(waiting), timeout=0)
        self._run.stopwatch.lap(timing.GAME if self._teams else timing.START_UP)
        for reference in ready:
            post = self._playing.pop(reference)
            try:
                self._gather(post, self._cluster.result(reference), harvest)
            except NodeLostError as error:
                post = self._replace(post, error)
            self._idle.append(post)
        self._run.stopwatch.lap(timing.TRANSPORT)
        return harvest

    def set_parameters(self, samplers: Mapping[str, Sampler]) -> None:
        self._samplers |= samplers
        for post in self._posts:
            post.samplers |= samplers

    def reset(self) -> None:
        for post in self._posts:
            post.must_reset = True

    def close(self) -> None:
        ray, closing = self._cluster.ray, [post.actor.close.remote() for post in self._posts]
        ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_PATIENCE)
        for post in self._posts:
            ray.kill(post.actor)

    def _found(self, number: int, stream: int) -> _Post:
        seed = (self._run.game_seed + stream) % 2**31
        actor = self._cluster.place(Outpost, number, self._run.settings, number, seed)
        return _Post(number, stream, actor, dict(self._samplers))

    def _replace(self, lost: _Post, error: NodeLostError) -> _Post:
        if lost.false_starts >= _MOST_FALSE_STARTS:
            raise TiltyardError(
                f"Game {lost.number} keeps dying on the cluster: {error} Check that every node has "
                "the same Python, Tiltyard and game, and enough memory."
            )
        log.warning(
            "Game %d was lost with its open episodes, and starts again elsewhere.", lost.number
        )
        self._cluster.ray.kill(lost.actor)
        self._posts[lost.number] = post = self._found(lost.number, lost.stream + len(self._posts))
        post.false_starts = lost.false_starts + 1
        return post

    def _orders(self, post: _Post) -> Orders:
        samplers = {name: s.for_stream(post.stream) for name, s in post.samplers.items()}
        orders = Orders(samplers=samplers, reset=post.must_reset)
        post.samplers, post.must_reset = {}, False
        for number, (name, team) in enumerate(self._teams.items()):
            learner, actor = team.learner, team.policy.actor
            if name not in post.lineups:
                shape = learner.spec, learner.settings, learner.horizon, learner.groupmate_columns
                orders.briefs[name] = Brief(*shape, team.policy.deterministic, number)
            lineup = learner.policy_version, team.substitutions
            tensors = actor.published(weights=post.lineups.get(name) != lineup)
            arrays = {key: tensor.cpu().numpy() for key, tensor in tensors.items()}
            orders.weights[name], post.lineups[name] = (arrays, learner.policy_version), lineup
        return orders

    def _gather(self, post: _Post, report: Report, harvest: Harvest) -> None:
        post.false_starts = 0
        for warning in report.warnings:
            log.warning("Game %d: %s", post.number, warning)
        for name, spec in report.strangers.items():
            self._teams[name] = self._source(name, spec)
        harvest.statistics += (s for s in report.harvest.statistics if is_heard(s, post.number))
        if post.must_reset:  # these were played under sides or lessons that have since changed
            return
        for name in dict.fromkeys(name for name, _ in report.harvest.trajectories):
            parts = [cut.rows for team, cut in report.harvest.trajectories if team == name]
            rows = AgentBuffer.concatenate(parts)
            rows[keys.AGENT] += post.number << 44  # above the team's number
            rows[keys.WORKER] += post.number
            harvest.trajectories.append((name, Trajectories(rows)))


@contextmanager
def cluster_field(run: Run, source: TeamSource[Learner]) -> Iterator[ClusterField]:
    assert run.settings.env_settings.cluster
    with joined(run.settings.env_settings.cluster) as cluster:
        games = ClusterField(cluster, run, source)
        try:
            yield games
        finally:
            games.close()
