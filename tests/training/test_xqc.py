"""XQC learns from each kind of sensor, and its exported model plays what it learned."""

import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.helpers import (
    CONTINUOUS,
    DISCRETE,
    HYBRID,
    Match,
    curve,
    only_learner,
    record_expert,
    score,
    small,
    train,
)
from tests.training.tasks import EYE, LEARNED, MEMORY, exported, final_reward, lit_half
from tests.training.test_more_learning import Repaid
from tests.training.variety import collect, learn_from, make_learner
from tiltyard import ActionSpec, ObservationSpec
from trainers.algorithms.parts.critic_inputs import as_one_batch
from trainers.engine.step import Compute
from trainers.experience import keys
from trainers.rollout.policies import OnnxPolicy
from trainers.rollout.policy import ActorPolicy


def among_decoys(cues):
    rows, random = np.zeros((len(cues), 3, 2)), np.random.default_rng(0)
    rows[:, :, 1] = -1
    rows[np.arange(len(cues)), random.integers(3, size=len(cues))] = np.c_[cues, np.ones(len(cues))]
    return [rows]


def by_goal(cues, random=np.random.default_rng(0)):  # noqa: B008
    goal = random.integers(2, size=len(cues))
    return [np.c_[cues * (2 * goal - 1)], np.eye(2)[goal]]


SENSORS = {
    "far from zero": ((ObservationSpec((1,)),), lambda cues: [100 + cues[:, None]]),
    "camera": ((ObservationSpec((1, 20, 20), dtype="uint8"),), lambda cues: lit_half(cues, 20)),
    "entities": ((ObservationSpec((3, 2)),), among_decoys),
    "goal": ((ObservationSpec((1,)), ObservationSpec((2,), goal=True)), by_goal),
}


@pytest.mark.parametrize("sensor", SENSORS)
def test_every_kind_of_sensor(sensor):
    game = Match(HYBRID, *SENSORS[sensor])
    behavior = small(
        "xqc",
        max_steps=5000,
        hyperparameters={"steps_per_update": 4 if sensor == "far from zero" else 8},
    )
    learner = only_learner(train({"default_settings": behavior}, game=game))
    assert score(exported("Match"), game) > LEARNED
    steps, nothing = game.reset()[game.name], np.zeros((32, 0), np.float32)
    model = OnnxPolicy(Path("results/ppo/Match.onnx"), deterministic=True)
    live = ActorPolicy(learner.actor, Compute(), deterministic=True)(steps, nothing)
    for name, values in model(steps, nothing).items():
        np.testing.assert_allclose(values, live[name], atol=1e-3)


def in_static(cues, random=np.random.default_rng(0)):  # noqa: B008
    """One of 144 squares shows the cue, and the others flicker."""
    squares = random.integers(2, size=(len(cues), 1, 12, 12), dtype=np.uint8)
    squares[:, 0, 5, 5] = cues > 0
    return [255 * squares.repeat(3, axis=2).repeat(3, axis=3)]


def in_a_crowd(cues, random=np.random.default_rng(0)):  # noqa: B008
    """Each entity has a flag and a cue, among much noise. Only the flagged one's is right."""
    rows, flagged = random.normal(0, 1, (len(cues), 4, 24)), random.integers(4, size=len(cues))
    rows[:, :, 0], rows[:, :, 1] = -1, random.choice([-1, 1], (len(cues), 4))
    rows[np.arange(len(cues)), flagged, :2] = np.c_[np.ones(len(cues)), cues]
    return [rows]


@pytest.mark.parametrize("is_trained", [True, False])
@pytest.mark.parametrize(
    ("sensor", "show"),
    [(EYE, in_static), ((ObservationSpec((4, 24)),), in_a_crowd)],
    ids=["camera", "entities"],
)
def test_an_encoder_learns_what_an_untrained_one_hides(sensor, show, is_trained, monkeypatch):
    if not is_trained:
        monkeypatch.setattr("trainers.algorithms.xqc._ENCODER_STEP", 0)
    game = Match(DISCRETE, sensor, show)
    train({"default_settings": small("xqc", max_steps=8000 if sensor is EYE else 5000)}, game=game)
    earned = score(exported("Match"), game)
    assert earned > LEARNED if is_trained else earned < 0.6, earned


