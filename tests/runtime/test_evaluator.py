"""A run hands over the best that it learned, and luck decides nothing."""

import os
import re
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import tiltyard as api
from envs_api.environment import Environment
from tests.helpers import (
    DISCRETE,
    Match,
    Noise,
    curve,
    only_behavior,
    only_learner,
    record_expert,
    score,
    small,
    spec_of,
    train,
)
from tiltyard import ActionSpec, BehaviorSpec, ObservationSpec, Steps
from trainers.algorithms.ppo import PPO
from trainers.cli.main import tiltyard
from trainers.rollout.policies import OnnxPolicy, trained_policy
from trainers.storage.checkpoints import list_checkpoints
from trainers.storage.starting import load_checkpoint

pytestmark = pytest.mark.usefixtures("show_progress")

RUN = Path("results/ppo")
RESUME = {"checkpoint_settings": {"resume": True}}


def earns(source, game=None):
    """In sampled play."""
    source = Path(source)
    policy = (
        OnnxPolicy(source, deterministic=False)
        if source.suffix == ".onnx"
        else trained_policy(source, None, None, deterministic=False)
    )
    return score(policy, game or Match(DISCRETE, seed=5), 500)


def newest(behavior="Match"):
    return list_checkpoints(RUN / behavior)[-1][1]


def ships_the_newest(behavior="Match"):
    models = RUN / f"{behavior}.onnx", RUN / f"{behavior}-best.onnx"
    return {path.read_bytes() for path in models} == {
        newest(behavior).with_suffix(".onnx").read_bytes()
    }


@pytest.fixture
def ruin(monkeypatch):
    """From the given step on, PPO's updates leave a policy that plays at random."""

    def from_step(ruined_at):
        def update(self, step):
            if step < ruined_at:
                yield from learn(self, step)
                return
            self.actor.logits.weight.detach().zero_()
            self.actor.logits.bias.detach().zero_()
            self.buffer.clear()

        monkeypatch.setattr(PPO, "update", update)

    learn = PPO.update
    return from_step


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("ruined_at", [3100, 4500, 5850], ids=["early", "late", "last update"])
def test_training_past_a_collapse_gives_the_good_model(ruined_at, threaded, ruin, caplog):
    ruin(ruined_at)
    behavior = small(max_steps=6000, summary_freq=1000, threaded=threaded)
    train({"default_settings": behavior}, game=Match(DISCRETE))
    assert earns(newest()) < 0.1
    for source in (
        RUN / "Match.onnx",
        RUN / "Match-best.onnx",
        RUN,
        RUN / "Match-best.safetensors",
    ):
        assert earns(source) > 0.8
    said = re.search(
        r"has collapsed. It earns (\S+) .* the best, of step \d+, earns (\S+)", caplog.text
    )
    assert float(said[1]) < 0.3 and float(said[2]) > 0.8
    assert "The exported model is from before that" in caplog.text


def test_the_best_is_a_whole_checkpoint_and_resuming_goes_on_from_the_newest(ruin):
    ruin(3100)
    last = only_learner(train({"default_settings": small(max_steps=4500)}, game=Match(DISCRETE)))
    assert (
        load_checkpoint(RUN / "Match-best.onnx").tensors.keys() == last.checkpoint().tensors.keys()
    )
    for number, source in enumerate(
        ["ppo", "ppo/Match-best.onnx", f"{RUN}/Match-best.safetensors"]
    ):
        assert tiltyard(["export", source, "--out", f"{number}.onnx"]) == 0
        start = {"run_id": f"from-{number}", "initialize_from": source}
        behavior = {"default_settings": small(max_steps=0)}
        train(behavior, game=Match(DISCRETE), checkpoint_settings=start)
        assert earns(f"{number}.onnx") > 0.8 and earns(f"results/from-{number}/Match.onnx") > 0.8
    assert api.load_policy(RUN).act([[[1.0]]]).discrete.tolist() == [[1, 1]]
    resumed = train({"default_settings": small(max_steps=5500)}, game=Match(DISCRETE), **RESUME)
    assert only_learner(resumed).first_step == last.step
    assert earns(newest()) < 0.1 and earns(RUN / "Match.onnx") > 0.8


