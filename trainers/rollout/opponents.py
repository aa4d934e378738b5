"""A game whose other teams are played by fixed policies, so that the trainer sees only one."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from envs_api.errors import TiltyardError
from envs_api.parameters import Sampler
from envs_api.pool import Exchange, Pool
from envs_api.specs import full_name, split_name
from envs_api.steps import Actions, Steps
from trainers.rollout.policy import Agents, Policy, PolicyMaker

# A reset drops open episodes, so a pairing that only a reset can end lasts at least this long.
_TURN_EPISODES, _TURN_DECISIONS = 4, 2000  # for each agent, and in all


@dataclass
class _Table:
    """One copy of the game."""

    turn: int
    games_played: int | None  # as the pairing began
    seat: int | None = None  # the learner's team
    opponent: int = 0
    playing: set[tuple[str, int]] = field(default_factory=set)
    episodes: int = 0  # since the pairing began, as are the decisions
    decisions: int = 0
    replies: dict[str, Actions] = field(default_factory=dict)  # the opponent's, until they are sent


class AgainstOpponents(Pool):
    """The learner's agents report as team 0, whichever seat they have.

    A copy takes the next seat, and after the last the next opponent, whenever all of its agents
    have finished together. One whose arenas finish apart must be reset for that.
    """

    teams = 1

    def __init__(
        self, pool: Pool, opponents: Sequence[PolicyMaker], may_learn: Callable[[str], bool]
    ) -> None:
        """`may_learn` says whether a behavior has settings."""
        self._pool, self._opponents, self._may_learn = pool, opponents, may_learn
        self.can_be_copied, self.can_have_workers = pool.can_be_copied, pool.can_have_workers
        self._tables: dict[int, _Table] = {}
        self._players: dict[tuple[int, str], tuple[Agents, Policy]] = {}  # by opponent and name
        self._learns: dict[int, bool] = defaultdict(bool)  # for each team that has appeared
        self._resets = 0

    def receive(self) -> list[Exchange]:
        return [self._learners_part(exchange) for exchange in self._pool.receive()]

    def send(self, worker: int, actions: Mapping[str, Actions]) -> None:
        table = self._tables[worker]
        own = {
            full_name(split_name(name)[0], table.seat or 0): chosen
            for name, chosen in actions.items()
            if len(chosen)
        }
        self._pool.send(worker, own | table.replies)

    def reset(self) -> None:
        self.wants_reset, self._resets = False, self._resets + 1
        self._pool.reset()

    def set_parameters(self, samplers: Mapping[str, Sampler]) -> None:
        self._pool.set_parameters(samplers)

    def describe(self, behavior: str) -> dict[str, Any]:
        return self._pool.describe(behavior)

    def take_transport_seconds(self) -> float:
        return self._pool.take_transport_seconds()

    def close(self) -> None:
        self._pool.close()

    def _learners_part(self, exchange: Exchange) -> Exchange:
        worker = exchange.worker
        if exchange.fresh or worker not in self._tables:
            self._tables[worker] = _Table(worker + self._resets, exchange.games_played)
            for agents, _ in self._players.values():
                agents.slots.release(worker)
        table, own = self._tables[worker], defaultdict[str, list[Steps]](list)
        for behavior, team in map(split_name, exchange.steps):
            self._learns[team] |= self._may_learn(behavior)
        statistics = [
            each._replace(agent=each.agent and (_as_team_0(each.agent[0]), each.agent[1]))
            for each in exchange.statistics
            if not each.agent or split_name(each.agent[0])[1] == table.seat
        ]
        table.replies = {}
        endings = {
            name: steps[: steps.endings] for name, steps in exchange.steps.items() if steps.endings
        }
        for name, steps in endings.items():
            table.playing -= {(name, agent) for agent in steps.agent_id.tolist()}
            table.episodes += len(steps)
            own[name] += self._route(worker, name, steps)
        games = exchange.games_played
        if (endings and not table.playing) if games is None else games != table.games_played:
            self._tables[worker] = table = _Table(table.turn + 1, games)
        if table.seat is None:
            self._pair(table)
        for name, steps in exchange.steps.items():
            if len(deciding := steps.deciding):
                table.playing |= {(name, agent) for agent in deciding.agent_id.tolist()}
                table.decisions += len(deciding)
                own[name] += self._route(worker, name, deciding)
        self._end_long_turn(table)
        joined = defaultdict[str, list[Steps]](list)
        for name, parts in own.items():
            joined[_as_team_0(name)] += parts
        shown = {
            name: Steps.concatenate(sorted(parts, key=lambda part: not part.endings))
            for name, parts in joined.items()
            if parts
        }
        return replace(exchange, steps=shown, statistics=statistics)

    def _pair(self, table: _Table) -> None:
        if seats := self._seats:
            table.seat = seats[table.turn % len(seats)]
            table.opponent = table.turn // len(seats) % len(self._opponents)

    def _route(self, worker: int, name: str, steps: Steps) -> list[Steps]:
        """Returns them if they are the learner's, and otherwise has the opponent answer."""
        table = self._tables[worker]
        if split_name(name)[1] == table.seat:
            return [steps]
        if (key := (table.opponent, name)) not in self._players:
            self._players[key] = Agents(name), self._opponents[table.opponent](name, steps.spec)
        agents, policy = self._players[key]
        if len(actions := agents.decide(policy, np.full(len(steps), worker), steps).actions):
            table.replies[name] = actions
        return []

    def _end_long_turn(self, table: _Table) -> None:
        self.pairings = max(len(self._seats), 1) * len(self._opponents)
        if table.decisions < _TURN_DECISIONS or table.episodes < _TURN_EPISODES * len(
            table.playing
        ):
            return
        if len(self._learns) < 2:
            raise TiltyardError(
                "--against needs an opposing team, and only one has played. Give the agents "
                "different Team Ids."
            )
        if not self._seats:
            raise TiltyardError(
                "No behavior of the game has settings. List the one to train under `behaviors`."
            )
        self.wants_reset |= self.pairings > 1

    @property
    def _seats(self) -> list[int]:
        return sorted(team for team, learns in self._learns.items() if learns)


def _as_team_0(name: str) -> str:
    return full_name(split_name(name)[0])
