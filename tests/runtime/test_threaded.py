import threading

import pytest
import torch

from tests.helpers import (
    Match,
    Noise,
    curve,
    eventually,
    only_behavior,
    small,
    spec_of,
    train,
)
from tiltyard import TiltyardError
from trainers.algorithms.ppo import PPO
from trainers.storage.checkpoints import list_checkpoints, read_checkpoint


@pytest.mark.parametrize("trainer", ["ppo", "sac", "xqc", "poca"])
def test_learning_beside_the_game_with_checkpoints_on_the_way(trainer, tmp_path):
    behavior = small(
        trainer,
        threaded=True,
        max_steps=8000,
        checkpoint_interval=2000,
        network_settings={"normalize": True},
    )
    trained = only_behavior(train({"default_settings": behavior}, game=Match()))
    learner = trained.learner
    assert trained.reporter.recent_reward > 0.8 and learner.policy.actor is not learner.actor
    torch.testing.assert_close(learner.policy.actor.state_dict(), learner.actor.state_dict())
    saved = [read_checkpoint(path) for _, path in list_checkpoints(tmp_path / "results/ppo/Match")]
    assert len(saved) == 4 and max(curve("results/ppo/Match", "Policy/Largest Lag")) <= 3
    assert "learner" not in [thread.name for thread in threading.enumerate()]


def test_the_game_plays_during_an_update_but_only_a_buffer_ahead(monkeypatch):
    game, update, clocks = Noise(spec_of(), length=4), PPO.update, []

    def slow_update(self, step):
        if not clocks:  # the first update lasts until the game can go no further
            assert eventually(lambda: 4 * game.clock > step + 128)
            eventually(lambda: False, patience=0.3)
            clocks.append(4 * game.clock - step)
        yield from update(self, step)

    monkeypatch.setattr(PPO, "update", slow_update)
    train({"default_settings": small(threaded=True, max_steps=1000)}, game=game)
    assert 128 < clocks[0] <= 128 + 32


def test_a_failure_on_the_learning_thread_ends_the_run(monkeypatch):
    def fail(self, step):
        raise TiltyardError("the update failed")

    monkeypatch.setattr(PPO, "update", fail)
    with pytest.raises(TiltyardError, match="the update failed"):
        train({"default_settings": small(threaded=True, max_steps=10**9)}, game=Noise(spec_of()))