def test_a_run_that_is_stopped_in_a_collapse_ships_the_best_and_one_that_recovers_the_newest(
    ruin, monkeypatch
):
    class Stopped(Match):
        played = 0

        def step(self, actions):
            self.played += len(self.ids)
            if self.played > 6000:
                raise KeyboardInterrupt
            return super().step(actions)

    ruin(3100)
    constant = small(max_steps=12_000, hyperparameters={"learning_rate_schedule": "constant"})
    assert train({"default_settings": constant}, game=Stopped(DISCRETE)).interrupted
    assert earns(newest()) < 0.1 and earns(RUN / "Match.onnx") > 0.8
    ruin(10**9)
    run = train({"default_settings": constant}, game=Match(DISCRETE), **RESUME)
    assert ships_the_newest() and "collapse" not in only_behavior(run).diagnostics.diagnoses


def test_the_games_reward_does_not_judge_a_run_that_seeks_something_else():
    record_expert(Match(DISCRETE), "shown", episodes=100)
    signals = {"gail": {"demo_path": "shown", "use_actions": True, "learning_rate": 3e-3}}
    train({"default_settings": small(max_steps=6000, reward_signals=signals)}, game=Reversed(0))
    assert earns(RUN / "Match.onnx") > 0.7 > earns(RUN / "Match-best.onnx")


class Lucky(Match):
    """For a stretch of the run it pays more, whatever the policy does."""

    def __init__(self, stretch, seed):
        super().__init__(DISCRETE, seed=seed)
        self.stretch, self.played = stretch, 0

    def step(self, actions):
        report, self.played = super().step(actions), self.played + len(self.ids)
        noise = self.random.normal(0, 0.3, len(self.ids)) + 0.4 * (self.played in self.stretch)
        report[self.name].reward[: len(self.ids)] += noise
        return report


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rate", [0, 3e-3], ids=["an equal policy", "a better one"])
def test_a_lucky_score_does_not_displace(rate, seed):
    behavior = small(max_steps=5000, summary_freq=500, hyperparameters={"learning_rate": rate})
    train({"default_settings": behavior}, game=Lucky(range(1000, 3000), seed), seed=seed)
    rewards = curve(RUN / "Match")
    assert max(rewards[:6]) > rewards[-1] + 0.15 and ships_the_newest()


class Reversed(Match):
    """After `steps` it pays at most 0, and for the opposite."""

    def __init__(self, steps):
        super().__init__(DISCRETE)
        self.left = steps

    def step(self, actions):
        report, self.left = super().step(actions), self.left - len(self.ids)
        if self.left < 0:
            report[self.name].reward[:] = -report[self.name].reward - 1
        return report


@pytest.mark.parametrize("resumes", [False, True])
def test_scores_start_over_when_the_games_own_code_changes_its_reward(resumes, caplog):
    game, sections = Reversed(1500), RESUME if resumes else {}
    if resumes:
        train({"default_settings": small(max_steps=1200)}, game=game)
    run = train({"default_settings": small(max_steps=9000)}, game=game, **sections)
    assert "as if the game had changed" in caplog.text
    assert earns(RUN / "Match-best.onnx", Reversed(0)) > -0.3 and ships_the_newest()
    assert not only_behavior(run).diagnostics.diagnoses


def test_scores_start_over_with_a_lesson_and_with_the_games_settings(ruin, caplog):
    until = {"behavior": "Match", "measure": "progress", "threshold": 0.8}
    lessons = [{"name": "A", "value": 0, "completion_criteria": until}, {"name": "B", "value": 1}]
    ruin(3100)
    settings = {"default_settings": small(max_steps=6000)}
    train(
        settings, {"environment_parameters": {"x": {"curriculum": lessons}}}, game=Match(DISCRETE)
    )
    assert load_checkpoint(RUN / "Match-best.onnx").state["step"] >= 4800
    train(settings, game=Match(DISCRETE), checkpoint_settings={"force": True})
    for x, steps, game in (
        (1, 6000, Match(DISCRETE)),
        (2, 7000, Match(DISCRETE)),
        (3, 8000, Reversed(0)),
    ):
        changed = {"default_settings": {"max_steps": steps}, "environment_parameters": {"x": x}}
        train(settings, changed, game=game, **RESUME)
        assert caplog.text.count("settings have changed") == x
        assert ships_the_newest() if x == 3 else earns(RUN / "Match.onnx") > 0.8


