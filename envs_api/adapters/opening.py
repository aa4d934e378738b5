"""From a factory to the environments that play it."""

import logging
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from envs_api.adapters.agent_registry import Common, Teams, behavior_of
from envs_api.adapters.copies import Copies, InProcess
from envs_api.adapters.factory import EnvironmentFactory, is_pettingzoo
from envs_api.adapters.from_gymnasium import GymnasiumEnvironment, behavior_name
from envs_api.adapters.from_pettingzoo import PettingZooEnvironment
from envs_api.adapters.layers import changing_layers, innermost, sub_environments
from envs_api.adapters.options import UNSHARED_STATISTICS, SpaceOptions, Workers
from envs_api.adapters.running_statistics import normalizers
from envs_api.adapters.simulators import Simulator
from envs_api.adapters.vectors import VectorEnvironment
from envs_api.adapters.workers import InWorkers, IsolatedPool
from envs_api.adapters.wrapper_replay import fitted, inner_wrappers
from envs_api.environment import Environment
from envs_api.errors import TiltyardError, quietly
from envs_api.pool import LocalPool
from envs_api.specs import split_name
from envs_api.steps import Actions
from envs_api.unity.pool import LaunchOptions

log = logging.getLogger(__name__)

_SLOW_STEP_SECONDS = 5e-4  # several times what it costs to hand a step to a worker
_TIMED_STEPS, _WATCHED_STEPS, _WATCHED_OUTCOMES = 9, 2000, 20
_WATCHED_SECONDS = 5.0


def open_python_game(
    factory: EnvironmentFactory, launch: LaunchOptions, seed: int, options: SpaceOptions
) -> LocalPool:
    first, teams = factory.make(), factory.options.teams
    can_be_copied = not (factory.is_instance or isinstance(first, VectorEnv))
    if launch.count > 1 and not can_be_copied:
        raise TiltyardError(
            f"num_envs is {launch.count}, but an instance or a vector environment cannot be "
            "copied. Give a class or a function that makes one environment."
        )
    environments: list[Environment]
    if is_pettingzoo(first):
        if factory.options.workers is Workers.EACH:
            raise TiltyardError("PettingZoo games run in this process. Leave out `workers`.")
        teams = teams or options.trained.teams or _plain_teams(first, options)
        games, common = enumerate(_with_copies(factory, first, launch.count)), Common()
        environments = [
            PettingZooEnvironment(g, seed + n, options, teams, common) for n, g in games
        ]
    elif teams:
        raise TiltyardError(f"{launch.path} has one agent, and so no teams. Remove them.")
    else:
        options = options._replace(trained=fitted(options.trained, first))
        environments = [_single_behavior(factory, first, launch, seed, options)]
    pool = LocalPool(environments, owns=not factory.is_instance)
    pool.teams, pool.can_be_copied = len(teams) or 1, can_be_copied
    pool.found = {"teams": teams, "inner_wrappers": inner_wrappers(first)}
    pool.can_have_workers = can_be_copied and not (is_pettingzoo(first) or normalizers(first))
    if can_be_copied and not is_pettingzoo(first) and hasattr(first.unwrapped, "ale"):
        screen = first.unwrapped.observation_space
        pool.is_atari = first.observation_space == screen and len(screen.shape) > 1
    return pool


def open_isolated(
    factory: EnvironmentFactory, launch: LaunchOptions, seed: int, options: SpaceOptions
) -> IsolatedPool:
    """One copy, in a process of its own."""
    alone = replace(factory, options=replace(factory.options, workers=Workers.NONE)).portable()
    return IsolatedPool(partial(open_python_game, alone, launch, seed, options), launch)


def name_of(factory: EnvironmentFactory, game: Any) -> str:
    """The id that it was asked for or made by, or else its class's name."""
    inner = next(iter(sub_environments(game)), innermost(game))
    inner = inner.game if isinstance(inner, Simulator) else inner
    asked, spec = (
        behavior_name(factory.path),
        getattr(getattr(inner, "unwrapped", inner), "spec", None),
    )
    if isinstance(getattr(spec, "id", None), str) and spec:
        return asked if asked == getattr(spec, "name", None) else behavior_name(spec.id)
    return type(getattr(inner, "unwrapped", inner)).__name__


