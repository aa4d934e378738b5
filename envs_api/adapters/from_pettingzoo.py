"""A PettingZoo parallel environment as one or more behaviors."""

import importlib
import pkgutil
import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from envs_api.adapters.options import ParameterSource, apply_parameters
from envs_api.adapters.spaces import Entry, SpaceAdapter
from envs_api.environment import Environment
from envs_api.errors import TiltyardError, did_you_mean, import_extra
from envs_api.specs import ImageLayout, full_name
from envs_api.steps import Actions, Steps


def make_pettingzoo(name: str, keywords: Mapping[str, Any]) -> Any:
    """From a module that has `parallel_env`, or a registered id such as `mpe/simple-v3`."""
    pettingzoo = import_extra("pettingzoo", extra="pettingzoo")
    try:
        if "/" in name:
            return pettingzoo.make("parallel", name, **keywords)
        return importlib.import_module(name).parallel_env(**keywords)
    except Exception as error:  # the environment's own code may raise anything
        package, _, module = name.rpartition(".")
        siblings = [
            m.name for m in pkgutil.iter_modules(getattr(sys.modules.get(package), "__path__", []))
        ]
        remedy = "Name an installed module that has parallel_env(), or a registered id."
        if "/" in name and not hasattr(pettingzoo, "make"):
            remedy = "This PettingZoo has no registry. Upgrade it, or name the module."
        if siblings and module not in siblings:
            remedy = did_you_mean(module, siblings)
        raise TiltyardError(f"PettingZoo could not make '{name}': {error}. {remedy}") from error


class PettingZooEnvironment(Environment):
    """Agents whose names differ only in a final number share a behavior: `adversary_0` and
    `adversary_1` are `adversary`. Agents of one behavior form a group, with no group reward.
    """

    def __init__(self, game: Any, seed: int = 0, layout: ImageLayout = ImageLayout.AUTO) -> None:
        super().__init__()
        self._game, self._layout = game, layout
        self._unused_seed: int | None = seed
        self._source = ParameterSource(self.parameters, game)
        self._adapters: dict[str, SpaceAdapter] = {}
        self._known: dict[Any, tuple[str, int]] = {}  # each agent's behavior and id
        self._asked: dict[str, list[Any]] = {}

    def reset(self) -> dict[str, Steps]:
        return self._report(self._begin())

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Steps]:
        chosen: dict[Any, Any] = {}
        for name, agents in self._asked.items():
            chosen.update(zip(agents, self._adapters[name].actions(actions[name]), strict=True))
        observations, rewards, terminated, truncated, infos = self._game.step(chosen)
        entries = []
        for agent, observation in observations.items():
            outcome = float(rewards.get(agent, 0)), terminated[agent], truncated[agent]
            entry = Entry(self._identify(agent)[1], observation, infos.get(agent, {}), *outcome)
            entries.append((agent, entry))
        if not self._game.agents:
            entries = deepcopy(entries) + self._begin()  # a reset may reuse the same arrays
        return self._report(entries)

    def close(self) -> None:
        self._game.close()

    def _begin(self) -> list[tuple[Any, Entry]]:
        seed, self._unused_seed = self._unused_seed, None
        observations, infos = self._game.reset(
            seed=seed, options=apply_parameters(self._game, self._source.draw())
        )
        return [
            (agent, Entry(self._identify(agent)[1], observations[agent], infos.get(agent, {})))
            for agent in self._game.agents
        ]

    def _identify(self, agent: Any) -> tuple[str, int]:
        if agent not in self._known:
            behavior = re.sub(r"[_-]?\d+$", "", str(agent)) or "agent"
            spaces = self._game.observation_space(agent), self._game.action_space(agent)
            adapter = SpaceAdapter(*spaces, self._layout)
            first = self._adapters.setdefault(full_name(behavior), adapter)
            if difference := adapter.spec.difference_from(first.spec):
                raise TiltyardError(
                    f"Agent '{agent}' has {difference} as the other '{behavior}' agents have. "
                    "Give it a name that differs by more than its number."
                )
            self._known[agent] = full_name(behavior), len(self._known)
        return self._known[agent]

    def _report(self, entries: list[tuple[Any, Entry]]) -> dict[str, Steps]:
        by_behavior, self._asked = defaultdict(list), defaultdict(list)
        for agent, entry in entries:
            name = self._known[agent][0]
            by_behavior[name].append(entry)
            if not (entry.terminated or entry.truncated):
                self._asked[name].append(agent)
        report = {name: self._adapters[name].steps(rows) for name, rows in by_behavior.items()}
        for steps in report.values():
            steps.group_id[:] = 1
        return report