def test_weights_that_have_diverged_never_become_the_best(monkeypatch):
    def update(self, step, learn=PPO.update):
        yield from learn(self, step)
        if step > 2800:
            self.optimizer.first_moment[-1] = torch.nan

    monkeypatch.setattr(PPO, "update", update)
    with pytest.raises(api.TiltyardError, match="not finite"):
        train({"default_settings": small(max_steps=3000)}, game=Match(DISCRETE))
    best = load_checkpoint(RUN / "Match-best.onnx")
    assert not best.first_not_finite() and earns(RUN / "Match-best.onnx") > 0.8


def test_one_behaviors_evaluations_let_anothers_long_episodes_end():
    class Both(Environment):
        games = Match(DISCRETE, agents=2), Noise(spec_of(), agents=1, length=400)

        def reset(self):
            return self.games[0].reset() | self.games[1].reset()

        def step(self, actions):
            return self.games[0].step(actions) | self.games[1].step(actions)

    run = train(
        {"behaviors": {"Match": small("dqn", max_steps=4000), "Noise": small(max_steps=2000)}},
        game=Both(),
    )
    assert len(run.behaviors["Noise"].reporter._recent_rewards) >= 4


def test_exploration_is_no_part_of_a_score(caplog):
    exploring = small("dqn", max_steps=6000, hyperparameters={"exploration_final": 0.8})
    exploring["early_stopping"] = {"target_reward": 0.99}
    learner = only_learner(train({"default_settings": exploring}, game=Match(DISCRETE)))
    assert max(curve(RUN / "Match")) < 0.5 and learner.step < 6000
    assert "1.000 has reached the target" in caplog.text and earns(RUN / "Match.onnx") == 1


def test_a_target_that_only_luck_has_reached_does_not_stop_a_run_and_is_said(caplog):
    behavior = small(max_steps=3000, summary_freq=320, hyperparameters={"learning_rate": 0})
    behavior["early_stopping"] = {"target_reward": 0.1}
    learner = only_learner(train({"default_settings": behavior}, game=Lucky(range(620, 961), 0)))
    assert max(curve(RUN / "Match")) > 0.1 and learner.step >= 3000
    assert "has not reached its target_reward of 0.1" in caplog.text


class FlatteredAtFirst(Match):
    """Episodes of 20 steps that pay 1, but for those between its second reset and its third."""

    def __init__(self):
        super().__init__(DISCRETE, delay=19)
        self.resets = 0

    def reset(self):
        self.resets += getattr(self, "age", 0) <= self.delay  # not an episode's own end
        return super().reset()

    def step(self, actions):
        report = super().step(actions)
        report[self.name].reward[:] = report[self.name].terminated * (self.resets != 2)
        return report


def test_a_target_that_fresh_episodes_missed_once_is_soon_tried_again(caplog):
    behavior = small(max_steps=20_000, summary_freq=700, early_stopping={"target_reward": 0.9})
    game = FlatteredAtFirst()
    learner = only_learner(train({"default_settings": behavior}, game=game))
    assert game.resets > 3 and "has reached the target" in caplog.text
    assert learner.step < 4000


@pytest.mark.usefixtures("show_progress")
def test_a_policy_whose_episodes_have_outgrown_the_run_is_scored_on_fresh_ones(caplog):
    behavior = {"trainer_type": "auto", "max_steps": 5000}
    run = train({"default_settings": behavior}, game="gym:CartPole-v1")
    played = api.evaluate(RUN / "CartPole-v1.onnx", "gym:CartPole-v1", episodes=10)
    reported = only_behavior(run).evaluator.shipped.mean
    assert reported == pytest.approx(played["CartPole-v1"]["mean"], rel=0.25) and reported > 80
    assert "its score is" in caplog.text and "while it trained" not in caplog.text


