"""Each planted mistake brings its diagnosis, and a healthy run brings none."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from envs_api.environment import Outcome
from tests.helpers import (
    CAMERA,
    CONFIG,
    CONTINUOUS,
    DISCRETE,
    VECTOR,
    Match,
    Noise,
    only_behavior,
    only_learner,
    small,
    spec_of,
    train,
    write_config,
    write_noise_demo,
)
from tiltyard import ActionSpec, ObservationSpec
from trainers.algorithms.parts.update_figures import explained_variance, policy_change
from trainers.cli.main import learn, tiltyard
from trainers.experience.scores import Score
from trainers.settings.advice import cannot_learn
from trainers.settings.loading import load_settings


class Faulty(Noise):
    """`fault(steps, clock)` changes each report."""

    def __init__(self, fault, *sensors, actions=DISCRETE, **options):
        super().__init__(spec_of(*sensors, actions=actions), agents=16, **options)
        self.fault = fault

    def _steps(self, **columns):
        self.fault(steps := super()._steps(**columns), self.clock)
        return steps


def healthy(steps, clock):
    pass


def timing_out(steps, clock):
    steps.truncated[:], steps.terminated[:] = steps.terminated, False


def paying(reward):
    return lambda steps, clock: steps.reward.fill(reward)


def observing(change):
    def fault(steps, clock):
        steps.observations[-1][:] = change(steps.observations[-1], clock)

    return fault


def diagnosed(game, trainer="ppo", sections=None, **changes):
    behavior = small(trainer, **{"max_steps": 4000, "summary_freq": 1000} | changes)
    run = train({"default_settings": behavior}, game=game, **sections or {})
    return only_behavior(run).diagnostics.diagnoses


NORMALIZED = {"network_settings": {"normalize": True}}
FAST = {"hyperparameters": {"learning_rate": 0.3}}
PLANTED = {
    "no episode": (lambda: Faulty(healthy, length=10**6), {}, "Max Step"),
    "zero reward": (lambda: Faulty(paying(0)), {}, "curiosity"),
    "constant reward": (lambda: Faulty(paying(-1)), {}, "every episode -7"),
    "timeouts": (lambda: Faulty(timing_out), {}, "100% of episodes"),
    "constant input 0": (
        lambda: Faulty(observing(lambda seen, _: np.where([0, 0, 1, 0], 3, seen))),
        {},
        "values at [2]",
    ),
    "constant input 1": (
        lambda: Faulty(observing(lambda seen, _: 0), VECTOR, CAMERA),
        {"max_steps": 1100},
        "--no-graphics",
    ),
    "scale 0": (lambda: Faulty(observing(lambda seen, _: 500 * seen)), {}, "normalize: true"),
    "outlier 0": (
        lambda: Faulty(observing(lambda seen, t: seen + 1e6 * (t == 30) * np.eye(16, 4))),
        NORMALIZED,
        "was once 1e+06",
    ),
    "pinned actions": (
        lambda: Faulty(healthy, actions=CONTINUOUS),
        {"network_settings": {"initial_std": 40}},
        "at their limits",
    ),
    "entropy": (lambda: "gym:CartPole-v1", FAST, "raise beta"),
    "large updates": (lambda: "scene:balance", FAST, "Lower learning_rate from 0.3"),
    "large rate": (
        lambda: Faulty(healthy),
        {"trainer": "sac", "max_steps": 100} | FAST,
        "is usual",
    ),
    "blind critic": (lambda: Faulty(healthy, length=1), {}, "memory"),
    "diverging critic": (
        lambda: Faulty(healthy, length=10**6),
        {"trainer": "dqn", "hyperparameters": {"learning_rate": 300, "tau": 1}},
        "has diverged",
    ),
    "no update": (
        lambda: Faulty(healthy),
        {"hyperparameters": {"buffer_size": 5000}},
        "lower buffer_size",
    ),
    "nothing left": (lambda: Faulty(healthy), {"max_steps": 0}, "Raise max_steps"),
    "group reward": (lambda: "scene:coop", {"max_steps": 1000}, "poca"),
}


@pytest.mark.parametrize("kind", PLANTED)
def test_a_planted_mistake_is_named_once_with_its_remedy(kind, caplog):
    caplog.set_level("WARNING")  # an earlier command may have turned on the closing summary
    game, changes, remedy = PLANTED[kind]
    text = diagnosed(game(), **changes)[kind].text
    assert remedy in text and caplog.text.count(text) == 1


@pytest.mark.parametrize("first_success", [10, 10**6])
def test_a_game_that_reports_no_success_is_believed(first_success):
    game = Faulty(
        lambda _, clock: game.outcomes.append(Outcome("is_success", clock == first_success))
    )
    assert ("no success" in diagnosed(game)) == (first_success > 10)


@pytest.mark.parametrize(("wage", "is_said"), [(-0.1, True), (0.1, False)])
def test_learning_only_to_avoid_a_penalty_counts_as_doing_nothing(wage, is_said):
    def falling_and_then_standing(steps, clock):
        is_early = clock < 60 and game.resets == 1
        steps.reward[:] = 0.1 if is_early and clock < 3 else wage - 10 * is_early * steps.terminated
        if not is_early:
            timing_out(steps, clock)

    game = Faulty(falling_and_then_standing)
    assert ("timeouts" in diagnosed(game, max_steps=8000)) == is_said


def test_a_bonus_that_fades_does_not_excuse_a_game_that_never_pays():
    signals = {"extrinsic": {}, "rnd": {}}
    found = diagnosed(Faulty(paying(0)), "xqc", max_steps=1200, reward_signals=signals)
    assert "add a curriculum" in found["zero reward"].text


@pytest.mark.parametrize(("first_paid", "is_said"), [(2000, False), (3600, True)])
def test_a_reward_that_comes_late_is_waited_for_and_voids_what_was_said(
    first_paid, is_said, caplog, monkeypatch
):
    monkeypatch.setattr("trainers.monitoring.diagnoses._PATIENCE", (1000, 10**5))
    game = Faulty(lambda steps, clock: 16 * clock < first_paid and steps.reward.fill(0))
    assert "zero reward" not in diagnosed(game, max_steps=5000)
    assert ("reward has been 0" in caplog.text) == is_said


@pytest.mark.parametrize(
    ("has_risen", "moved", "is_said"), [(True, 1, False), (True, 60, True), (False, 1, True)]
)
def test_a_skilled_policys_rare_actions_do_not_make_an_update_large(has_risen, moved, is_said):
    behavior = only_behavior(train({"default_settings": small(max_steps=100)}, game=Match()))
    learner, log_ratios = behavior.learner, torch.zeros(100, 1)
    learner.context.scores.has_risen = has_risen
    log_ratios[:moved] = 5
    figures = policy_change(log_ratios, torch.tensor(0.2), None)
    assert figures["Policy/Approximate KL"] > 1
    learner.algorithm.context.metrics.add(figures)
    behavior.diagnostics.examine(None)
    assert ("large updates" in behavior.diagnostics.diagnoses) == is_said


def test_an_early_fall_is_given_time_to_mend_and_is_void_once_it_has():
    behavior = only_behavior(train({"default_settings": small(max_steps=100)}, game=Match()))
    diagnostics, fall = behavior.diagnostics, (Score(4000, 9, 0.1, 10), Score(19_000, 0, 0.1, 10))
    for steps, collapse, is_said in ((19_000, fall, 0), (20_000, fall, 1), (21_000, None, 0)):
        diagnostics.statistics.steps = behavior.learner.progress.state.step = steps
        diagnostics.examine(collapse)
        assert ("collapse" in diagnostics.diagnoses) == is_said


def test_a_discriminator_that_has_won():
    write_noise_demo("other.demo", spec_of(actions=DISCRETE))
    gail = {"gail": {"demo_path": "other.demo", "learning_rate": 3e-3}}
    game = Faulty(observing(lambda seen, _: seen + 20))
    assert "discriminator" in diagnosed(game, reward_signals=gail)


@pytest.mark.parametrize("trainer", ["ppo", "xqc", "sac", "a2c"])
def test_mastery_at_the_limits_and_with_no_entropy_is_healthy(trainer):
    assert not diagnosed(Match(), trainer, max_steps=6000)


def test_rare_flags_and_a_one_hot_code_are_not_constant_inputs():
    def one_hot(cues):
        return [np.eye(5)[(cues > 0).astype(int)]]

    assert not diagnosed(Match(ActionSpec(0, (2,)), (ObservationSpec((5,)),), one_hot))


def test_no_shipped_settings_are_unable_to_learn():
    for path in CONFIG.rglob("*.yaml"):
        for behavior in load_settings([path]).every_behavior():
            assert not list(cannot_learn(behavior)), path


def test_the_closing_summary_the_report_and_doctor_repeat_it(capsys):
    write_config({"Balance": small(hyperparameters={"buffer_size": 900})})
    flags = ["config.yaml", "--env", "scene:balance"]
    assert tiltyard(["doctor", *flags]) == 1 and "No update will" in capsys.readouterr().out
    assert learn(flags) == 0 and tiltyard(["report", "ppo"]) == 0
    out, err = capsys.readouterr()
    assert err.count("No update will") == out.count("  - No update will") == 1
    assert "For speed alone" in out and "No update will" in Path("report.html").read_text("utf-8")
    stored = json.loads(Path("results/ppo/run_logs/diagnoses.json").read_text())
    assert stored["version"] == 1 and stored["behaviors"]["Balance"][0]["kind"] == "no update"


def test_doctor_sees_an_input_out_of_scale(capsys):
    scaled = "[{RescaleObservation: {min_obs: 0, max_obs: 1000}}]"
    words = ["doctor", "--env", "gym:Pendulum-v1", f"--set=env_settings.wrappers={scaled}"]
    assert tiltyard(words) == 0 and "WARN  behavior Pendulum-v1: The" in capsys.readouterr().out
    assert tiltyard([*words, "--auto"]) == 0 and "WARN" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("game", "changes", "flags", "said"),
    [
        ("duel", {}, [], "several teams and no self_play"),
        ("balance", {"self_play": {}}, [], "only one team played"),
        ("balance", {"network_settings": {"vis_encode_type": "resnet"}}, [], "with no image"),
        ("maze", {"network_settings": {"initial_std": 1}}, [], "no continuous action"),
        ("balance", {"hyperparameters": {"cpc_horizon": 3}}, [], "without cpc_weight"),
        ("balance", {"summary_freq": 900}, [], "above max_steps"),
        ("balance", {}, ["--no-graphics", "--time-scale=3"], "--no-graphics have no effect"),
        ("balance", {}, ["--set=behaviors.Other={}"], "Other had no effect"),
        ("balance", {}, ["--deterministic"], "explores nothing"),
    ],
)
def test_what_has_no_effect_is_said(game, changes, flags, said, capsys):
    write_config({}, default_settings=dict(json.loads(json.dumps(small(**changes)))))
    assert learn(["config.yaml", "--env", f"scene:{game}", *flags]) == 0
    assert said in capsys.readouterr().err


def test_a_flag_wins_over_the_files_way_of_starting():
    def steps(limit, in_file, **flags):
        settings = {"default_settings": small(max_steps=limit), "checkpoint_settings": in_file}
        return only_learner(train(settings, game=Match(), checkpoint_settings=flags)).step

    assert steps(900, {}) >= 900 > steps(100, {"resume": True, "inference": True}, force=True)
    assert steps(50, {"force": True}, resume=True) >= 100


def test_the_usual_figures_are_those_of_their_formulas():

    ratios, mask = torch.tensor([[0.5], [1.1], [9.0]]), torch.tensor([1.0, 1, 0])
    divergence, clipped = policy_change(ratios.log(), torch.tensor(0.2), mask).values()
    assert divergence == pytest.approx((-0.5 - np.log(0.5) + 0.1 - np.log(1.1)) / 2)
    (explained,) = explained_variance(ratios / 2 + 3, ratios, mask).values()
    assert (clipped, explained) == pytest.approx((0.5, 0.75))