def test_an_encoder_is_not_driven_to_shift_or_scale_one_end_of_the_returns():
    now, later = torch.randn(2, 32, 5, generator=torch.manual_seed(0)).unbind()
    both = as_one_batch(now.requires_grad_(), later, None, 1)
    torch.testing.assert_close(both, torch.cat([now, later]))
    normed = torch.nn.functional.batch_norm(both, None, None, training=True)
    (gradient,) = torch.autograd.grad((normed[:32] - 3).pow(4).mean(), now)
    assert gradient.abs().max() > 0.1
    for direction in (torch.ones(32, 5), now):
        assert (gradient * direction).sum(dim=0).abs().max() < 1e-3


@pytest.mark.parametrize("remembers", [True, False])
def test_memory_and_its_absence(remembers):
    behavior = small("xqc", max_steps=8000, network_settings=MEMORY if remembers else {})
    final_reward(behavior, Match(DISCRETE, delay=2))
    reward = score(exported("Match"), Match(DISCRETE, delay=2))
    assert reward > LEARNED if remembers else reward < 0.3


class Masked(Match):
    """A third choice would pay most, but is closed whenever the cue is -1."""

    def reset(self):
        report = super().reset()
        report[self.name].action_mask[:, 2] = self.cues > 0
        return report

    def step(self, actions):
        third, cues = actions[self.name].discrete[:, 0] == 2, self.cues
        assert not (third & (cues < 0)).any()
        report = super().step(actions)
        report[self.name].reward[: len(cues)][third] = 3
        return report


def test_masks():
    assert final_reward(small("xqc", max_steps=3000), Masked(ActionSpec(0, (3,)))) > 1.6  # of 2


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_the_rewards_size_does_not_matter(scale):
    game = Repaid(lambda earned, _: scale * earned, CONTINUOUS)
    assert final_reward(small("xqc", max_steps=4000), game) > LEARNED * scale


def test_a_value_that_runs_on_past_time_limits_fits_in_the_critics_range():
    class Steady(Match):
        """Pays 1 a step, and is cut off after 4. With γ = 0.95 that is worth 20."""

        def step(self, actions):
            (steps,) = super().step(actions).values()
            steps.reward[: len(self.ids)] = 1
            steps.truncated[:], steps.terminated[:] = steps.terminated, False
            return {self.name: steps}

    signals = {"extrinsic": {"gamma": 0.95}}
    behavior = small("xqc", max_steps=3000, summary_freq=1000, reward_signals=signals)
    behavior["hyperparameters"] |= {"tau": 0.5, "learning_rate": 0.02, "n_step": 4}
    train({"default_settings": behavior}, game=Steady(DISCRETE, delay=3))
    assert curve("results/ppo/Match", "Policy/Extrinsic Value")[-1] == pytest.approx(20, abs=1)


def test_gail_alone():
    record_expert(Match(DISCRETE, agents=1), "shown.demo", 40)
    gail = {
        "demo_path": "shown.demo",
        "use_actions": True,
        "learning_rate": 3e-3,
        "network_settings": {"hidden_units": 16},
    }
    behavior = small("xqc", max_steps=5000, reward_signals={"gail": gail})
    assert final_reward(behavior, Match(DISCRETE)) > LEARNED


@pytest.mark.parametrize("fewest", [None, 2])
def test_spare_time_goes_on_more_updates_up_to_a_limit(fewest):
    class Patient(Match):
        def step(self, actions):
            time.sleep(0.1)
            return super().step(actions)

    tuning = {"steps_per_update": 32, "fewest_steps_per_update": fewest}
    behavior = small("xqc", max_steps=640, threaded=True, hyperparameters=tuning)
    algorithm = only_learner(train({"default_settings": behavior}, game=Patient())).algorithm
    updates = algorithm.critic_optimizer.steps
    assert 20 < updates <= 320 if fewest else updates == 20


@pytest.mark.parametrize("case", ["xqc", "xqc-memory"])
def test_the_policy_learns_from_the_rows_that_the_critics_have_just_fitted(case):
    learner, read = make_learner(case), []
    for name in ("gradient_step", "policy_step"):
        setattr(
            learner.algorithm,
            name,
            lambda batch: (
                read.append(batch.again(batch.given)[keys.ROW][:16].tolist())
                or {"Loss": torch.zeros(())}
            ),
        )
    learn_from(learner, collect(learner))
    by_critics = [rows for rows, following in pairwise(read) if rows == following]
    assert len(by_critics) >= 5 and by_critics[0] != by_critics[1]
