"""Scoring the policy now and then as it trains: deterministically, on a copy of the game."""

import logging
from collections.abc import Callable

import torch

from envs_api.errors import TiltyardError, quietly
from envs_api.pool import Pool
from envs_api.specs import BehaviorSpec, split_name
from trainers.rollout.games import open_games
from trainers.rollout.playing import mean_return, play
from trainers.rollout.policy import ActorPolicy
from trainers.runtime.learner import Learner
from trainers.runtime.run import Run
from trainers.storage.layout import make_folder

log = logging.getLogger(__name__)

_OTHER_SEEDS = 500_009  # far from any that the training games have


class Evaluator:
    """The training games wait meanwhile, so a seeded run still repeats."""

    def __init__(self, run: Run, should_stop: Callable[[], bool]) -> None:
        self._run, self._should_stop = run, should_stop
        self._pool: Pool | None = None
        self._policies: dict[str, ActorPolicy] = {}
        self._last: dict[str, int] = {}
        self._finished: set[str] = set()

    def evaluate_if_due(self) -> bool:
        """Each behavior is also evaluated as it finishes."""
        due = [learner for learner in self._run.learners.values() if self._is_due(learner)]
        for learner in due:
            self._last[learner.name] = learner.step
            try:
                with torch.random.fork_rng(devices=[]):
                    self._evaluate(learner)
            except TiltyardError as error:
                log.warning(
                    "%s was not evaluated at step %d: %s", learner.name, learner.step, error
                )
                self.close()
        return bool(due)

    def close(self) -> None:
        if pool := self._pool:
            self._pool = None
            pool.close()

    def _is_due(self, learner: Learner) -> bool:
        if not (learner.best and (settings := learner.settings.evaluation)):
            return False
        last = self._last.setdefault(learner.name, learner.first_step)
        if learner.is_training:
            return learner.step // settings.interval > last // settings.interval
        is_last = learner.step > last and learner.name not in self._finished
        self._finished.add(learner.name)
        return is_last

    def _evaluate(self, learner: Learner) -> None:
        settings, pool = learner.settings.evaluation, self._pool or self._open()
        assert settings
        pool.set_parameters(self._run.curriculum.samplers())
        lengths = settings.episodes, settings.longest_episode
        earned = mean_return(
            play(pool, self._policy, None, self._should_stop), learner.name, *lengths
        )
        pool.reset()
        if not self._should_stop():
            learner.report_evaluation(earned)

    def _open(self) -> Pool:
        run, env = self._run, self._run.settings.env_settings
        assert run.folder
        beside = run.settings.with_env(num_envs=1, base_port_was_chosen=False)
        seed = (run.game_seed + _OTHER_SEEDS + env.num_envs) % 2**31
        with quietly():
            self._pool = open_games(beside, seed, make_folder(run.folder.logs / "evaluation"))
        return self._pool

    def _policy(self, name: str, spec: BehaviorSpec) -> ActorPolicy:
        if (behavior := split_name(name)[0]) not in self._policies:
            learner = self._run.learner(behavior, spec)
            actor, compute = learner.policy.actor, learner.plan.acting
            self._policies[behavior] = ActorPolicy(actor, compute, deterministic=True)
        return self._policies[behavior]
