"""Each algorithm and option learns a task that random play fails, often beside a control."""

from functools import partial
from itertools import product

import numpy as np
import pytest

from envs_api.scenes import SCENES
from tests.helpers import (
    CONFIG,
    DISCRETE,
    TILTYARD,
    Match,
    curve,
    only_learner,
    random_actions,
    score,
    small,
    train,
)
from tests.training.tasks import (
    ACTIONS,
    LEARNED,
    MEMORY,
    exported,
    final_reward,
    lit_half,
    ready,
    usually,
)
from tiltyard import Actions, ActionSpec, ObservationSpec
from trainers.networks.attention import SelfAttention
from trainers.settings.network import VisualEncoder


def test_random_play_fails_the_matching_task():
    random = np.random.default_rng(0)
    assert score(lambda steps: random_actions(steps, random), Match(), episodes=1000) < 0.1


@pytest.mark.parametrize(
    ("trainer", "actions"),
    [
        *product(["ppo", "sac", "xqc", "poca", "a2c", "appo", "impala"], ACTIONS),
        ("dqn", "discrete"),
    ],
)
def test_every_kind_of_action(trainer, actions):
    steps = 12_000 if trainer in ("a2c", "impala") else 5000  # which use each step only once
    steps = 8000 if trainer == "xqc" else steps  # which holds its actions back at first
    assert final_reward(small(trainer, max_steps=steps), Match(ACTIONS[actions])) > LEARNED


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["ppo", "sac", "poca", "a2c", "dqn"])
def test_memory_and_its_absence(trainer):
    remembering = small(trainer, max_steps=15_000, network_settings=MEMORY)
    assert final_reward(remembering, Match(DISCRETE, delay=2)) > LEARNED
    assert final_reward(small(trainer, max_steps=15_000), Match(DISCRETE, delay=2)) < 0.3


@pytest.mark.slow
def test_auto_shrinks_a_large_picture_inside_the_model_and_later_runs_follow():
    def game():
        return Match(ActionSpec(0, (2,)), (ObservationSpec((1, 104, 104), dtype="uint8"),), show)

    show, settings = partial(lit_half, side=104), {"trainer_type": "auto", "max_steps": 3000}
    run = train({"default_settings": settings}, game=game())
    assert score(model := exported("Match"), game(), 64) > LEARNED
    assert "AveragePool" in [node.op_type for node in model.model.graph.node]
    chosen = only_learner(run).settings.network_settings
    same = {key: getattr(chosen, key) for key in ("hidden_units", "activation", "vis_encode_type")}
    later = {"default_settings": small(max_steps=32, network_settings=same)}
    start = {"run_id": "later", "initialize_from": "ppo"}
    run = train(later, game=game(), checkpoint_settings=start)
    assert only_learner(run).settings.network_settings.image_side == 100


@pytest.mark.slow
@pytest.mark.parametrize("encoder", VisualEncoder)
def test_every_image_encoder(encoder):
    tuning = {"shared_critic": True, "learning_rate": 1e-3, "num_epoch": 2}
    behavior = small(
        max_steps=3000,
        network_settings={
            "vis_encode_type": encoder,
            "hidden_units": 64 if encoder == "impala" else 16,
        },
        hyperparameters=tuning,
    )
    side = {"simple": 20, "nature_cnn": 36, "match3": 8, "keypoints": 20}.get(encoder, 16)
    eye = (ObservationSpec((1, side, side), dtype="uint8"),)
    assert (
        final_reward(behavior, Match(ActionSpec(0, (2,)), eye, partial(lit_half, side=side)))
        > LEARNED
    )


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


@pytest.mark.slow
@pytest.mark.parametrize("scene", ["balance", "hallway"])
def test_scenes_are_solved_over_the_wire_and_by_the_exported_model(scene):
    train(CONFIG / f"ppo/{scene}.yaml", game=TILTYARD, env_settings={"env_args": ["scene", scene]})
    behavior, solved = SCENES[scene].behavior, SCENES[scene].solved
    assert curve(f"results/ppo/{behavior}")[-1] >= solved
    assert score(exported(behavior), f"scene:{scene}", episodes=48) >= solved


@pytest.mark.slow
def test_hallway_is_not_solved_without_memory():
    ready("ppo/hallway.yaml", "hallway", network_settings={"memory": None})
    assert max(curve("results/ppo/Hallway")) < 0.1


@pytest.mark.slow
def test_cartpole():
    train(CONFIG / "ppo/cartpole.yaml", game="gym:CartPole-v1", env_settings={"num_envs": 8})
    assert score(exported("CartPole-v1"), "gym:CartPole-v1", episodes=10) >= 475


@pytest.mark.slow
def test_sac_solves_balance():
    ready("sac/balance.yaml", "balance")
    assert score(exported("Balance"), "scene:balance", episodes=36) >= SCENES["balance"].solved


@pytest.mark.slow
@pytest.mark.parametrize(("trainer", "solves"), [("poca", True), ("ppo", False)])
def test_only_poca_learns_the_sacrifice_in_coop(trainer, solves):
    ready("poca/coop.yaml", "coop", trainer_type=trainer, early_stopping={"target_reward": 0.6})
    rewards = curve("results/ppo/Coop", "Environment/Group Cumulative Reward")
    assert rewards[-1] >= SCENES["coop"].solved if solves else max(rewards) < 0.3


def solves_the_maze(*configs):
    """With the median of three seeds. `benchmarks.exploration` has the rates over more."""

    def solves(seed):
        target = {"target_reward": (solved := SCENES["maze"].solved)}
        more = (CONFIG / name for name in configs)
        ready("ppo/maze.yaml", "maze", *more, seed=seed, early_stopping=target)
        return curve("results/ppo/Maze")[-1] >= solved

    return usually(solves)


@pytest.mark.slow
@pytest.mark.parametrize("aid", ["ppo/maze_curiosity", "ppo/maze_rnd", "imitation/maze"])
def test_a_bonus_or_demonstrations_solve_the_maze(aid):
    assert solves_the_maze(f"{aid}.yaml")


@pytest.mark.slow
def test_ppo_alone_fails_it():
    assert not solves_the_maze()


@pytest.mark.slow
def test_attention_solves_sorter_as_its_curriculum_advances():
    ready("ppo/sorter.yaml", "sorter", max_steps=40_000)
    lessons = curve("results/ppo/Sorter", "Environment/Lesson Number/tiles")
    assert lessons == sorted(lessons) and (lessons[0], lessons[-1]) == (0, 2)
    assert score(exported("Sorter"), "scene:sorter", episodes=500) >= SCENES["sorter"].solved


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac", "xqc"])
def test_self_play_beats_its_early_snapshots(trainer):
    self_play = {
        "save_steps": 2000,
        "team_change": 10_000,
        "swap_steps": 1000,
        "window": 50,
        "play_against_latest_model_ratio": 0.2,
    }
    tuning = {"batch_size": 128} | (
        {"steps_per_update": 16} if trainer in ("sac", "xqc") else {"buffer_size": 1024}
    )
    behavior = small(
        trainer,
        self_play=self_play,
        hyperparameters=tuning,
        max_steps=50_000 if trainer in ("sac", "xqc") else 80_000,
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
