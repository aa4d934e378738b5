"""Each algorithm and option learns a task that random play fails, often beside a control."""

from pathlib import Path

import numpy as np
import pytest
import torch

from envs_api import Actions, ActionSpec, ObservationSpec
from envs_api.scenes import SCENES
from tests.helpers import (
    CONFIG,
    CONTINUOUS,
    DEMOS,
    DISCRETE,
    HYBRID,
    TILTYARD,
    Match,
    curve,
    only_learner,
    random_actions,
    record_expert,
    score,
    small,
    spec_of,
    train,
    write_noise_demo,
)
from trainers.experiments.policies import OnnxPolicy
from trainers.networks.attention import SelfAttention
from trainers.settings.network import VisualEncoder

ACTIONS = {"continuous": CONTINUOUS, "discrete": DISCRETE, "hybrid": HYBRID}
MEMORY = {"memory": {"sequence_length": 4, "memory_size": 16}}
LEARNED = 0.8  # on `Match`, where random play earns 0 or less


def final_reward(behavior, game, **sections):
    return only_learner(train({"default_settings": behavior}, game=game, **sections)).recent_reward


def ready(name, scene, *more, **changes):
    """Train a scene with its ready settings."""
    overrides = {"behaviors": {SCENES[scene].behavior: changes}}
    return train(
        CONFIG / name, *more, overrides, game=f"scene:{scene}", checkpoint_settings={"force": True}
    )


def exported(behavior):
    return OnnxPolicy(Path(f"results/ppo/{behavior}.onnx"), deterministic=False)


def test_random_play_fails_the_matching_task():
    random = np.random.default_rng(0)
    assert score(lambda steps: random_actions(steps, random), Match(), episodes=1000) < 0.1


@pytest.mark.parametrize("actions", ACTIONS)
@pytest.mark.parametrize("trainer", ["ppo", "sac", "poca"])
def test_every_kind_of_action(trainer, actions):
    assert final_reward(small(trainer, max_steps=5000), Match(ACTIONS[actions])) > LEARNED


@pytest.mark.parametrize("trainer", ["ppo", "sac", "poca"])
def test_memory_and_its_absence(trainer):
    remembering = small(trainer, max_steps=15_000, network_settings=MEMORY)
    assert final_reward(remembering, Match(DISCRETE, delay=2)) > LEARNED
    forgetful = small(trainer, max_steps=15_000)
    assert (
        final_reward(forgetful, Match(DISCRETE, delay=2), checkpoint_settings={"force": True}) < 0.3
    )


def lit_half(cues):
    images = np.zeros((len(cues), 1, 36, 36), np.uint8)
    images[cues > 0, :, :18], images[cues < 0, :, 18:] = 255, 255
    return [images]


EYE = (ObservationSpec((1, 36, 36), dtype="uint8"),)


@pytest.mark.parametrize("encoder", VisualEncoder)
def test_every_image_encoder(encoder):
    tuning = {"shared_critic": True, "learning_rate": 1e-3, "num_epoch": 2}
    behavior = small(
        max_steps=1200 if encoder == "match3" else 3000,
        network_settings={"vis_encode_type": encoder},
        hyperparameters=tuning,
    )
    assert final_reward(behavior, Match(ActionSpec(0, (2,)), EYE, lit_half)) > LEARNED


@pytest.mark.parametrize(("normalize", "learns"), [(True, True), (False, False)])
def test_observations_far_from_zero_need_normalising(normalize, learns):
    game = Match(
        DISCRETE, (ObservationSpec((2,)),), lambda cues: [np.c_[1e5 + cues, np.full(len(cues), 3)]]
    )
    assert (
        final_reward(small(max_steps=3000, network_settings={"normalize": normalize}), game)
        > LEARNED
    ) == learns


def test_a_goal_hypernetwork_multiplies_where_one_plain_layer_is_slow():
    def game():
        random = np.random.default_rng(0)

        def show(cues):
            goal = random.integers(2, size=len(cues))
            return [np.c_[cues * (2 * goal - 1)], np.eye(2)[goal]]

        return Match(DISCRETE, (ObservationSpec((1,)), ObservationSpec((2,), goal=True)), show)

    def reward(kind):
        network = {"num_layers": 1, "goal_conditioning_type": kind}
        return final_reward(
            small(max_steps=1500, network_settings=network),
            game(),
            checkpoint_settings={"force": True},
        )

    assert reward("none") < 0.5 < LEARNED < reward("hyper")


@pytest.mark.parametrize("scene", ["balance", "hallway"])
def test_scenes_are_solved_over_the_wire_and_by_the_exported_model(scene):
    train(CONFIG / f"ppo/{scene}.yaml", game=TILTYARD, env_settings={"env_args": ["scene", scene]})
    behavior, solved = SCENES[scene].behavior, SCENES[scene].solved
    assert curve(f"results/ppo/{behavior}")[-1] >= solved
    assert score(exported(behavior), f"scene:{scene}", episodes=48) >= solved


def test_hallway_is_not_solved_without_memory():
    ready("ppo/hallway.yaml", "hallway", network_settings={"memory": None})
    assert max(curve("results/ppo/Hallway")) < 0.1


