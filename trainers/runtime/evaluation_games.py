"""Where a checkpoint plays fresh episodes: in a second copy of the game, or else in training's."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial
from pickle import PicklingError

import torch

from envs_api.adapters.options import Workers
from envs_api.errors import TiltyardError, blame_user_code, quietly
from envs_api.pool import Pool
from envs_api.specs import BehaviorSpec, split_name
from trainers.rollout.games import open_games
from trainers.rollout.playing import PlayInterruptedError, episode_returns, play
from trainers.rollout.policy import ActorPolicy
from trainers.runtime.behavior import Behavior
from trainers.runtime.run import Run
from trainers.storage.checkpoints import Checkpoint
from trainers.storage.layout import make_folder

log = logging.getLogger(__name__)

_OVERTIME, _LEAST_OVERTIME = 0.2, 5.0  # for the last one: a share of `--minutes`, and seconds
_AFTER_A_STOP = 3.0  # seconds, for the last one
_OTHER_SEEDS = 500_009  # far from any that the training games have


class _StoppedError(Exception):
    pass


class _MismatchError(TiltyardError):
    pass


class EvaluationGames:
    """Training waits meanwhile, so a seeded run still repeats. Offline cloning and a cluster
    have no `training` pool.
    """

    def __init__(self, run: Run, training: Pool | None, should_stop: Callable[[], bool]) -> None:
        self._run, self._training, self._should_stop = run, training, should_stop
        self._second: Pool | None = None
        self._pool: Pool | None = None  # that the present evaluation plays
        self.has_failed, self._deadline = False, math.inf
        self._follows_stop = False
        self._live: dict[str, ActorPolicy] = {}
        env = run.settings.env_settings
        self._can_copy = (
            bool(env.env_path) and not env.is_instance and env.workers is not Workers.NONE
        )
        self._can_copy &= not (training and training.describe("").get("statistics"))

    def evaluate(self, behavior: Behavior, agents: int, *, is_last: bool = False) -> bool:
        """Returns whether training's game was played, and so has lost its open episodes."""
        self._pool, self.has_failed = None, False
        stopping = behavior.learner.settings.early_stopping
        minutes = stopping.max_minutes if stopping and is_last else None
        allowed = math.inf if minutes is None else max(_OVERTIME * 60 * minutes, _LEAST_OVERTIME)
        self._follows_stop = is_last and self._should_stop()
        self._deadline = time.monotonic() + (_AFTER_A_STOP if self._follows_stop else allowed)
        try:
            with torch.random.fork_rng(devices=[]):
                behavior.evaluate(partial(self._play, behavior), agents, is_last=is_last)
        except _StoppedError:
            log.info("%s: its evaluation was cut short, and does not count.", behavior.name)
        except _MismatchError:
            raise
        except Exception as error:
            is_trainings = self._pool is not None and self._pool is self._training
            if is_trainings and not (is_last or isinstance(error, PlayInterruptedError)):
                raise  # training could not go on in it either
            problem = blame_user_code(error) or str(error) or repr(error)
            step = behavior.learner.step
            if not self._follows_stop:  # whose signal may have ended the game too
                log.warning("%s was not evaluated at step %d: %s", behavior.name, step, problem)
            self.has_failed = True
            self.close()
        return self._pool is not None and self._pool is self._training

    def close(self) -> None:
        if pool := self._second:
            self._second = None
            pool.close()

    def _is_over(self) -> bool:
        return (self._should_stop() and not self._follows_stop) or time.monotonic() > self._deadline

    def _choose_pool(self, behavior: Behavior) -> Pool:
        run = self._run
        if self._training and not (self._can_copy and behavior.learner.settings.evaluation):
            return self._training
        if self._second:
            return self._second
        assert run.folder
        one = run.settings.with_env(num_envs=1, base_port_was_chosen=False, max_lifetime_restarts=0)
        seed = (run.game_seed + _OTHER_SEEDS + behavior.learner.step) % 2**31
        logs = make_folder(run.folder.logs / "evaluation")
        with quietly():
            try:
                self._second = open_games(one, seed, logs, isolated=self._can_copy)
            except (PicklingError, TypeError):  # it cannot be sent to a process of its own
                self._can_copy = False
                self._second = None if self._training else open_games(one, seed, logs)
        return self._choose_pool(behavior)

    def _play(
        self, behavior: Behavior, checkpoint: Checkpoint, episodes: int, longest: int
    ) -> tuple[list[float], int]:
        """Under self-play, or against fixed opponents, it takes each seat in turn."""
        self._pool = pool = self._choose_pool(behavior)
        if pool is self._second:
            pool.set_parameters(self._run.curriculum.samplers())
        contender = behavior.learner.exported_policy(checkpoint)
        returns: list[float] = []
        steps = 0
        for team in self._run.self_play.teams_of(behavior.learner) or [None] * pool.pairings:

            def is_contender(name: str, team: int | None = team) -> bool:
                return split_name(name)[0] == behavior.name and team in (None, split_name(name)[1])

            def policy(name: str, spec: BehaviorSpec) -> ActorPolicy:
                live = self._live_policy(split_name(name)[0], spec)
                return contender if is_contender(name) else live

            wanted = len(returns) + episodes
            while len(returns) < wanted:  # one that is cut off ends the others too
                pool.reset()
                only = (
                    behavior.name if behavior.evaluator and behavior.evaluator.is_offline else None
                )
                records = partial(play, pool, policy, only, self._is_over, None)
                played, taken = episode_returns(
                    records, is_contender, wanted - len(returns), longest
                )
                if self._is_over():
                    raise _StoppedError
                returns, steps = returns + played, steps + taken
        return returns, steps

    def _live_policy(self, name: str, spec: BehaviorSpec) -> ActorPolicy:
        learner = self._run.behavior(name, spec).learner
        if difference := learner.spec.difference_from(spec):
            raise _MismatchError(
                f"The demonstrations of {name} have {difference} as the agent has. Record them "
                "again with the agent as it is now, or leave out --env."
            )
        if name not in self._live:
            actor, compute = learner.policy.actor, learner.plan.acting
            self._live[name] = ActorPolicy(actor, compute, deterministic=False)
        return self._live[name]