class Higher(Environment):
    """Two teams each pick 0 or 1, and the higher pick wins. Equal policies always earn 0."""

    spec = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(0, (2,)))
    names, ids = ("Pick?team=0", "Pick?team=1"), np.arange(16)

    def _steps(self, **columns):
        return Steps.of(self.spec, self.ids, [np.ones((16, 1))], **columns)

    def reset(self):
        return {name: self._steps() for name in self.names}

    def step(self, actions):
        first, second = (actions[name].discrete[:, 0] for name in self.names)
        over = np.ones(16, bool)
        return {
            name: Steps.concatenate([self._steps(reward=won, terminated=over), self._steps()])
            for name, won in zip(self.names, (first - second, second - first), strict=True)
        }


@pytest.mark.parametrize("ruined_at", [4500, 10**9])
def test_under_self_play_the_best_is_the_one_that_wins_head_to_head(ruined_at, ruin):
    ruin(ruined_at)
    behavior = small(max_steps=6000, self_play={"save_steps": 500, "swap_steps": 100})
    train({"default_settings": behavior}, game=Higher())
    picks = api.load_policy(RUN / "Pick.onnx", deterministic=False).act([np.ones((500, 1))])
    assert picks.discrete.mean() > 0.9 and ships_the_newest("Pick") == (ruined_at > 6000)


EVALUATED = small(max_steps=3000, evaluation={"interval": 1000, "episodes": 4})


def test_evaluation_in_a_second_copy_leaves_training_as_it_was():
    plain = train({"default_settings": small(max_steps=3000)}, game="gym:CartPole-v1")
    sections = {"checkpoint_settings": {"run_id": "watched"}}
    watched = train({"default_settings": EVALUATED}, game="gym:CartPole-v1", **sections)
    weights = [only_learner(run).actor.parameters() for run in (plain, watched)]
    assert all(map(torch.equal, *weights))
    scores = curve("results/watched/CartPole-v1", "Evaluation/Mean Reward")
    assert len(scores) == 3 and max(scores) > 30


def test_evaluation_needs_no_second_copy():
    api.train({"default_settings": EVALUATED}, env=gymnasium.make("CartPole-v1"), seed=1)
    assert len(curve(RUN / "CartPole-v1", "Evaluation/Mean Reward")) == 3


class Fragile(gymnasium.Env):
    """Its first copy in another process fails."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, fault, trainer):
        self.fault = fault if os.getpid() != trainer and not Path("failed").exists() else None

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.fault:
            Path("failed").touch()
            {"crash": lambda: os._exit(9), "hang": lambda: time.sleep(600)}[self.fault]()
        return np.zeros(1, np.float32), float(action), True, False, {}


@pytest.mark.parametrize(
    ("fault", "said"), [("crash", "exit code 9"), ("hang", "no answer"), ("raise", "KeyError")]
)
def test_a_fault_in_an_evaluations_game_costs_only_that_evaluation(fault, said, caplog):
    settings = {"default_settings": EVALUATED | {"max_steps": 2000}}
    settings["env_settings"] = {"timeout_wait": 10 if fault == "hang" else 60}
    api.train(settings, env=Fragile, env_args={"fault": fault, "trainer": os.getpid()})
    assert caplog.text.count("was not evaluated") == 1 and said in caplog.text
    assert len(curve(RUN / "Fragile", "Evaluation/Mean Reward")) == 1


def test_a_run_that_is_stopped_reports_the_score_of_the_model_that_it_ships(monkeypatch):
    update = PPO.update

    def ruin_and_stop(self, step):
        yield from update(self, step)
        if step > 2500:
            for parameter in self.actor.parameters():
                parameter.data.zero_()
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(PPO, "update", ruin_and_stop)
    run = train({"default_settings": small(max_steps=10**6)}, game=Match(DISCRETE))
    measured = earns(RUN / "Match.onnx")
    assert run.interrupted and measured > 0.7
    assert only_behavior(run).evaluator.shipped.mean == pytest.approx(measured, abs=0.25)
