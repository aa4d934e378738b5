"""A game that is open for policies to be measured in."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from envs_api.environment import derived_seed
from envs_api.opening import is_python, is_unity
from envs_api.parameters import Distribution, Sampler
from envs_api.pool import LocalPool, Pool
from envs_api.specs import BehaviorSpec, split_name
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions
from trainers.experiments.evaluation import Episode, EpisodeLog
from trainers.experiments.stored_games import open_as_recorded, parameters_of
from trainers.rollout.playing import play
from trainers.rollout.policies import policy_maker
from trainers.rollout.policy import Policy, PolicyMaker, RandomPolicy
from trainers.rollout.recorded_game import named_modules, recorded_settings
from trainers.rollout.saved_actors import find_run, game_records, run_around

_RENDER_MODES = "rgb_array", "ansi"
_TRIAL_EPISODES, _TRIAL_STEPS = 4, 200


@dataclass(frozen=True)
class Venue:
    """What the user has said of the game, and of where runs are."""

    launch: LaunchOptions
    game: GameOptions
    results: Path
    imports: Collection[str] = ()
    env_object: Any = None

    def policy(self, source: str, *, deterministic: bool = False) -> PolicyMaker:
        named, seed = named_modules(self.launch.path, self.imports), self.game.seed
        return policy_maker(
            source, self.results, deterministic=deterministic, seed=seed, imports=named
        )

    @contextmanager
    def open(self, source: str | Path | None, *, rendering: bool = False) -> Iterator["Playtester"]:
        """The game that `source` was trained on, under its parameters, but for what is stated."""
        found, arguments = find_run(source, self.results) if source else None, self.launch.arguments
        is_drawn = rendering and is_python(self._path_of(source))
        drawing = (self._open_in_mode(found, mode) for mode in _RENDER_MODES if is_drawn)
        pool = next(filter(None, drawing), None)
        with pool or self._open(found, arguments) as opened:
            opened.set_parameters(parameters_of(found) if found else {})
            yield Playtester(opened)

    def _open_in_mode(self, source: Path | None, mode: str) -> Pool | None:
        with suppress(Exception):  # a fault that is not the mode's shows without one
            pool = self._open(source, [f"render_mode={mode}", *self.launch.arguments])
            declared = pool.environments[0].render_modes if isinstance(pool, LocalPool) else ()
            if mode in declared or not declared:
                return pool
            pool.close()
        return None

    def _open(self, source: Path | None, arguments: Sequence[str]) -> Pool:
        launch = replace(self.launch, arguments=arguments)
        return open_as_recorded(source, launch, self.game, self.imports, self.env_object)

    def can_reopen(self, source: str | Path | None) -> bool:
        """Not the Editor, nor an environment that the caller made and still holds."""
        return bool(self._path_of(source)) and (not self.env_object or callable(self.env_object))

    def _path_of(self, source: str | Path | None) -> str | None:
        """None for the Editor."""
        if self.launch.path or not source or not (found := find_run(source, self.results)):
            return self.launch.path
        path = recorded_settings(game_records(found), run_around(found)).env_path
        return None if is_unity(path) else path


class Playtester:
    def __init__(self, pool: Pool) -> None:
        self.pool, self._is_new = pool, True

    def fix(self, parameters: Mapping[str, float]) -> None:
        fixed = {n: Sampler(Distribution.CONSTANT, (float(v),)) for n, v in parameters.items()}
        self.pool.set_parameters(fixed)

    def play(
        self, make_policy: PolicyMaker, log: EpisodeLog, seed: int, behavior: str | None = None
    ) -> dict[str, list[Episode]]:
        self.pool.begin_playtest(seed)
        while True:
            if not self._is_new:
                self.pool.reset()
            self._is_new = False
            if log.follow(play(self.pool, make_policy, behavior, seed=seed)):
                return dict(log.episodes)

    @cached_property
    def players(self) -> list[tuple[str, int]]:
        """The behavior and team of all who appear in a little random play."""
        log = EpisodeLog(_TRIAL_EPISODES, str, _TRIAL_STEPS)
        return sorted(map(split_name, self.play(lambda *_: RandomPolicy(0), log, 0)))

    def from_seats(
        self,
        seats: Iterable[int],
        home: PolicyMaker,
        away: PolicyMaker,
        new_log: Callable[[], EpisodeLog],
        seed: int,
    ) -> list[Episode]:
        """The episodes of `home`, as each of these teams. Logs must go by full behavior names."""
        own: list[Episode] = []
        for seat in sorted(set(seats)):

            def make(name: str, spec: BehaviorSpec, seat: int = seat) -> Policy:
                return (home if split_name(name)[1] == seat else away)(name, spec)

            played = self.play(make, new_log(), derived_seed(seed, seat))
            own += (e for name in played if split_name(name)[1] == seat for e in played[name])
        return own
