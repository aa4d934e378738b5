"""The asynchronous methods, Dreamer and the shared options each learn, mostly beside a control."""

import io
import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from envs_api.scenes import SCENES
from tests.helpers import (
    CONTINUOUS,
    DISCRETE,
    HYBRID,
    TILTYARD,
    Match,
    curve,
    events,
    only_behavior,
    only_learner,
    score,
    small,
    train,
)
from tests.training.tasks import (
    LEARNED,
    MEMORY,
    exported,
    final_reward,
    lit_half,
    newest,
    ready,
    usually,
)
from tiltyard import ActionSpec, ObservationSpec, Steps, TiltyardError
from trainers.experience import keys
from trainers.rollout.policies import OnnxPolicy
from trainers.settings.loading import load_settings
from trainers.settings.source import merge

ONE_CHOICE = ActionSpec(0, (2,))


class Repaid(Match):
    """`Match`, with `pay(earned, chosen)` deciding the reward."""

    def __init__(self, pay, *arguments, **options):
        super().__init__(*arguments, **options)
        self.pay = pay

    def step(self, actions):
        report = super().step(actions)
        if endings := (steps := report[self.name]).endings:
            steps.reward[:endings] = self.pay(steps.reward[:endings].copy(), actions[self.name])
        return report


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["appo", "impala"])
def test_the_asynchronous_methods_solve_hallway_on_a_thread_of_their_own(trainer):
    def solves(seed):
        run = ready(
            f"{trainer}/hallway.yaml", "hallway", seed=seed, early_stopping={"target_reward": 0.85}
        )
        assert only_learner(run).settings.threaded
        assert max(curve("results/ppo/Hallway", "Policy/Largest Lag")) >= 1
        return score(exported("Hallway"), "scene:hallway") >= SCENES["hallway"].solved

    assert usually(solves)


@pytest.mark.parametrize("options", [{"vtrace": True}, {"max_lag": 1}], ids=str)
def test_appo_learns_from_stale_steps_or_drops_them(options):
    behavior = small("appo", max_steps=20_000, hyperparameters=options | {"buffer_size": 96})
    game = Match(DISCRETE)
    settings = {"default_settings": behavior}
    # Hallway's agents decide out of step, so some trajectories span an update.
    train(settings, game="scene:hallway", sets=["default_settings.max_steps=1000"])
    dropped = max(curve("results/ppo/Hallway", "Policy/Dropped For Lag"))
    assert (dropped > 0) == ("max_lag" in options)
    assert final_reward(behavior | {"max_steps": 5000}, game) > LEARNED


@pytest.mark.parametrize(
    ("trainer", "options"),
    [
        ("a2c", {"lambd": 0.8, "normalize_returns": True}),
        ("dqn", {"double": False, "dueling": False, "n_step": 1}),
        ("dqn", {"priority_alpha": 0.6}),
        ("sac", {"priority_alpha": 0.6, "n_step": 3}),
    ],
    ids=str,
)
def test_variants(trainer, options):
    assert (
        final_reward(small(trainer, max_steps=6000, hyperparameters=options), Match(DISCRETE))
        > LEARNED
    )


class Fuse(Match):
    """The first choice of an episode is the one that is paid, four steps later."""

    def step(self, actions):
        if not self.age:
            self.first = actions
        return super().step(self.first)


@pytest.mark.parametrize("trainer", ["dqn", "sac", "xqc"])
def test_n_steps_carry_a_late_reward_back_while_the_target_stands_still(trainer):
    def reward(n_step):
        game = Fuse(DISCRETE, delay=4)
        tuning = {"n_step": n_step, "tau": 0, "steps_per_update": 16}
        return final_reward(small(trainer, max_steps=15_000, hyperparameters=tuning), game)

    assert reward(1) < LEARNED < reward(5)


def test_dqn_refuses_continuous_actions():
    with pytest.raises(TiltyardError, match="cannot take 2 continuous actions. Use sac"):
        train({"default_settings": small("dqn")}, game=Match(HYBRID))


def dreaming(**changes):
    tuning = {"batch_size": 64, "steps_per_update": 8, "imagination_horizon": 2}
    network = {
        "hidden_units": 32,
        "normalize": True,
        "num_layers": 1,
        "memory": {"sequence_length": 4, "memory_size": 16},
    }
    return small("dreamer", hyperparameters=tuning, network_settings=network, **changes)


