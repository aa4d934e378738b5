"""Which behavior and team each of a PettingZoo game's agents belongs to."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from envs_api.adapters.layers import MASK
from envs_api.adapters.legacy_api import modern_space
from envs_api.adapters.options import Interface, SpaceOptions, Trained
from envs_api.adapters.spaces import Entry, SpaceAdapter, adapter_for
from envs_api.errors import TiltyardError, did_you_mean, quietly
from envs_api.specs import full_name
from envs_api.steps import Actions, Steps

log = logging.getLogger(__name__)

Teams = Sequence[Sequence[str]]  # of agents' or behaviors' names


def behavior_of(agent: Any) -> str:
    """Names that differ only in a final number share one: `adversary_0` is an `adversary`."""
    return re.sub(r"[_-]?\d+$", "", str(agent)) or "agent"


@dataclass
class Common:
    """What the copies of a game share, so that each warning is logged once."""

    adapters: dict[str, SpaceAdapter] = field(default_factory=dict)  # by behavior
    warned: set[str] = field(default_factory=set)


class AgentRegistry:
    """A behavior's agents on one team form a group, with no group reward."""

    def __init__(self, game: Any, options: SpaceOptions, teams: Teams, common: Common) -> None:
        self._game, self._options = game, options
        self._adapters, self._warned = common.adapters, common.warned
        self._teams = {name: number for number, team in enumerate(teams) for name in team}
        self._known: dict[Any, tuple[str, int]] = {}  # each agent's full behavior name, and its id
        self._own_adapters: dict[Any, SpaceAdapter] = {}  # of agents with other action bounds
        self._deciding: dict[str, list[Any]] = {}
        possible = [str(agent) for agent in getattr(game, "possible_agents", ())]
        names = dict.fromkeys([*possible, *map(behavior_of, possible)])
        for name in (name for name in self._teams if possible and name not in names):
            raise TiltyardError(
                f"teams names '{name}', who does not play. {did_you_mean(name, names)}"
            )

    def entry(self, agent: Any, observation: Any, info: Any, *outcome: Any) -> tuple[Any, Entry]:
        if agent not in self._known:
            self._register(agent)
        return agent, Entry(self._known[agent][1], observation, info or {}, *outcome)

    def identity(self, agent: Any) -> tuple[str, int]:
        """Its full behavior name, and its id."""
        return self._known[agent]

    def without_choice(self, agent: Any, observation: Any) -> tuple[Any, Entry]:
        """A turn at which only the first choice of each branch is allowed."""
        actions = self._adapters[behavior_of(agent)].spec.actions
        mask = np.isin(np.arange(actions.choices), [part.start for part in actions.branch_slices])
        if isinstance(observation, Mapping) and MASK in observation:
            observation = {**observation, MASK: mask}
        return self.entry(agent, observation, {MASK: mask})

    def report(self, entries: Sequence[tuple[Any, Entry]]) -> dict[str, Steps]:
        by_name, self._deciding = defaultdict(list), defaultdict(list)
        for agent, entry in entries:
            by_name[name := self._known[agent][0]].append((agent, entry))
            if not entry.ends:
                self._deciding[name].append(agent)
        report = {}
        for name, rows in by_name.items():
            report[name] = self._adapters[behavior_of(rows[0][0])].steps([row[1] for row in rows])
            report[name].group_id[:] = 1 + self._team_of(rows[0][0])
        return report

    def answers(self, actions: Mapping[str, Actions]) -> dict[Any, Any]:
        """The action of each agent that the last report asked for."""
        chosen: dict[Any, Any] = {}
        for name, agents in self._deciding.items():
            members = self._adapters[behavior_of(agents[0])].actions(actions[name])
            for row, (agent, member) in enumerate(zip(agents, members, strict=True)):
                own = self._own_adapters.get(agent)
                chosen[agent] = own.actions(actions[name][row : row + 1])[0] if own else member
        return chosen

    def adapter(self, behavior: str) -> SpaceAdapter | None:
        """None until one of its agents has played."""
        return self._adapters.get(behavior)

    def has_own_bounds(self, behavior: str) -> bool:
        """Whether its agents differ in their actions' bounds."""
        return behavior in map(behavior_of, self._own_adapters)

    def warn(self, agent: Any, fault: str) -> None:
        if fault not in self._warned:
            self._warned.add(fault)
            log.warning("'%s' %s.", agent, fault)

    def _team_of(self, agent: Any) -> int:
        team = self._teams.get(str(agent), self._teams.get(behavior_of(agent)))
        if team is None and self._teams:
            raise TiltyardError(f"'{agent}' is in none of the teams. Add it to one.")
        return team or 0

    def _register(self, agent: Any) -> None:
        behavior, spaces = behavior_of(agent), []
        for role in ("observation_space", "action_space"):
            listed = None if hasattr(self._game, role) else getattr(self._game, f"{role}s", None)
            space = listed[agent] if listed else getattr(self._game, role)(agent)
            spaces.append(modern_space(space, role))
        options = self._options
        if first := self._adapters.get(
            behavior
        ):  # whose order of sensors and actions is everybody's
            order = [{"path": part.path} for part in first.action_parts.parts]
            trained = Trained({behavior: Interface(first.spec.observations, order)})
            options = options._replace(trained=trained)
        with quietly() if behavior in self._adapters else nullcontext():
            adapter = adapter_for(behavior, spaces[0], spaces[1], options)
        shared = self._adapters.setdefault(behavior, adapter)
        if difference := adapter.spec.difference_from(shared.spec):
            raise TiltyardError(
                f"Agent '{agent}' has {difference} as the other '{behavior}' agents have. "
                "Give it a name that differs by more than its number."
            )
        if adapter.action_space != shared.action_space:
            self._own_adapters[agent] = adapter
        self._known[agent] = full_name(behavior, self._team_of(agent)), len(self._known)
