"""A run from its settings to its saved models."""

import gc
import logging
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import torch
from attrs import evolve

from envs_api.errors import TiltyardError
from envs_api.opening import is_unity
from envs_api.pool import Pool
from trainers.monitoring.display import ProgressDisplay
from trainers.rollout.games import open_games
from trainers.rollout.source import LocalRollouts, RolloutSource
from trainers.runtime import hardware
from trainers.runtime.evaluation_games import EvaluationGames
from trainers.runtime.loop import Loop
from trainers.runtime.memory_check import explaining_exhaustion
from trainers.runtime.run import Caller, Run
from trainers.runtime.stopping import StopRequest
from trainers.settings.advice import run_without_effect
from trainers.settings.hyperparameters import BCHyperparameters
from trainers.settings.run import RunSettings
from trainers.storage.folder import RunFolder

log = logging.getLogger(__name__)


def run_session(
    settings: RunSettings, pool: Pool | None = None, caller: Caller | None = None
) -> Run:
    """Train, or just play, in `pool` or else in the game that the settings name.

    However the run ends, whatever was learned is saved and the games are closed.
    """
    with ExitStack() as stack:
        stack.enter_context(explaining_exhaustion())
        stop = stack.enter_context(StopRequest())
        # Acting is too small to share, and idle threads would spin on the cores that games need.
        stack.enter_context(hardware.using_threads(1))
        settings = _with_precision(settings)
        if settings.torch_settings.reduced_precision and torch.cuda.is_available():
            stack.enter_context(hardware.using_tf32())
        start = settings.checkpoint_settings
        folder = None if start.inference else RunFolder(start)
        if folder:
            folder.claim()
            stack.callback(folder.release)
        warnings = *run_without_effect(settings), hardware.device_warning(settings.torch_settings)
        for text in filter(None, warnings):
            log.warning("%s", text)
        run = Run(settings, folder, caller)
        stack.push(lambda failure, *_: run.close(failed=failure is not None))
        display = ProgressDisplay()
        in_unity = not pool and is_unity(run.settings.env_settings.env_path)
        loop, completed = Loop(run, stop, display, in_unity=in_unity), False
        stack.callback(gc.unfreeze)
        try:
            with suppress(KeyboardInterrupt), display:
                needs_game = _train_offline(run, loop, pool, stop)
                completed = not (needs_game or stop.requested)
                if needs_game and not stop.requested:
                    games, local = _open_rollouts(run, loop, pool, stack, stop)
                    evaluation = EvaluationGames(run, local, lambda: stop.requested)
                    loop.play(games, stack.enter_context(closing(evaluation)))
                    loop.evaluate_finally(evaluation)
                    completed = not stop.requested
        finally:
            stop.shield_from_now_on()
            run.interrupted = not completed
            try:
                loop.finish(abandon=not completed)
            finally:
                run.conclude()
        if run.behaviors:
            run.sum_up()
    return run


def _with_precision(settings: RunSettings) -> RunSettings:
    """It is stored with the run, so that a resumed one goes on as it began."""
    stated = settings.torch_settings
    if stated.reduced_precision is None and any(b.auto for b in settings.every_behavior()):
        return evolve(settings, torch_settings=evolve(stated, reduced_precision=True))
    return settings


def _open_rollouts(
    run: Run, loop: Loop, pool: Pool | None, stack: ExitStack, stop: StopRequest
) -> tuple[RolloutSource, Pool | None]:
    """With their pool, unless they are on a cluster."""
    chooser, on_cluster = run.chooser, run.settings.env_settings.cluster and not pool
    logs = (
        run.folder.logs if run.folder else Path(stack.enter_context(tempfile.TemporaryDirectory()))
    )
    has_self_play = any(behavior.self_play for behavior in run.settings.every_behavior())
    if has_self_play and run.settings.env_settings.against:
        raise TiltyardError(
            "--against and self_play both choose the opponents. Remove self_play, as with "
            "--set behaviors.NAME.self_play=null."
        )
    if not pool:
        run.settings = chooser.game(run.settings)
    if on_cluster:
        from trainers.runtime.cluster.rollouts import ray_rollouts  # Ray is an extra

        if chooser.needs_survey:
            with open_games(run.settings.with_env(num_envs=1), run.game_seed, logs) as one_copy:
                chooser.survey(one_copy, lambda: stop.requested)
        games = stack.enter_context(ray_rollouts(run, loop.team))
        run.describe = games.describe
        return games, None
    pool = stack.enter_context(pool or open_games(run.settings, run.game_seed, logs))
    run.describe = pool.describe
    if pool.teams == 1 and has_self_play:
        raise TiltyardError(
            "self_play needs an opponent, and this game has one team. Remove it, or for PettingZoo "
            "state env_settings.teams, such as [[player_0], [player_1]]."
        )
    if chooser.needs_survey:
        pool.set_parameters(run.curriculum.samplers())
        chooser.survey(pool, lambda: stop.requested)
    return LocalRollouts(pool, loop.team, run.stopwatch), pool


def _train_offline(run: Run, loop: Loop, pool: Pool | None, stop: StopRequest) -> bool:
    """Check the demonstrations, and clone offline. Returns whether a game is needed as well."""
    if not run.folder:
        return True
    settings = run.settings
    run.demonstrations.check_paths(settings)
    offline = {name: b for name, b in settings.behaviors.items() if b.trainer_type == "bc"}
    default = settings.default_settings
    if not settings.behaviors and default and default.trainer_type == "bc":
        assert default.behavioral_cloning
        offline[run.demonstrations.describe(default.behavioral_cloning)[0]] = default
    needs_game = not offline or len(offline) < len(settings.behaviors)
    has_game = bool(pool or settings.env_settings.env_path)
    for name, behavior in offline.items():
        assert behavior.behavioral_cloning
        _, spec = run.demonstrations.describe(behavior.behavioral_cloning)
        cloned = run.behavior(name, spec)
        tuning = cloned.learner.settings.hyperparameters
        assert isinstance(tuning, BCHyperparameters)
        if has_game and tuning.audition_episodes and cloned.is_training:
            if not pool:  # so that a mistake in --env shows at once
                open_games(settings.with_env(num_envs=1), run.game_seed, None).close()
            with closing(EvaluationGames(run, pool, lambda: stop.requested)) as evaluation:
                loop.train_offline(cloned, evaluation)
            continue
        if has_game and not (needs_game or tuning.audition_episodes):
            log.warning(
                "Offline cloning does not use --env without audition_episodes, which --auto sets. "
                "Add --inference to watch the result play."
            )
        loop.train_offline(cloned, None)
    return needs_game
