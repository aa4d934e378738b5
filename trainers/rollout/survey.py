"""A short trial of a game, at random, to see what it is like."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import numpy as np

from envs_api.pool import Pool
from envs_api.specs import BehaviorSpec, split_name
from envs_api.steps import Actions
from trainers.settings.survey import Survey

_EXCHANGES, _FEWEST_EXCHANGES, _SECONDS = 40, 4, 2.0


class Trial(NamedTuple):
    surveys: dict[str, Survey]  # by behavior
    agents: int  # the most that decided at once in one copy
    step_seconds: float  # over all behaviors


def try_game(pool: Pool, should_stop: Callable[[], bool] = bool) -> Trial:
    """Afterwards the game starts its episodes anew."""
    specs: dict[str, BehaviorSpec] = {}
    decisions: Counter[str] = Counter()
    endings: Counter[str] = Counter()
    seen: dict[str, set[tuple[int, int]]] = defaultdict(set)
    at_once: dict[str, dict[tuple[int, int], int]] = defaultdict(dict)  # by copy and team
    teams: set[int] = set()
    grouped: set[str] = set()
    times: list[float] = []
    random, agents, act_together = np.random.default_rng(0), 1, False
    while len(times) < _EXCHANGES and not should_stop():
        if not (exchanges := pool.receive()):
            continue
        for exchange in exchanges:
            deciding = {name: steps.deciding for name, steps in exchange.steps.items()}
            pool.send(exchange.worker, {n: Actions.random(s, random) for n, s in deciding.items()})
            agents = max(agents, sum(map(len, deciding.values())))
            act_together |= len({split_name(n)[1] for n, s in deciding.items() if len(s)}) > 1
            for name, steps in deciding.items():
                behavior, team = split_name(name)
                specs[behavior], groups = steps.spec, steps.group_id[steps.group_id != 0]
                decisions[behavior] += len(steps)
                endings[behavior] += exchange.steps[name].endings
                seen[behavior] |= {(exchange.worker, agent) for agent in steps.agent_id.tolist()}
                most, place = at_once[behavior], (exchange.worker, team)
                most[place] = max(most.get(place, 0), len(steps))
                teams.add(team)
                grouped |= {behavior} if len(set(groups.tolist())) < len(groups) else set()
        times += [time.perf_counter()] if decisions else []
        if len(times) >= _FEWEST_EXCHANGES and times[-1] - times[0] > _SECONDS:
            break
    pool.reset()
    # The median passes over the game's warming up.
    seconds = median(np.diff(times)) * len(times) if times[1:] else 0.0
    surveys = {
        name: Survey(
            spec,
            seconds / max(decisions[name], 1),
            name in grouped,
            len(teams) > 1,
            takes_turns=len(teams) > 1 and not act_together,
            episode_steps=decisions[name] / endings[name] if endings[name] else math.inf,
            agents=len(seen[name]),
            agents_at_once=sum(at_once[name].values()),
        )
        for name, spec in specs.items()
    }
    return Trial(surveys, agents, seconds / max(decisions.total(), 1))