def _with_copies(factory: EnvironmentFactory, first: Any, count: int) -> list[Any]:
    games = [first, *(factory.make() for _ in range(1, count))]
    if len({id(getattr(game, "unwrapped", game)) for game in games}) < count:
        raise TiltyardError(
            f"{factory.path} gives the same object every time, so it cannot be copied. Name a "
            "class or a function that makes a new one, or set --num-envs 1."
        )
    return games


def _single_behavior(
    factory: EnvironmentFactory, first: Any, launch: LaunchOptions, seed: int, options: SpaceOptions
) -> Environment:
    name = name_of(factory, first)
    if type(first) is SyncVectorEnv and changing_layers(first.envs[0]):
        # Stepped one by one, so that all that their wrappers hide can be seen.
        return GymnasiumEnvironment(name, InProcess(first.envs), seed, options)
    if isinstance(first, VectorEnv):
        return VectorEnvironment(name, first, seed, options)
    copies = _copies(factory, first, launch, options)
    try:
        return GymnasiumEnvironment(name, copies, seed, options)
    except BaseException:
        if isinstance(copies, InWorkers):  # or Python would wait for them as it exits
            copies.close()
        raise


def _copies(
    factory: EnvironmentFactory, first: Any, launch: LaunchOptions, options: SpaceOptions
) -> Copies:
    """In worker processes if a step is slow enough to repay them. The episodes are the same."""
    workers = factory.options.workers
    if normalizers(first):
        if workers is Workers.EACH:
            raise TiltyardError(f"`workers` is each, but {UNSHARED_STATISTICS}")
        workers = Workers.NONE
    if workers is Workers.NONE or (workers is Workers.AUTO and launch.count == 1):
        return InProcess(_with_copies(factory, first, launch.count))
    with closing(first):
        if workers is Workers.AUTO:
            if (seconds := _step_seconds(first, options)) <= _SLOW_STEP_SECONDS:
                unhurried = replace(factory, options=replace(factory.options, workers=Workers.NONE))
                return _copies(unhurried, factory.make(), launch, options)
            log.info(
                "A step takes %.1f ms, so each copy gets a process; --workers overrides.",
                1000 * seconds,
            )
    return InWorkers(factory.portable(), first, launch)


def _step_seconds(game: Any, options: SpaceOptions) -> float:
    with quietly():
        probe = GymnasiumEnvironment("", InProcess([game]), 0, options)
        report, times, random = probe.reset(), [], np.random.default_rng(0)
        for _ in range(_TIMED_STEPS):
            actions = {
                name: Actions.random(steps.deciding, random) for name, steps in report.items()
            }
            start, report = time.perf_counter(), probe.step(actions)
            times.append(time.perf_counter() - start)
    return median(times)


def _plain_teams(game: Any, options: SpaceOptions) -> Teams:
    """Two agents, or two behaviors, are teams if in random play each wins what the other loses."""
    agents = [str(agent) for agent in getattr(game, "possible_agents", ())]
    sides = agents if len(agents) == 2 else list(dict.fromkeys(map(behavior_of, agents)))
    if len(sides) != 2:
        return ()
    teams, random = [[side] for side in sides], np.random.default_rng(0)
    sizes = [sum(side in (agent, behavior_of(agent)) for agent in agents) for side in sides]
    earned, outcomes = np.zeros(2), list[Any]()
    with quietly():
        report = (probe := PettingZooEnvironment(game, 0, options, teams)).reset()
        deadline = time.monotonic() + _WATCHED_SECONDS
        for _ in range(_WATCHED_STEPS):
            report = probe.step({n: Actions.random(s.deciding, random) for n, s in report.items()})
            for name, steps in report.items():
                earned[split_name(name)[1]] += steps.reward.sum()
            if probe.games_played > len(outcomes):
                outcomes.append(earned / sizes)
                earned = np.zeros(2)
            if np.count_nonzero(outcomes) >= _WATCHED_OUTCOMES or time.monotonic() > deadline:
                break
    if not np.any(outcomes) and len(agents) == 2 and hasattr(game, "agent_iter"):
        log.info("%s and %s take turns, so they are teams 0 and 1; --teams overrides.", *sides)
        return teams  # as in chess, where random play seldom has a winner
    if not np.any(outcomes):
        log.warning(
            "Random play did not show whether %s and %s compete. If so, state --teams.", *sides
        )
    if not np.any(outcomes) or not all(np.isclose(ours, -theirs) for ours, theirs in outcomes):
        return ()
    log.info("%s wins what %s loses, so they are teams 0 and 1; --teams overrides.", *sides)
    return teams
