"""Exploration finds what step-by-step noise does not, and none of it is in the exported model."""

import numpy as np
import pytest
import torch

from envs_api.environment import Environment
from tests.helpers import (
    CONTINUOUS,
    HYBRID,
    Match,
    only_learner,
    random_steps,
    score,
    small,
    spec_of,
    train,
)
from tests.training.tasks import LEARNED, exported, final_reward
from tests.training.variety import learner_for
from tiltyard import Actions, ActionSpec, BehaviorSpec, ObservationSpec, Steps
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.device import CPU
from trainers.rollout.exploration import HeldActions


class Corridor(Environment):
    """Only the far end pays, 20 steps away, and an episode lasts 30."""

    name = "Corridor?team=0"
    spec = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(0, (3,)))

    def __init__(self, agents=16):
        super().__init__()
        self.place, self.age = np.zeros((2, agents))

    def _steps(self, **columns):
        return Steps.of(self.spec, np.arange(len(self.age)), [self.place[:, None] / 10], **columns)

    def reset(self):
        self.place[:], self.age[:] = 0, 0
        return {self.name: self._steps()}

    def step(self, actions):
        self.place += actions[self.name].discrete[:, 0] - 1
        self.age += 1
        over = (arrived := self.place >= 20) | (self.age == 30)
        endings = self._steps(reward=1.0 * arrived, terminated=arrived, truncated=over & ~arrived)
        self.place[over], self.age[over] = 0, 0
        return {self.name: Steps.concatenate([endings[over], self._steps()])}


def test_held_actions_teach_a_task_whose_reward_a_random_walk_never_reaches():
    random = np.random.default_rng(0)
    assert score(lambda steps: Actions.random(steps, random), Corridor()) == 0
    tuning = {"buffer_init_steps": 2000, "n_step": 3}
    final_reward(small("xqc", max_steps=9000, hyperparameters=tuning), Corridor())
    assert score(exported("Corridor"), Corridor()) > LEARNED


class Counted(Match):
    """Notes the step of each reset that the trainer asks for."""

    def __init__(self, delay, noise):
        super().__init__(CONTINUOUS, delay=delay, agents=8)
        self.noise = noise
        self.resets_at, self.steps, self.is_stepping = [], 0, False

    def reset(self):
        self.resets_at += [] if self.is_stepping else [self.steps]
        return super().reset()

    def step(self, actions):
        self.steps, self.is_stepping = self.steps + 8, True
        steps = super().step(actions)
        self.is_stepping = False
        steps[self.name].reward[:8] += self.noise * self.random.random(8)
        return steps


@pytest.mark.parametrize(
    ("delay", "noise", "resets"), [(10**6, 1, 3), (10**6, 0, 0), (10**6, -1, 0), (2, 1, 0)]
)
def test_long_episodes_are_cut_short_at_first_so_that_it_sees_many_starts(delay, noise, resets):
    tuning = {"buffer_init_steps": 200, "steps_per_update": 50}
    settings = small("xqc", max_steps=4000, time_horizon=4, hyperparameters=tuning)
    train({"default_settings": settings}, game=(game := Counted(delay, noise)))
    assert sum(0 < at < 4000 for at in game.resets_at) == resets


def play_held(scale, agents=600, steps=60):
    """Which agents were said to explore, and which had an action replaced."""
    random, spec, slots = np.random.default_rng(0), spec_of(), np.arange(agents)
    held, changed = HeldActions(spec.actions, random), np.zeros(agents, bool)
    for step in range(steps):
        seen = random_steps(spec, slots, random)
        actions = Actions.random(seen, random)
        before = actions.continuous.copy()
        exploring, _ = held.apply(actions, seen, slots, np.full(agents, step == 0), scale)
        changed |= (actions.continuous != before).any(axis=1)
        for branch, part in enumerate(spec.actions.branch_slices):
            assert seen.action_mask[slots, part.start + actions.discrete[:, branch]].all()
        assert abs(actions.continuous).max() <= 1
    return exploring, changed


def test_a_stored_return_stops_before_a_random_action():
    def spans(exploration):
        tuning = {"exploration": exploration, "buffer_init_steps": 1000, "steps_per_update": 100}
        settings = small("xqc", max_steps=1100, time_horizon=8, hyperparameters=tuning)
        game, start = Match(CONTINUOUS, delay=7), {"force": True}
        run = train({"default_settings": settings}, game=game, checkpoint_settings=start)
        buffer = only_learner(run).algorithm.replay
        left = buffer.column(keys.STEPS_LEFT, buffer.held).reshape(-1, 9)
        assert (left[:, :-1] > 0).all() and not left[:, -1].any()
        return (left == np.arange(9)[::-1]).all(axis=1).mean()

    assert spans(0) == 1 and 0.4 < spans(1) < 0.7


