"""Finding a weaker version of a run's policy, by playing.

Skill is 0 for random play and 1 for the run's shipped policy, and linear in the mean return between
them. The weakest earlier checkpoint that is good enough is the start, since it errs as a learner
does. A higher temperature takes off the rest: it makes near misses likelier than blunders.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from envs_api.environment import derived_seed
from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec
from trainers.experience.scores import SIGNIFICANT, Score
from trainers.experiments.evaluation import EpisodeLog, behavior_of
from trainers.experiments.playtester import Playtester, Venue
from trainers.experiments.summaries import by_game
from trainers.export.policy import export_policy
from trainers.networks.actor import Actor
from trainers.rollout.policies import OnnxPolicy
from trainers.rollout.policy import Policy, PolicyMaker
from trainers.rollout.recorded_game import named_modules
from trainers.rollout.saved_actors import behavior_in, run_around, stored_actor
from trainers.settings.behavior import LONGEST_EPISODE
from trainers.storage.starting import load_checkpoint, stored_earlier

log = logging.getLogger(__name__)

MOST_EPISODES = 2000
_FIRST_EPISODES = 16
_ERROR, _TOLERANCE, _MOST_MISS = 0.02, 0.02, 0.1  # in skill: the standard error sought, and misses
_LOG_TEMPERATURES = -7.0, 9.0
_PROBES = 14


@dataclass(frozen=True)
class Difficulty:
    """The flags of `tiltyard export --skill`."""

    skill: float
    against: str = "random"
    episodes: int = MOST_EPISODES
    longest: int = LONGEST_EPISODE

    def __post_init__(self) -> None:
        if min(self.episodes, self.longest) < 1:
            raise TiltyardError("episodes and max_episode_steps must be at least 1.")
        if not 0 < self.skill <= 1:
            raise TiltyardError(
                f"The skill is {self.skill:g}. Give one above 0, which is random play, and up to "
                "1, which is the run's best."
            )


class Setting(NamedTuple):
    checkpoint: Path
    temperature: float
    origin: dict[str, Any]  # what was measured, for the model's metadata


class _Trial:
    """One player's returns so far, a mean for each game."""

    def __init__(self, play: Callable[[int], list[float]], most: int) -> None:
        self._play, self._most = play, most
        self._asked = min(_FIRST_EPISODES, most)
        self._returns = play(self._asked)

    def until(self, is_enough: Callable[[Score], bool]) -> Score:
        """Plays as many episodes again, for as long as it takes."""
        while True:
            score = Score.of(self._returns, 0)
            if self._asked >= self._most or (
                score.episodes >= _FIRST_EPISODES and is_enough(score)
            ):
                return score
            more = min(self._asked, self._most - self._asked)
            self._returns += self._play(more)
            self._asked += more


