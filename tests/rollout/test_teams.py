import pytest
import torch

from tests.helpers import (
    Noise,
    only_learner,
    small,
    spec_of,
    train,
)
from tests.runs import RUN, same

pytestmark = pytest.mark.usefixtures("show_progress")


def test_teams_share_a_learner_and_a_finished_behavior_keeps_playing(caplog):
    game = Noise(spec_of(), names=("A?team=0", "A?team=1", "B?team=0"))
    run = train(
        {"behaviors": {"A": small(max_steps=200), "B": small("sac"), "Absent": small()}}, game=game
    )
    assert run.behaviors["A"].learner.step == 2 * run.behaviors["B"].learner.step >= 800
    assert run.behaviors["A"].learner.policy_version == 1 and "Not Training" in caplog.text
    assert sorted(path.name for path in RUN.glob("?.onnx")) == ["A.onnx", "B.onnx"]


@pytest.mark.parametrize(
    ("game", "copies"), [("scene:hallway", 1), ("scene:duel", 3), ("gym:CartPole-v1", 4)]
)
def test_the_same_seed_gives_identical_weights(game, copies):
    def weights(seed):
        sections = {"env_settings": {"num_envs": copies}, "checkpoint_settings": {"force": True}}
        run = train({"default_settings": small(max_steps=1500)}, game=game, seed=seed, **sections)
        return only_learner(run).algorithm.state_dict()

    first = weights(3)
    same(weights(3), first)
    assert not torch.equal(weights(4)["actor.logits.weight"], first["actor.logits.weight"])
