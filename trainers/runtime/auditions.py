"""Choosing a clone's weights by how they play. Their loss is a poor guide to that."""

import logging
import math
from collections.abc import Callable

from envs_api.errors import TiltyardError
from envs_api.pool import Pool
from envs_api.specs import BehaviorSpec
from trainers.algorithms.bc import BC
from trainers.monitoring import statistics
from trainers.networks.actor import Actor
from trainers.rollout.playing import mean_return, play
from trainers.rollout.policy import ActorPolicy
from trainers.runtime.learner import Learner

log = logging.getLogger(__name__)

_AUDITIONS = 8
_PATIENCE = 10  # times the longest demonstrated episode, since some games never end one


class Auditions:
    """The student plays at even intervals, and a tie goes to the later weights."""

    def __init__(self, learner: Learner, pool: Pool, should_stop: Callable[[], bool]) -> None:
        assert isinstance(learner.algorithm, BC)
        self._learner, self._cloning = learner, learner.algorithm
        self._pool, self._should_stop = pool, should_stop
        self._held, self._best = self._due(), -math.inf
        if learner.step:  # what was kept before resuming must be beaten too
            self._best = self._mean_return(self._cloning.actor)
            self._cloning.keeps_lowest_loss = False

    def hold_if_due(self) -> None:
        if (due := self._due()) == self._held:
            return
        self._held, learner = due, self._learner
        earned = self._mean_return(self._cloning.student)
        if self._should_stop():
            return
        learner.period.add(statistics.REWARD, earned)
        if is_best := earned >= self._best:
            self._best = earned
            self._cloning.keep_student()
        verdict = ", the best so far" * is_best
        log.info(
            "%s: the clone of step %d earns %.4g%s.", learner.name, learner.step, earned, verdict
        )

    def _due(self) -> int:
        return _AUDITIONS * self._learner.step // max(self._learner.settings.max_steps, 1)

    def _mean_return(self, actor: Actor) -> float:
        name, policy = (
            self._learner.name,
            ActorPolicy(actor, self._cloning.context.compute, deterministic=True),
        )

        def checked_policy(_: str, spec: BehaviorSpec) -> ActorPolicy:
            if difference := actor.spec.difference_from(spec):
                raise TiltyardError(
                    f"The demonstrations of {name} have {difference} as the agent has. Record them "
                    "again with the agent as it is now, or leave out --env."
                )
            return policy

        lengths = self._cloning.tuning.audition_episodes, _PATIENCE * self._cloning.longest_episode
        earned = mean_return(
            play(self._pool, checked_policy, name, self._should_stop), name, *lengths
        )
        self._pool.reset()
        return earned