class _Search:
    def __init__(self, source: Path, asked: Difficulty, venue: Venue, tester: Playtester) -> None:
        self._source, self._asked, self._venue, self._tester = source, asked, venue, tester
        self._behavior, run = behavior_in(source), run_around(source)
        self._seats = [team for name, team in tester.players if name == self._behavior]
        if not self._seats:
            raise TiltyardError(f"No '{self._behavior}' plays in this game. Check --env.")
        if asked.against != "random" and len({team for _, team in tester.players}) < 2:
            raise TiltyardError("--against needs an opposing team, and this game has one team.")
        self._rival, self._mates = venue.policy(asked.against), venue.policy(str(run or source))
        self._seeds = (derived_seed(venue.game.seed, number, 1) for number in count())
        self._spec: BehaviorSpec | None = None
        self._earlier = stored_earlier(run / self._behavior if run else source)
        self._step = load_checkpoint(source).state.get("step", 0)

    def run(self) -> Setting:
        log.info("Measuring random play and the run's best.")
        self._measure_ends()
        start = self._weakest_that_suffices()
        actor = self._actor(start)
        temperature = self._temperature(actor)
        score = self._trial(self._model(actor, temperature)).until(self._is_precise)
        skill, margin = self._skill(score), 2 * score.error / self._span
        measured = (
            f"a skill of {skill:.2f} ± {margin:.2f}: it earns {score} in {score.episodes} fresh "
            f"games, random play {self._random}, and the run's best {self._best}"
        )
        if abs(skill - self._asked.skill) > _MOST_MISS:
            raise TiltyardError(
                f"No temperature gives a skill of {self._asked.skill:g}. The nearest has "
                f"{measured}. Ask for another, or raise --episodes."
            )
        step = load_checkpoint(start).state.get("step")
        log.info(
            "The policy of step %s, at a temperature of %.3g, has %s.", step, temperature, measured
        )
        facts = {"asked": self._asked.skill, "measured": skill, "temperature": temperature}
        facts |= {"random_play": self._random.mean, "best": self._best.mean}
        earned = {"mean": score.mean, "standard_error": score.error, "episodes": score.episodes}
        return Setting(start, temperature, {"score": earned, "skill": facts})

    def _measure_ends(self) -> None:
        random = self._trial(self._venue.policy("random"))
        best = self._trial(self._model(self._actor(self._source), None))
        self._random, self._best = random.until(bool), best.until(bool)
        for _ in range(2):  # since the span that they are judged by moves too
            self._random = random.until(self._is_precise)
            self._best = best.until(self._is_precise)
        if not self._best.is_above(self._random, SIGNIFICANT):
            raise TiltyardError(
                f"The run earns {self._best} and random play {self._random}, so there is no skill "
                "to lower. Train it for longer, or raise --episodes."
            )

    def _weakest_that_suffices(self) -> Path:
        for checkpoint in self._earlier:
            assert checkpoint.path
            if checkpoint.state["step"] < self._step:
                policy = self._model(self._actor(checkpoint.path), None)
                if self._miss(policy) >= 0:
                    return checkpoint.path
        return self._source

    def _temperature(self, actor: Actor) -> float:
        """By bisection of its logarithm."""
        (low, high), misses = _LOG_TEMPERATURES, dict[float, float]()
        for _ in range(_PROBES):
            middle = (low + high) / 2 if misses else 0.0
            misses[middle] = miss = self._miss(self._model(actor, math.exp(middle)))
            log.info(
                "A temperature of %.3g gives about %.2f.",
                math.exp(middle),
                self._asked.skill + miss,
            )
            if abs(miss) <= _TOLERANCE:
                break
            low, high = (middle, high) if miss > 0 else (low, middle)
        return math.exp(min(misses, key=lambda each: abs(misses[each])))

    def _miss(self, policy: PolicyMaker) -> float:
        """Its skill less the one asked for, measured until its sign is clear."""

        def miss(score: Score) -> float:
            return self._skill(score) - self._asked.skill

        def is_clear(score: Score) -> bool:
            margin = max(
                SIGNIFICANT * score.error / self._span, _FIRST_EPISODES**0.5 / score.episodes
            )
            return abs(miss(score)) > margin or self._is_precise(score)

        return miss(self._trial(policy).until(is_clear))

    @property
    def _span(self) -> float:
        return self._best.mean - self._random.mean

    def _skill(self, score: Score) -> float:
        return (score.mean - self._random.mean) / self._span

    def _is_precise(self, score: Score) -> bool:
        """A few equal returns may hide a rare failure, which could cost the whole span."""
        return score.error <= _ERROR * self._span and score.episodes >= 1 / _ERROR

    def _actor(self, path: Path) -> Actor:
        named = named_modules(self._venue.launch.path, self._venue.imports)
        return stored_actor(path, None, self._spec, named)

    def _model(self, actor: Actor, temperature: float | None) -> PolicyMaker:
        actor.temperature = temperature
        return OnnxPolicy(self._source, export_policy(actor), deterministic=False).fitted_to

    def _trial(self, policy: PolicyMaker) -> _Trial:
        def home(name: str, spec: BehaviorSpec) -> Policy:
            if behavior_of(name) != self._behavior:
                return self._mates(name, spec)
            self._spec = spec
            return policy(name, spec)

        def play(episodes: int) -> list[float]:
            played = self._tester.from_seats(
                self._seats,
                home,
                self._rival,
                lambda: EpisodeLog(episodes, str, self._asked.longest),
                next(self._seeds),
            )
            own = [e for e in played if behavior_of(e.agent.name) == self._behavior]
            return by_game(own, (episode.total for episode in own))

        return _Trial(play, self._asked.episodes)


def find_setting(source: Path, asked: Difficulty, venue: Venue) -> Setting:
    """`source` is a checkpoint, or a behavior's folder."""
    with venue.open(source) as tester:
        return _Search(source, asked, venue, tester).run()
