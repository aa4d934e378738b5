from pathlib import Path

import numpy as np
import onnx
import pytest

import tiltyard as api
from tests.helpers import HYBRID, Match, small, train
from tests.shipping.games import HANDS, JUMP, WALKOVER
from tiltyard import TiltyardError
from trainers.cli.main import tiltyard
from trainers.experience.scores import Score
from trainers.export.contract import contract_problems, implied_spec
from trainers.export.policy import export_policy
from trainers.rollout.policies import OnnxPolicy
from trainers.rollout.saved_actors import stored_actor
from trainers.runtime.earlier_policies import EarlierPolicies
from trainers.storage.checkpoints import Checkpoint
from trainers.storage.starting import stored_earlier

CUES = "gym:tests.shipping.games:Cues"


def train_cues(trainer, discrete, steps=3000, **more):
    settings = {"default_settings": small(trainer, max_steps=steps)}
    return api.train(
        settings, env=CUES, env_args={"discrete": discrete}, num_envs=8, seed=1, **more
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trainer", "discrete", "skill"),
    [("ppo", False, 0.25), ("xqc", False, 0.75), ("dqn", True, 0.5)],
)
def test_a_weaker_model_earns_its_share_even_under_deterministic_inference(
    trainer, discrete, skill
):
    train_cues(trainer, discrete)
    info = api.export("ppo", "weak.onnx", CUES, skill=skill)
    best = api.evaluate("ppo", CUES, episodes=100)["Cues"]["mean"]
    assert best > 4 and info["skill"]["measured"] == pytest.approx(skill, abs=0.1)
    for deterministic in (False, True):
        played = api.evaluate("weak.onnx", CUES, episodes=200, seed=7, deterministic=deterministic)
        assert played["Cues"]["mean"] / best == pytest.approx(skill, abs=0.1)
    model = onnx.load("weak.onnx")
    assert contract_problems(model, implied_spec(model), for_unity=True) == []


@pytest.mark.slow
def test_between_teams_it_is_measured_from_both_seats_against_an_opponent():
    rival = "tests.shipping.games:by_seat"
    api.train({"default_settings": small(max_steps=3000)}, env=HANDS, against=rival, seed=1)
    words = ["export", "ppo", "--skill=0.5", "--self-contained", "--against", rival, "--env", HANDS]
    assert tiltyard([*words, "--episodes=256"]) == 0
    rated = api.ladder(["player-skill-0.5.onnx", rival], HANDS, episodes=200)[
        "player-skill-0.5.onnx"
    ]
    assert (rated["wins"] - rated["losses"]) / 400 == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("chained", [False, True])
def test_a_temperature_spans_from_the_likeliest_action_to_any_that_is_allowed(chained):
    behavior = small(max_steps=200, network_settings={"autoregressive": chained})
    train({"default_settings": behavior}, game=(game := Match(HYBRID, agents=2000)))
    actor, steps = stored_actor(Path("results/ppo"), None), game.reset()[Match.name]
    steps.observations[0][:], steps.action_mask[:, 1] = 1, False

    def act(temperature):
        actor.temperature = temperature
        policy = OnnxPolicy(Path(), export_policy(actor), deterministic=True)
        return list(policy(steps, np.zeros((len(steps), 0))).values())

    for cold, likeliest in zip(act(1e-6), act(None), strict=True):
        np.testing.assert_allclose(cold, likeliest, atol=1e-4)
    assert np.bincount(act(5000)[1][:, 0]) / 2000 == pytest.approx([0.5, 0, 0.5], abs=0.04)


@pytest.mark.slow
def test_a_run_that_trained_one_side_is_measured_from_that_side():
    api.train({"behaviors": {"cat": small(max_steps=1500)}}, env=WALKOVER, against="random", seed=1)
    skill = api.export("ppo", "weak.onnx", WALKOVER, skill=0.8, episodes=300)["skill"]
    assert skill["best"] > 0.9 and skill["random_play"] == pytest.approx(-1 / 3, abs=0.15)


def test_a_run_that_is_no_better_than_random_play_has_no_skill_to_lower():
    api.train({"default_settings": small(max_steps=100)}, env=JUMP, seed=1)
    with pytest.raises(TiltyardError, match="no skill to lower"):
        api.export("ppo", "weak.onnx", JUMP, skill=0.5, episodes=64)
    with pytest.raises(TiltyardError, match="above 0"):
        api.export("ppo", "weak.onnx", JUMP, skill=50)
    with pytest.raises(TiltyardError, match="needs an opposing team"):
        api.export("ppo", "weak.onnx", JUMP, skill=0.5, against="ppo")
    assert not Path("weak.onnx").exists()


def test_earlier_policies_are_spread_by_score_however_the_run_rose():
    earlier = EarlierPolicies()
    for step, mean in enumerate([0, 1, 2, 3, 1, 25, 50, 75, 96, 97, 98, 99, 100, 40]):
        earlier.offer(Score(step, mean, 0, 10), lambda step=step: Checkpoint({}, {"step": step}))
    assert [each.state["score"].mean for each in earlier.checkpoints] == [0, 25, 50, 75, 100]


def test_a_run_keeps_them_through_a_resume_and_not_through_force():
    folder = train_cues("ppo", True, 600).folder / "Cues"
    first = stored_earlier(folder)[0]
    train_cues("ppo", True, 2000, resume=True)
    kept = stored_earlier(folder)
    assert len(kept) == 5 and kept[0].state == first.state
    means = [api.evaluate(each.path, CUES, episodes=50)["Cues"]["mean"] for each in kept[::2]]
    assert means == sorted(means) and means[0] < 2 and means[-1] > 4
    train_cues("ppo", True, 0, force=True)
    assert stored_earlier(folder) == []