def test_dreamer_learns_hybrid_actions_and_so_does_its_exported_model():
    train({"default_settings": dreaming(max_steps=7000)}, game=Match(HYBRID))
    assert score(exported("Match"), Match(HYBRID)) > LEARNED


class Lamps(Match):
    """One of four lamps is lit, and naming it pays. Neither says anything without the other."""

    def __init__(self):
        super().__init__(ActionSpec(0, (4,)), (ObservationSpec((4,)),), agents=8)
        self.clock = 0

    def _lit(self, **columns):
        self.lamps = self.random.integers(4, size=len(self.ids))
        return Steps.of(self.spec, self.ids, [np.eye(4)[self.lamps]], **columns)

    def reset(self):
        return {self.name: self._lit()}

    def step(self, actions):
        self.clock += 1
        reward = (actions[self.name].discrete[:, 0] == self.lamps) / 10
        if self.clock % 10:
            return {self.name: self._lit(reward=reward)}
        last = self._lit(reward=reward, terminated=np.ones(len(self.ids), bool))
        return {self.name: Steps.concatenate([last, self._lit()])}


@pytest.mark.slow
def test_dreamer_names_the_lit_lamp():
    assert final_reward(dreaming(max_steps=5000), Lamps()) > LEARNED  # chance earns 0.25


@pytest.mark.slow
def test_dreamer_learns_from_images_and_shows_what_it_imagines():
    def game():
        return Match(
            ONE_CHOICE, (ObservationSpec((1, 8, 8), dtype="uint8"),), lambda c: lit_half(c, 8)
        )

    train(
        {"default_settings": dreaming(max_steps=6000)},
        game=game(),
        sets=["default_settings.network_settings.vis_encode_type=fully_connected"],
    )
    assert score(exported("Match"), game()) > LEARNED
    last = events("results/ppo/Match").Images("Imagination/Sensor 0")[-1]
    strips = np.asarray(Image.open(io.BytesIO(last.encoded_image_string)), float).reshape(
        4, 2, 10, 4, 9, 3
    )
    real, imagined = strips[:, 0, :8, 0, :8], strips[:, 1, :8, 0, :8]  # the frames that it saw
    assert np.abs(real - imagined).mean() < 0.25 * np.abs(real - real.mean()).mean()


@pytest.mark.parametrize(
    ("clip", "gambles"), [("none", True), ("abs_one", False), ("soft_asymmetric", False)]
)
def test_clipping_makes_a_sure_reward_beat_a_rare_jackpot(clip, gambles):
    random = np.random.default_rng(0)

    def pay(earned, chosen):
        return np.where(earned > 0, 1.0, 60.0 * (random.random(len(earned)) < 0.1))

    behavior = small(max_steps=5000, reward_signals={"extrinsic": {"clip": clip}})
    final_reward(behavior, Repaid(pay, ONE_CHOICE))
    assert score(newest("Match"), Match(ONE_CHOICE)) * (-1 if gambles else 1) > LEARNED


@pytest.mark.parametrize(
    ("normalize", "learns"), [("none", False), ("overall", True), ("returns", True)]
)
def test_tiny_rewards_need_normalising(normalize, learns):
    signals = {"extrinsic": {"normalize": normalize, "gamma": 0.5}}
    final_reward(
        small("sac", max_steps=3000, reward_signals=signals),
        Repaid(lambda r, _: r / 1000, DISCRETE),
    )
    assert (score(exported("Match"), Match(DISCRETE)) > LEARNED) == learns
    assert abs(curve("results/ppo/Match")[-1]) <= 0.0011  # what is reported is the game's own


@pytest.mark.parametrize(("normalize", "learns"), [("overall", False), ("per_environment", True)])
def test_a_quiet_game_beside_a_loud_one_needs_its_own_statistics(normalize, learns):
    def game(scale, side):
        return Repaid(
            lambda r, _: scale * r,
            ONE_CHOICE,
            (ObservationSpec((2,)),),
            lambda cues: [np.outer(cues, np.eye(2)[side])],
        )

    signals = {"extrinsic": {"normalize": normalize, "gamma": 0.5}}
    final_reward(small("sac", max_steps=4000, reward_signals=signals), [game(1000, 0), game(1, 1)])
    assert (score(exported("Match"), game(1, 1)) > LEARNED) == learns


