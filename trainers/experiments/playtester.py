"""A game that is open for policies to be measured in."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envs_api.environment import derived_seed
from envs_api.opening import is_python, is_unity
from envs_api.parameters import Distribution, Sampler
from envs_api.pool import Pool
from envs_api.specs import BehaviorSpec, split_name
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions
from trainers.experiments.evaluation import Episode, EpisodeLog
from trainers.experiments.stored_games import open_as_recorded, parameters_of
from trainers.rollout.playing import play
from trainers.rollout.policies import policy_maker
from trainers.rollout.policy import Policy, PolicyMaker
from trainers.rollout.recorded_game import named_modules, recorded_settings
from trainers.rollout.saved_actors import find_run, game_records, run_around

_RENDER_MODES = "rgb_array", "ansi"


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
        pool, is_python_game = None, is_python(self.path_of(source))
        for mode in _RENDER_MODES if rendering and is_python_game else ():
            with suppress(Exception):  # a fault that is not the mode's shows below
                pool = pool or self._open(found, [f"render_mode={mode}", *arguments])
        with pool or self._open(found, arguments) as opened:
            opened.set_parameters(parameters_of(found) if found else {})
            yield Playtester(opened)

    def _open(self, source: Path | None, arguments: Sequence[str]) -> Pool:
        launch = replace(self.launch, arguments=arguments)
        return open_as_recorded(source, launch, self.game, self.imports, self.env_object)

    def path_of(self, source: str | Path | None) -> str | None:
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

    def from_every_seat(
        self, home: PolicyMaker, away: PolicyMaker, new_log: Callable[[], EpisodeLog], seed: int
    ) -> list[Episode]:
        """The episodes of `home`, as each team in turn. Logs must go by full behavior names."""
        own: list[Episode] = []
        seats, teams = list[int](), list[int]()

        def make(name: str, spec: BehaviorSpec) -> Policy:
            teams.extend({split_name(name)[1]}.difference(teams))
            return (home if split_name(name)[1] == teams[len(seats)] else away)(name, spec)

        while not seats or len(seats) < len(teams):
            played = self.play(make, new_log(), derived_seed(seed, len(seats)))
            seats.append(teams[len(seats)])
            own += (e for name in played if split_name(name)[1] == seats[-1] for e in played[name])
        return own
