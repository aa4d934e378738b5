"""A game with one agent as a Gymnasium environment."""

from os import PathLike
from typing import Any, Unpack

import gymnasium

from envs_api.errors import TiltyardError
from envs_api.steps import Steps
from envs_api.wrappers import spaces
from envs_api.wrappers.game import Game, Options
from envs_api.wrappers.lockstep import Lockstep


class UnityEnv(gymnasium.Env[Any, Any]):
    """`path` is a player, or None for the Editor. Options to `reset` are environment parameters."""

    def __init__(self, path: str | PathLike[str] | None = None, **options: Unpack[Options]) -> None:
        self._game = Game(path, options)
        self._team = team = Lockstep(self._game)
        if team.size != 1:
            self.close()
            raise TiltyardError(
                f"The game has {team.size} agents, and UnityEnv takes one. Use UnityVectorEnv."
            )
        self.observation_space = spaces.observation_space(team.spec)
        self.action_space = spaces.action_space(team.spec.actions)
        self._next_start: Steps | None = None  # the game starts the next episode by itself

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        steps, self._next_start = self._next_start, None
        if steps is None or seed is not None or options or self._game.has_pending_messages:
            steps = self._team.reset(seed, options)
        return spaces.observation(steps.observations, 0), spaces.info(steps, 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        steps, endings = self._team.step(action, wait=False)
        self._next_start, steps = (steps, endings[0]) if endings else (None, steps)
        assert steps
        outcome = float(steps.reward[0]), bool(steps.terminated[0]), bool(steps.truncated[0])
        return spaces.observation(steps.observations, 0), *outcome, spaces.info(steps, 0)

    def close(self) -> None:
        self._game.close()
