"""Copies of a Gymnasium environment, in this process or in worker processes."""

import logging
import multiprocessing
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, utils

from envs_api.adapters.options import apply_parameters
from envs_api.adapters.spaces import MASK, Entry
from envs_api.errors import TiltyardError

log = logging.getLogger(__name__)

Env = gymnasium.Env[Any, Any]
#: For each copy that is to reset: its seed, if it needs one, and its parameters' values.
Restarts = Mapping[int, tuple[int | None, dict[str, float]]]

_SLOW_STEP_SECONDS = 5e-4  # several times what it costs to hand a step to a worker
_PROBED_STEPS = 9


class Copies(Protocol):
    first: Env  # one to read the spaces from

    def __len__(self) -> int: ...
    def step(self, actions: Sequence[Any]) -> list[Entry]: ...
    def reset(self, restarts: Restarts) -> list[Entry]: ...
    def close(self) -> None: ...


class InProcess:
    def __init__(self, copies: Sequence[Env]) -> None:
        self.first, self._copies = copies[0], copies

    def __len__(self) -> int:
        return len(self._copies)

    def step(self, actions: Sequence[Any]) -> list[Entry]:
        entries = []
        for agent, (copy, action) in enumerate(zip(self._copies, actions, strict=True)):
            observation, reward, terminated, truncated, info = copy.step(action)
            reward = reward.item() if isinstance(reward, np.ndarray) else float(reward)
            entries.append(Entry(agent, observation, info, reward, terminated, truncated))
        return entries

    def reset(self, restarts: Restarts) -> list[Entry]:
        return [
            Entry(
                agent,
                *self._copies[agent].reset(
                    seed=seed, options=apply_parameters(self._copies[agent], values)
                ),
            )
            for agent, (seed, values) in restarts.items()
        ]

    def close(self) -> None:
        for copy in self._copies:
            copy.close()


class _InWorker(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A vector environment sends every copy the same options, so each picks out its own."""

    def __init__(self, spec: Any, agent: int) -> None:
        if multiprocessing.parent_process():  # Ctrl+C is for the trainer, which then closes us
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        super().__init__(gymnasium.make(spec))
        self._agent = agent

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        seed, values = options["restarts"][self._agent]
        return self.env.reset(seed=seed, options=apply_parameters(self.env, values))


class InWorkers:
    """A process for each copy. Observations come back through shared memory."""

    def __init__(self, first: Env, count: int) -> None:
        self.first = first
        makers = [partial(_InWorker, first.spec, agent) for agent in range(count)]
        self._vector = AsyncVectorEnv(
            makers, context="spawn", autoreset_mode=AutoresetMode.DISABLED
        )

    def __len__(self) -> int:
        return self._vector.num_envs

    def step(self, actions: Sequence[Any]) -> list[Entry]:
        space = self._vector.single_action_space
        empty: Any = utils.create_empty_array(space, len(self))
        batch = utils.concatenate(space, actions, empty)
        observations, rewards, terminated, truncated, infos = self._vector.step(batch)
        outcomes = zip(
            rewards.ravel().tolist(), terminated.tolist(), truncated.tolist(), strict=True
        )
        return [
            Entry(*e[:3], *outcome)
            for e, outcome in zip(self._entries(observations, infos), outcomes, strict=True)
        ]

    def reset(self, restarts: Restarts) -> list[Entry]:
        chosen = np.isin(np.arange(len(self)), list(restarts))
        entries = self._entries(
            *self._vector.reset(options={"reset_mask": chosen, "restarts": restarts})
        )
        return [entries[agent] for agent in restarts]

    def close(self) -> None:
        self._vector.close(terminate=True)
        self.first.close()

    def _entries(self, observations: Any, infos: dict[str, Any]) -> list[Entry]:
        masked = infos.get(f"_{MASK}", [False] * len(self))
        each = utils.iterate(self._vector.observation_space, observations)
        return [
            Entry(a, seen, {MASK: infos[MASK][a]} if masked[a] else {})
            for a, seen in enumerate(each)
        ]


def make_copies(
    env_id: str, keywords: Mapping[str, Any], count: int, *, in_process: bool = False
) -> Copies:
    """In worker processes if a step is slow enough to repay them. The episodes are the same."""

    def make() -> Env:
        try:
            return gymnasium.make(env_id, **{"disable_env_checker": True, **keywords})
        except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
            raise TiltyardError(f"Gymnasium could not make '{env_id}': {error}") from error

    if count > 1 and not in_process:
        with closing(make()) as probe:
            seconds = _step_seconds(probe)
        if seconds > _SLOW_STEP_SECONDS:
            log.info(
                "A step of %s takes %.1f ms, so each copy gets a process.", env_id, 1000 * seconds
            )
            return InWorkers(make(), count)
    return InProcess([make() for _ in range(count)])


def _step_seconds(probe: Env) -> float:
    times, over = [], True
    for _ in range(_PROBED_STEPS):
        if over:
            observation, info = probe.reset(seed=0)
        mask = (observation if isinstance(observation, dict) and MASK in observation else info).get(
            MASK
        )
        discrete = mask is not None and isinstance(probe.action_space, gymnasium.spaces.Discrete)
        action = probe.action_space.sample(np.asarray(mask, np.int8) if discrete else None)
        start = time.perf_counter()
        observation, _, terminated, truncated, info = probe.step(action)
        times.append(time.perf_counter() - start)
        over = terminated or truncated
    return float(np.median(times))
