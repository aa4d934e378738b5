"""Cloning, GAIL and the discriminator each learn a task that random play fails."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from envs_api.scenes import SCENES
from envs_api.scenes.canvas import FIGURE, pixel_error
from tests.helpers import (
    CONFIG,
    DEMOS,
    HYBRID,
    Match,
    curve,
    only_learner,
    open_game,
    random_actions,
    record_expert,
    score,
    small,
    spec_of,
    train,
    write_noise_demo,
)
from tests.training.tasks import (
    EYE,
    LEARNED,
    exported,
    final_reward,
    lit_half,
    ready,
    usually,
)
from tiltyard import Actions, ActionSpec, TiltyardError
from trainers.rollout.playing import play, whole_episodes
from trainers.rollout.policies import OnnxPolicy
from trainers.rollout.policy import FunctionPolicy


def test_offline_cloning_reaches_95_percent_of_the_expert():
    changes = {"behavioral_cloning": {"demo_path": str(DEMOS / "balance.demo")}}
    train(CONFIG / "imitation/balance_bc.yaml", {"behaviors": {"Balance": changes}})
    expert = score(SCENES["balance"]().expert, "scene:balance", 36)
    assert score(exported("Balance"), "scene:balance", 36) >= 0.95 * expert


def test_offline_cloning_from_images():
    record_expert(Match(HYBRID, EYE, lit_half), "shown", episodes=40)
    train(
        {"default_settings": small("bc", max_steps=4000, behavioral_cloning={"demo_path": "shown"})}
    )
    assert score(exported("Match"), Match(HYBRID, EYE, lit_half)) > LEARNED


@pytest.mark.slow
def test_offline_cloning_with_memory():
    record_expert(SCENES["hallway"](), "shown", episodes=60)
    network = {
        "hidden_units": 32,
        "num_layers": 1,
        "memory": {"sequence_length": 8, "memory_size": 64},
    }
    cloning = small(
        "bc", max_steps=100_000, network_settings=network, behavioral_cloning={"demo_path": "shown"}
    )

    def solves(seed):
        train({"default_settings": cloning}, seed=seed, checkpoint_settings={"force": True})
        return score(exported("Hallway"), "scene:hallway") >= SCENES["hallway"].solved

    assert usually(solves)


@pytest.mark.parametrize("trainer", ["bc", "ppo", "sac"])
def test_cloned_hybrid_actions_have_the_demonstrated_size_even_from_less_than_a_batch(trainer):
    record_expert(Match(), "shown", episodes=20)
    silent = {"extrinsic": {"strength": 0}}
    cloning = {"demo_path": "shown", "num_epoch": 1 if trainer == "sac" else 20, "strength": 3}
    behavior = small(
        trainer,
        max_steps=8000 if trainer == "bc" else 2500,
        behavioral_cloning=cloning,
        reward_signals=silent,
    )
    if trainer == "sac":
        # Slow, so that the silent critic's noise does not drown the demonstrations
        behavior["hyperparameters"] |= {"init_entcoef": 1e-6, "learning_rate": 1e-4}
        cloning["strength"], behavior["max_steps"] = 20, 8000
    train({"default_settings": behavior}, game=None if trainer == "bc" else Match())
    game = Match()
    (steps,) = game.reset().values()
    chosen = OnnxPolicy(Path("results/ppo/Match.onnx"), deterministic=True)(
        steps, np.zeros((32, 0))
    )
    np.testing.assert_allclose(chosen["continuous"], game.expert(steps).continuous, atol=0.15)
    assert (chosen["discrete"] == game.expert(steps).discrete).all()


def test_a_clone_is_a_head_start_for_ppo(caplog):
    record_expert(Match(), "shown", episodes=60)
    train(
        {
            "default_settings": small(
                "bc", max_steps=8000, behavioral_cloning={"demo_path": "shown"}
            )
        },
        checkpoint_settings={"run_id": "clone"},
    )
    with caplog.at_level("INFO"):
        assert (
            final_reward(small(), Match(), checkpoint_settings={"initialize_from": "clone"})
            > LEARNED
        )
    assert "actor. Starting fresh: critic" in caplog.text
    assert final_reward(small(), Match(), checkpoint_settings={"run_id": "unaided"}) < 0.5


def test_cloning_keeps_the_weights_that_did_best_on_held_out_episodes():
    write_noise_demo("noise.demo", spec_of(), episodes=6)  # nothing in it generalises
    learner = only_learner(
        train(
            {
                "default_settings": small(
                    "bc", max_steps=20_000, behavioral_cloning={"demo_path": "noise.demo"}
                )
            }
        )
    )
    losses = curve("results/ppo/Noise", "Losses/Validation Loss")
    assert (
        learner.algorithm.best_loss.item() == pytest.approx(min(losses))
        and min(losses) < 0.8 * losses[-1]
    )
    assert not torch.equal(
        learner.algorithm.actor.logits.weight, learner.algorithm.live.logits.weight
    )
    assert 20_000 <= learner.step < 20_032


@pytest.mark.parametrize(
    ("trainer", "options"),
    [
        ("ppo", {}),
        ("ppo", {"use_vail": True}),
        ("ppo", {"reward_form": "unbiased"}),
        ("sac", {"strength": 3}),
    ],
    ids=["plain", "vail", "unbiased", "sac"],
)
def test_gail_alone_gets_90_percent_of_the_way_to_the_expert(trainer, options):
    record_expert(Match(), "shown", episodes=200)
    gail = {
        "demo_path": "shown",
        "use_actions": True,
        "learning_rate": 3e-3,
        "network_settings": {"hidden_units": 32},
    }
    behavior = small(trainer, max_steps=12_000, reward_signals={"gail": gail | options})
    assert usually(lambda seed: final_reward(behavior, Match(), seed=seed) > 0.9)


class Cliff(Match):
    """Choice 1 ends the episode at once, as the demonstrator does. Lingering costs 1 a step."""

    def step(self, actions):
        report = self.reset()[self.name]
        leaves = actions[self.name].discrete[:, 0] == 1
        self.lingered = np.where(leaves, 0, getattr(self, "lingered", 0) + 1)
        endings = report[leaves | (self.lingered % 20 == 0)]
        endings.terminated[:], endings.reward[:] = True, 0
        report.reward[:] = -1
        return {self.name: type(report).concatenate([endings, report])}


@pytest.mark.parametrize(("form", "leaves"), [("positive", False), ("unbiased", True)])
def test_only_the_unbiased_reward_imitates_an_expert_who_ends_episodes(form, leaves):
    shown = Cliff(ActionSpec(0, (2,)))
    shown.expert = lambda steps: Actions(np.zeros((len(steps), 0)), np.ones((len(steps), 1), int))
    record_expert(shown, "shown", episodes=64)
    gail = {
        "demo_path": "shown",
        "use_actions": True,
        "reward_form": form,
        "network_settings": {"hidden_units": 16},
    }
    assert (
        final_reward(
            small(max_steps=6000, reward_signals={"gail": gail}), Cliff(ActionSpec(0, (2,)))
        )
        > -0.2
    ) == leaves


def canvas_error(policy):
    with open_game("scene:canvas") as pool:
        records = whole_episodes(play(pool, lambda *_: policy), 200)
        return np.mean([pixel_error(r.steps.observations[0]) for r in records if r.steps.endings])


@pytest.mark.slow
@pytest.mark.parametrize("payment", ["change", "episode_end"])
def test_the_discriminator_alone_halves_the_pixel_error_of_blank_and_of_random_strokes(payment):
    random = np.random.default_rng(0)
    scribbles = canvas_error(FunctionPolicy(lambda steps: random_actions(steps, random)))
    signal = {"examples_path": str(DEMOS / "canvas"), "payment": payment}
    run = ready("imitation/canvas.yaml", "canvas", reward_signals={"discriminator": signal})
    assert only_learner(run).algorithm.signals.names == ["discriminator"]
    assert canvas_error(exported("Canvas")) < 0.5 * min(scribbles, pixel_error(0 * FIGURE))


def test_the_discriminator_learns_from_the_endings_of_demonstrations():
    record_expert(SCENES["canvas"](), "shown", episodes=4)
    signal = {"examples_path": "shown", "sensor": 0}
    ready("imitation/canvas.yaml", "canvas", reward_signals={"discriminator": signal})
    assert curve("results/ppo/Canvas")[-1] > SCENES["canvas"].solved


@pytest.mark.parametrize(
    ("size", "signal", "message"),
    [
        ((20, 16), {}, "is 20 wide and 16 high, but the camera is 16 wide and 16 high"),
        ((16, 16), {"sensor": 1}, "no camera matches"),
        ((16, 16), {"sensor": 2}, "the agent has 2"),
        (None, {}, "not a readable image"),
        ((16, 16), {"examples_path": "nowhere"}, "no images or demonstrations in nowhere"),
    ],
)
def test_unusable_examples_are_refused(size, signal, message):
    Path("wanted").mkdir()
    Path("wanted/a.png").write_bytes(b"text")
    if size:
        Image.new("RGB", size).save("wanted/a.png")
    signals = {"discriminator": {"examples_path": "wanted"} | signal}
    with pytest.raises(TiltyardError, match=message):
        ready("imitation/canvas.yaml", "canvas", reward_signals=signals)