class Timer(Match):
    """The right choice earns 1, but may trip a timer that reports a termination. The wrong one
    earns 0.6 and plays on.
    """

    def step(self, actions):
        right = (actions[self.name].discrete[:, 0] == 1) == (self.cues > 0)
        steps = Steps.of(self.spec, self.ids, self.show(self.cues), reward=np.where(right, 1, 0.6))
        endings = steps[right & (self.random.random(len(right)) < 0.5)]
        endings.terminated[:] = True
        return {self.name: Steps.concatenate([endings, steps])}


@pytest.mark.parametrize(
    ("changes", "dodges"),
    [
        ({}, True),
        ({"hyperparameters": {"end_of_episode_bootstrap": "all"}}, False),
        ({"reward_signals": {"extrinsic": {"episodic": False}}}, False),
    ],
    ids=["episodic", "bootstrapped", "non-episodic"],
)
def test_bootstrapping_at_the_end_removes_the_gain_from_dodging_a_timer(changes, dodges):
    behavior = small(max_steps=10_000, time_horizon=4, reward_signals={"extrinsic": {"gamma": 0.8}})
    final_reward(merge(behavior, changes), Timer(ONE_CHOICE))
    assert score(newest("Match"), Match(ONE_CHOICE)) * (-1 if dodges else 1) > LEARNED


class Bandit(Match):
    """Four pulls at two arms, one of which pays. Nothing is seen but what the pulls bring."""

    def step(self, actions):
        self.age += 1
        paid = (actions[self.name].discrete[:, 0] == 1) == (self.cues > 0)
        steps = Steps.of(self.spec, self.ids, self.show(self.cues), reward=paid)
        if self.age < 4:
            return {self.name: steps}
        steps.terminated[:] = True
        return {self.name: Steps.concatenate([steps, self.reset()[self.name]])}


@pytest.mark.parametrize("fed", [True, False])
def test_the_previous_action_and_reward_reveal_which_arm_pays(fed):
    def game():
        return Bandit(ONE_CHOICE, show=lambda cues: [0 * cues[:, None]])

    memory = MEMORY["memory"] | {"previous_action": fed, "previous_reward": fed}
    final_reward(small(max_steps=12_000, network_settings={"memory": memory}), game())
    reward = score(exported("Match"), game(), episodes=400)
    assert reward > 3.1 if fed else reward < 2.4  # the best is 3.5, and chance 2


def test_inputs_that_unity_cannot_feed_are_refused_for_a_unity_game():
    behavior = small(network_settings={"memory": MEMORY["memory"] | {"previous_reward": True}})
    with pytest.raises(TiltyardError, match="Unity cannot feed"):
        train(
            {"default_settings": behavior},
            game=TILTYARD,
            env_settings={"env_args": ["scene", "hallway"]},
        )


@pytest.mark.parametrize(("trainer", "std"), [("ppo", "state_dependent"), ("sac", "free")])
def test_either_kind_of_deviation(trainer, std):
    behavior = small(trainer, max_steps=5000, network_settings={"action_std": std})
    trained = only_behavior(train({"default_settings": behavior}, game=Match(CONTINUOUS)))
    learner = trained.learner
    assert trained.reporter.recent_reward > LEARNED
    assert hasattr(learner.actor.log_std, "weight") == (std == "state_dependent")


@pytest.mark.parametrize("kind", ["free", "state_dependent"])
def test_the_first_spread_is_in_the_games_units(kind):
    network = {"initial_std": 0.1, "action_std": kind}
    game = Match(CONTINUOUS, agents=2000, show=lambda cues: [0 * cues[:, None]])
    train({"default_settings": small(max_steps=0, network_settings=network)}, game=game)
    played = exported("Match")(game.reset()[game.name], np.zeros((2000, 0), np.float32))
    assert played[keys.CONTINUOUS].std() == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize("autoregressive", [True, False])
def test_only_autoregressive_branches_can_agree_while_staying_unpredictable(autoregressive):
    def pay(earned, chosen):
        first, second = chosen.discrete.T
        return (first == second) * 2.0 * np.where(first == 1, 1 - first.mean(), first.mean())

    behavior = small(max_steps=8000, network_settings={"autoregressive": autoregressive})
    game = Repaid(pay, ActionSpec(0, (2, 2)), show=lambda cues: [0 * cues[:, None]])
    final_reward(behavior, game)
    assert (score(exported("Match"), game, episodes=640) > LEARNED) == autoregressive