def test_cartpole():
    train(CONFIG / "ppo/cartpole.yaml", game="gym:CartPole-v1", env_settings={"num_envs": 8})
    assert score(exported("CartPole-v1"), "gym:CartPole-v1", episodes=10) >= 475


def test_sac_solves_balance():
    ready("sac/balance.yaml", "balance")
    assert score(exported("Balance"), "scene:balance", episodes=36) >= SCENES["balance"].solved


@pytest.mark.parametrize(("trainer", "solves"), [("poca", True), ("ppo", False)])
def test_only_poca_learns_the_sacrifice_in_coop(trainer, solves):
    ready("poca/coop.yaml", "coop", trainer_type=trainer)
    rewards = curve("results/ppo/Coop", "Environment/Group Cumulative Reward")
    assert rewards[-1] >= SCENES["coop"].solved if solves else max(rewards) < 0.3


@pytest.mark.parametrize("bonus", ["curiosity", "rnd"])
def test_an_exploration_bonus_solves_the_maze(bonus):
    ready("ppo/maze.yaml", "maze", CONFIG / f"ppo/maze_{bonus}.yaml")
    assert curve("results/ppo/Maze")[-1] >= SCENES["maze"].solved


def test_ppo_alone_never_solves_the_maze():
    ready("ppo/maze.yaml", "maze")
    assert max(curve("results/ppo/Maze")) < 0.05


def test_demonstrations_solve_the_maze():
    shown = {"demo_path": str(DEMOS / "maze.demo")}
    ready(
        "ppo/maze.yaml",
        "maze",
        CONFIG / "imitation/maze.yaml",
        behavioral_cloning=shown,
        reward_signals={"gail": shown},
    )
    assert curve("results/ppo/Maze")[-1] >= SCENES["maze"].solved


def test_attention_solves_sorter_as_its_curriculum_advances():
    ready("ppo/sorter.yaml", "sorter", max_steps=40_000)
    lessons = curve("results/ppo/Sorter", "Environment/Lesson Number/tiles")
    assert lessons == sorted(lessons) and (lessons[0], lessons[-1]) == (0, 2)
    assert score(exported("Sorter"), "scene:sorter", episodes=500) >= SCENES["sorter"].solved


def test_without_the_tiles_that_attention_reads_sorter_stays_in_its_first_lesson(monkeypatch):
    pool = SelfAttention.forward
    monkeypatch.setattr(
        SelfAttention, "forward", lambda self, members, present: pool(self, 0 * members, present)
    )
    run = ready("ppo/sorter.yaml", "sorter", max_steps=15_000)
    assert run.curriculum.lesson_numbers == {"tiles": 0}
    assert "must pass 0.7" in run.curriculum.status_lines()[0]


def duel_result(first, second):
    """The first policy's mean reward against the second."""
    scene, rewards = SCENES["duel"](seed=9, agents=200), []
    report = scene.reset()
    while len(rewards) < 1000:
        rewards += report["Duel?team=0"].reward[: report["Duel?team=0"].endings].tolist()
        sides = zip(sorted(report), (first, second), strict=True)
        report = scene.step({name: act(report[name].deciding) for name, act in sides})
    return np.mean(rewards)


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
def test_self_play_beats_its_early_snapshots(trainer):
    self_play = {
        "save_steps": 2000,
        "team_change": 10_000,
        "swap_steps": 1000,
        "window": 50,
        "play_against_latest_model_ratio": 0.2,
    }
    tuning = {"batch_size": 128} | (
        {"steps_per_update": 16} if trainer == "sac" else {"buffer_size": 1024}
    )
    behavior = small(
        trainer,
        self_play=self_play,
        hyperparameters=tuning,
        max_steps=50_000,
        summary_freq=10_000,
        network_settings={"hidden_units": 32},
    )
    learner = only_learner(train({"default_settings": behavior}, game="scene:duel"))

    def acting(weights):
        policy = learner.make_policy(
            type(learner.algorithm).make_actor(learner.spec, learner.settings.network_settings)
        )
        policy.actor.load_state_dict(weights)
        return lambda steps: Actions(
            np.zeros((len(steps), 0)), policy(steps, np.zeros((len(steps), 0)))["discrete"]
        )

    final = acting(learner.policy.actor.state_dict())
    first, second = (acting(snapshot.weights) for snapshot in learner.snapshots.ring[:2])
    assert abs(duel_result(first, first)) < 0.1
    assert duel_result(final, first) > 0.5 and duel_result(final, second) > 0.3
    assert curve("results/ppo/Duel", "Self-play/ELO")[-1] > 1250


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


def test_offline_cloning_with_memory():
    record_expert(SCENES["hallway"](), "shown", episodes=60)
    network = {
        "hidden_units": 32,
        "num_layers": 1,
        "memory": {"sequence_length": 8, "memory_size": 32},
    }
    train(
        {
            "default_settings": small(
                "bc",
                max_steps=60_000,
                network_settings=network,
                behavioral_cloning={"demo_path": "shown"},
            )
        }
    )
    assert score(exported("Hallway"), "scene:hallway") >= SCENES["hallway"].solved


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
        learner.algorithm.actor.logits.weight, learner.algorithm.student.logits.weight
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
    assert (
        final_reward(
            small(trainer, max_steps=12_000, reward_signals={"gail": gail | options}), Match()
        )
        > 0.9
    )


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