def test_held_actions_respect_masks_and_leave_half_of_the_episodes_alone():
    exploring, changed = play_held(1)
    assert 0.44 < exploring.mean() < 0.56
    assert changed[exploring].mean() > 0.4 and not changed[~exploring].any()
    assert not np.any(play_held(0))


@pytest.mark.parametrize("signal", ["rnd", "curiosity"])
def test_a_strong_bonus_does_not_drown_the_games_reward(signal):
    bonus = {"strength": 1000, "network_settings": {"hidden_units": 16}}
    signals = {"extrinsic": {"strength": 0.01}, signal: bonus}
    final_reward(small("xqc", max_steps=4000, reward_signals=signals), Match(CONTINUOUS))
    assert score(exported("Match"), Match(CONTINUOUS)) > LEARNED


@pytest.mark.parametrize("order", [("extrinsic", "rnd"), ("rnd", "extrinsic")])
def test_a_bonus_without_weight_is_left_out_of_the_updates(order):
    signals = {name: {"gamma": 0.5 if name == "rnd" else 0.9} for name in order}
    run = train(
        {"default_settings": small("xqc", max_steps=3000, reward_signals=signals)}, game=Match()
    )
    xqc = only_learner(run).algorithm
    assert score(exported("Match"), Match()) > LEARNED
    batch = Tensors(xqc.pacer.sample().drawn(), CPU)
    loss, results = xqc.loss(batch)
    heads = [xqc.q1.heads[name].weight for name in ("extrinsic", "rnd")]
    paid, bonus = torch.autograd.grad(loss, heads, allow_unused=True)
    assert paid.any() and bonus is None and list(results) == ["Policy/Extrinsic Value"]
    assert xqc.signals.discounts(torch.tensor([False])).item() == pytest.approx(0.9)


def test_past_mastery_the_sampled_export_makes_no_mistakes():
    final_reward(small("xqc", max_steps=8000), Match(HYBRID))
    assert score(exported("Match"), Match(HYBRID), 2000) > 0.99


@pytest.mark.parametrize(("changes", "last_cap"), [({}, 2e-4), ({"self_play": {}}, 0.1)])
def test_everything_anneals_but_the_entropy_of_rivals(changes, last_cap):
    tuning = {"n_step": 6, "final_n_step": 1}
    signals = {"extrinsic": {}, "rnd": {}}
    behavior = small("xqc", hyperparameters=tuning, reward_signals=signals, **changes)
    annealing = learner_for(spec_of(), behavior).algorithm.annealing

    def at(step):
        annealing.follow(step, 0)
        return annealing.n_step, annealing.bonus_weights.sum(), annealing.log_alpha_cap.exp()

    assert at(0) == pytest.approx((6, 0.3, 0.1))
    assert at(400) == pytest.approx((1, 0, last_cap), rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "step", "updates", "std"),
    [
        ({}, 0, 0, 0.4),
        ({}, 160, 0, 0.15),
        ({"max_steps": 10**9}, 10**5, 12_000, 0.15),
        ({"self_play": {}}, 0, 0, 0.15),
        ({"hyperparameters": {"target_std": 0.45}}, 0, 0, 0.45),
    ],
)
def test_continuous_actions_begin_wide_and_narrow_early(changes, step, updates, std):
    annealing = learner_for(
        spec_of(actions=CONTINUOUS), small("xqc", **changes)
    ).algorithm.annealing
    annealing.follow(step, updates)
    each = torch.distributions.Normal(0, std).entropy().item()
    assert annealing.continuous_entropy == pytest.approx(CONTINUOUS.continuous * each, rel=1e-4)


def test_a_relative_bonus_still_pays_for_novelty_once_its_network_has_learned():
    def bonuses(relative):
        rnd = {"relative": relative, "learning_rate": 0.01, "network_settings": {"hidden_units": 8}}
        settings = small("xqc", max_steps=3000, reward_signals={"extrinsic": {}, "rnd": rnd})
        run = train(
            {"default_settings": settings}, game=Match(), checkpoint_settings={"force": True}
        )
        *_, signal = only_learner(run).algorithm.signals
        seen = AgentBuffer({keys.observation(0): np.float32([[-1], [1], [1.3]])})
        *known, novel = signal.reward(Tensors(seen, CPU)).tolist()
        return min(known), novel

    known, novel = bonuses(relative=True)
    assert known < 0.3 and novel == 1 and bonuses(relative=False)[1] < 0.1