@pytest.mark.slow
def test_cpc_learns_to_predict_while_hallway_is_solved():
    ready(
        "ppo/hallway.yaml",
        "hallway",
        hyperparameters={"cpc_weight": 0.1, "cpc_horizon": 3},
        max_steps=30_000,
    )
    assert curve("results/ppo/Hallway")[-1] >= SCENES["hallway"].solved
    assert curve("results/ppo/Hallway", "Losses/CPC Loss")[-1] < np.log(2)  # half of guessing's


@pytest.mark.parametrize("trainer", ["a2c", "dqn", "xqc", "appo", "impala", "dreamer"])
def test_one_word_changes_the_trainer_on_every_kind_of_game(trainer, caplog):
    behavior = small(max_steps=300, hyperparameters={"epsilon": 0.1, "num_epoch": 1}) | {
        "trainer_type": trainer
    }
    del behavior["threaded"]
    if trainer in ("dqn", "xqc", "dreamer"):
        behavior["hyperparameters"] |= {"buffer_init_steps": 250, "steps_per_update": 25}
    games = {TILTYARD: ["scene", "maze"], "gym:CartPole-v1": [], "pettingzoo:mpe2.simple_v3": []}
    with caplog.at_level(logging.WARNING):
        for game, arguments in games.items():
            sections = {
                "env_settings": {"env_args": arguments},
                "checkpoint_settings": {"force": True},
            }
            learner = only_learner(train({"default_settings": behavior}, game=game, **sections))
            assert learner.policy_version > 0
    assert ("epsilon is not a setting, and is ignored" in caplog.text) == (trainer != "appo")


@pytest.mark.parametrize(
    ("behavior", "message"),
    [
        (
            small("dqn", network_settings={"autoregressive": True}),
            "treat the branches as independent",
        ),
        (small(hyperparameters={"cpc_weight": 0.1}), "predicts from memory"),
        (small("sac", hyperparameters={"n_step": 20}), "cuts every return short"),
        (small("impala", hyperparameters={"burn_in": 2}), "warms up the one memory"),
        (small("dreamer", time_horizon=8), "what dreamer can learn to remember"),
        (
            small(
                hyperparameters={"end_of_episode_bootstrap": "all"},
                reward_signals={"discriminator": {"examples_path": "x"}},
            ),
            "discards the final",
        ),
        (small("dreamer", behavioral_cloning={"demo_path": "x"}), "only in imagination"),
        (
            small("dreamer", reward_signals={"extrinsic": {}, "rnd": {"gamma": 0.5}}),
            "share one gamma",
        ),
        (small("dreamer", network_settings={"action_std": "free"}), "varies their spread"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(behavior, message):
    with pytest.raises(TiltyardError, match=message):
        load_settings([{"default_settings": behavior}])


@pytest.mark.parametrize(
    ("first", "second"),
    [("ppo", "dqn"), ("dqn", "a2c"), ("appo", "appo"), ("ppo", "xqc"), ("xqc", "ppo")],
)
def test_an_actor_moves_between_algorithms_and_onto_a_shared_critic(first, second):
    final_reward(small(first, max_steps=3000), Match(DISCRETE))
    sharing = {"hyperparameters": {"shared_critic": True}} if second not in ("dqn", "xqc") else {}
    start = {"initialize_from": "ppo", "run_id": "next"}
    train(
        {"default_settings": small(second, max_steps=0, **sharing)},
        game=Match(DISCRETE),
        checkpoint_settings=start,
    )
    assert (
        score(OnnxPolicy(Path("results/next/Match.onnx"), deterministic=True), Match(DISCRETE)) == 1
    )


@pytest.mark.parametrize("trainer", ["appo", "dqn", "xqc"])
def test_a_signal_can_be_added_on_resuming(trainer):
    def heads(**signals):
        behavior = small(trainer, reward_signals={"extrinsic": {}, **signals})
        run = train(
            {"default_settings": behavior},
            game=Match(DISCRETE),
            checkpoint_settings={"resume": bool(signals)},
        )
        return {
            k: v
            for k, v in only_learner(run).algorithm.state_dict().items()
            if "heads.extrinsic" in k
        }

    torch.testing.assert_close(heads(), heads(rnd={}))
