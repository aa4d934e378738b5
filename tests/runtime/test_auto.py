"""What `auto` chooses, and that it chooses only once."""

from itertools import product
from pathlib import Path

import attrs
import pytest
import torch
import yaml

from tests.helpers import (
    TILTYARD,
    Match,
    curve,
    only_learner,
    score,
    small,
    spec_of,
    train,
    write_config,
)
from tests.training.tasks import LEARNED, exported
from tiltyard import ActionSpec, ObservationSpec, TiltyardError
from trainers.cli.main import learn, tiltyard
from trainers.networks.actor import Actor
from trainers.settings.auto import _traits, choose
from trainers.settings.loading import load_settings, to_yaml
from trainers.settings.pacing import choose_copies
from trainers.settings.presets import FOLDER, PRESETS, trainer_of
from trainers.settings.survey import Machine, Survey

pytestmark = pytest.mark.usefixtures("show_progress")

LAPTOP, WITH_GPU = Machine(2, 2**33, has_gpu=False), Machine(8, 2**35, has_gpu=True)
FAST, SLOW = Survey(spec_of(), 1e-4), Survey(spec_of(), 2.5e-3)
SEEING = spec_of(ObservationSpec((3, 84, 84), dtype="uint8"))
BOARD = spec_of(ObservationSpec((4, 10, 10)))
SAVED = Path("results/ppo/configuration.yaml")


def chosen(stated, survey=FAST, machine=LAPTOP):
    settings = load_settings([{"behaviors": {"A": stated}}], auto=True)
    return choose(settings.behaviors["A"], survey, machine)[0]


@pytest.mark.parametrize(
    ("stated", "survey", "machine", "trainer"),
    [
        ({}, FAST, LAPTOP, "xqc"),
        ({"max_steps": 10**7}, FAST, LAPTOP, "ppo"),
        ({"max_steps": 10**7}, SLOW, LAPTOP, "ppo"),
        ({"early_stopping": {"max_minutes": 60}}, FAST, LAPTOP, "ppo"),
        ({}, Survey(SEEING, 1e-4), LAPTOP, "ppo"),
        ({}, Survey(BOARD, 1e-5), LAPTOP, "ppo"),
        ({}, Survey(SEEING, 1e-4), WITH_GPU, "xqc"),
        ({"max_steps": 10**5}, Survey(SEEING, 1e-4), LAPTOP, "xqc"),
        ({"network_settings": {"vis_encode_type": "resnet"}}, Survey(SEEING), WITH_GPU, "ppo"),
        ({"max_steps": 10**6}, Survey(SEEING, 1e-4), LAPTOP, "ppo"),
        ({"max_steps": 10**7}, Survey(SEEING, 1e-4), WITH_GPU, "ppo"),
        ({"max_steps": 10**5}, Survey(SEEING, has_rivals=True), WITH_GPU, "ppo"),
        ({"max_steps": 10**5}, Survey(BOARD, 1e-5), WITH_GPU, "ppo"),
        ({"network_settings": {"memory": {}}}, FAST, LAPTOP, "ppo"),
        ({}, attrs.evolve(FAST, needs_memory=True), LAPTOP, "ppo"),
        ({}, attrs.evolve(FAST, agents_at_once=1024), LAPTOP, "ppo"),
        ({"early_stopping": {"max_minutes": 60}}, SLOW, LAPTOP, "xqc"),
        ({}, Survey(spec_of(actions=ActionSpec(39)), 1e-4), LAPTOP, "ppo"),
        ({}, Survey(spec_of(), in_groups=True), LAPTOP, "poca"),
        ({}, Survey(spec_of(actions=ActionSpec(0, (4000,)))), LAPTOP, "ppo"),
        ({"hyperparameters": {"num_epoch": 5}}, FAST, LAPTOP, "ppo"),
        ({"hyperparameters": {"dueling": False}}, FAST, LAPTOP, "dqn"),
        ({"network_settings": {"autoregressive": True}}, FAST, LAPTOP, "ppo"),
        ({"trainer_type": "sac"}, FAST, LAPTOP, "sac"),
    ],
)
def test_the_trainer(stated, survey, machine, trainer):
    assert chosen(stated, survey, machine).trainer_type == trainer


@pytest.mark.parametrize("stated", [{}, {"network_settings": {"memory": {}}}, {"max_steps": 10**7}])
@pytest.mark.parametrize("survey", [FAST, Survey(SEEING), Survey(spec_of(), has_rivals=True)])
def test_with_a_budget_in_steps_timing_sets_only_the_use_of_spare_time(stated, survey):
    outcomes = []
    for seconds in (1e-6, 1e-3, 1.0):
        timed = attrs.evolve(survey, step_seconds=seconds)
        outcomes.append(yaml.safe_load(to_yaml(chosen({"max_steps": 50_000} | stated, timed))))
        del outcomes[-1]["threaded"]
        outcomes[-1]["hyperparameters"].pop("fewest_steps_per_update", None)
    assert outcomes[0] == outcomes[1] == outcomes[2]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_can_be_named(preset):
    stated = {"preset": preset, "behavioral_cloning": {"demo_path": "shown"}}
    settings = load_settings([{"behaviors": {"A": stated}}])
    assert load_settings([yaml.safe_load(to_yaml(settings))]) == settings
    outcome, (reason, *_) = choose(settings.behaviors["A"], FAST, LAPTOP)
    assert outcome.trainer_type == trainer_of(preset) and preset in reason and not outcome.preset


def test_a_run_from_a_named_preset_resumes_from_its_configuration():
    game = ["--env", "scene:balance"]
    assert learn(["--preset=pixels", "--set=default_settings.max_steps=100", *game]) == 0
    settings = load_settings([SAVED]).behaviors["Balance"]
    assert settings.hyperparameters.lambd == 0.8 and not settings.auto
    assert (
        learn(["--preset=pixels", "--resume", "--set=default_settings.max_steps=200", *game]) == 0
    )


def test_presets_name_only_traits_that_a_game_can_have():
    named = {
        trait
        for path in FOLDER.glob("*.yaml")
        for trait in yaml.safe_load(path.read_text()).get("when", ())
    }
    curious = {"default_settings": {"reward_signals": {"rnd": {}}}}
    behaviors = [load_settings(stated, auto=True).default_settings for stated in ([], [curious])]
    surveys = [
        Survey(spec_of(actions=ActionSpec(1)), needs_memory=True),
        Survey(spec_of(actions=ActionSpec(0, (2, 2))), has_rivals=True),
        *map(Survey, (SEEING, BOARD)),
    ]
    found = (
        _traits(*each, is_new=True) for each in product(behaviors, surveys, [LAPTOP, WITH_GPU])
    )
    assert named <= set().union(*found)


def test_a_stated_novelty_bonus_is_relative_under_xqc_and_adds_no_other_signal():
    stated = {"default_settings": {"reward_signals": {"rnd": {}}, "max_steps": 10_000}}
    behavior = load_settings([stated], auto=True).default_settings
    signals = choose(behavior, Survey(spec_of()), LAPTOP)[0].reward_signals
    assert list(signals) == ["rnd"] and signals["rnd"].relative


def test_the_demonstrations_of_gail_are_replayed_and_cloned_too():
    gail = {"demo_path": "shown", "demo_pairing": "same"}
    alone = chosen({"max_steps": 40_000, "reward_signals": {"gail": gail}})
    cloning = alone.behavioral_cloning
    assert alone.reward_signals["gail"].reward_form == "outcome" and alone.replays_demonstrations
    assert (cloning.demo_path, cloning.demo_pairing) == ("shown", "same")
    stated = chosen({"reward_signals": {"gail": gail | {"use_vail": True}}})
    assert stated.reward_signals["gail"].reward_form == "positive"


def test_offline_cloning_lasts_longer_when_more_is_shown():
    offline = {"trainer_type": "bc", "behavioral_cloning": {"demo_path": "shown"}}
    few, many = (chosen(offline, Survey(spec_of(), demonstrated_steps=n)) for n in (500, 50_000))
    assert few.max_steps < many.max_steps and few.hyperparameters.validation_fraction == 0
    assert chosen(offline | {"max_steps": 99}).max_steps == 99


def test_what_is_stated_stands_even_if_it_is_the_default():
    stated = {
        "hyperparameters": {"batch_size": 1024},
        "network_settings": {"normalize": False, "memory": {"sequence_length": 64}},
        "reward_signals": {"curiosity": {"gamma": 0.5}},
        "time_horizon": 2,
        "self_play": None,
    }
    settings = chosen(stated, Survey(spec_of(), 1.0, has_rivals=True))
    assert (settings.hyperparameters.batch_size, settings.time_horizon) == (1024, 2)
    assert not (settings.network_settings.normalize or settings.self_play or settings.auto)
    assert (
        list(settings.reward_signals) == ["curiosity"]
        and settings.network_settings.sequence_length == 64
    )
    assert chosen({}, Survey(spec_of(), has_rivals=True)).self_play


@pytest.mark.parametrize("tuning", [{}, {"tau": 0.1}])
def test_what_is_chosen_makes_room_for_what_is_stated(tuning):
    stated = {"time_horizon": 2, "network_settings": {"memory": {"sequence_length": 256}}}
    settings = chosen(stated | {"hyperparameters": tuning, "trainer_type": "xqc"}, SLOW)
    assert settings.hyperparameters.n_step == 2 and settings.hyperparameters.batch_size >= 256


def test_a_stated_trainer_is_settled_once_too(monkeypatch):
    words = ["--auto", "--set=default_settings.trainer_type=ppo", "--env", "scene:balance"]
    assert learn([*words, "--set=default_settings.max_steps=100"]) == 0
    monkeypatch.setattr("trainers.runtime.choosing.choose", None)
    assert learn([*words, "--set=default_settings.max_steps=900", "--resume"]) == 0


def test_defaults_count_as_stated_only_where_they_were_written():
    for default, own in (({"trainer_type": "auto"}, {}), ({}, {"trainer_type": "auto"})):
        layer = {
            "default_settings": default | {"max_steps": 7},
            "behaviors": {"A": own | {"time_horizon": 9}},
        }
        settings = load_settings([layer])
        assert settings.behaviors["A"].stated == {"max_steps": 7, "time_horizon": 9}
        assert load_settings([yaml.safe_load(to_yaml(settings))]) == settings


def test_a_slow_games_waiting_time_is_used_and_a_long_run_is_not_held_up():
    fast, slow, long = chosen({}), chosen({}, SLOW), chosen({"max_steps": 10**6})
    assert slow.threaded and slow.hyperparameters.fewest_steps_per_update < 1 and not fast.threaded
    assert long.hyperparameters.steps_per_update > 2 * fast.hyperparameters.steps_per_update


def test_only_a_game_in_its_own_process_is_overlapped_when_its_steps_are_quick():
    apart = attrs.evolve(FAST, in_own_process=True)
    assert chosen({}, apart).threaded and not chosen({}, apart, Machine(1, 2**33, False)).threaded


@pytest.mark.parametrize(
    ("agents", "seconds", "copies"), [(1, 1e-4, 16), (1, 1e-3, 8), (1, 0.01, 2), (12, 0, 1)]
)
def test_cheap_copies_are_many_and_slow_ones_get_a_core_each(agents, seconds, copies):
    assert choose_copies(agents, seconds, LAPTOP) == copies


@pytest.mark.parametrize("machine", [LAPTOP, WITH_GPU])
@pytest.mark.parametrize("side", [3, 7, 19, 20, 36])
def test_the_encoder_fits_and_so_does_the_replay_buffer(side, machine):
    spec = spec_of(ObservationSpec((3, side, 300)))
    settings = chosen({"trainer_type": "xqc"}, Survey(spec), machine)
    Actor(spec, settings.network_settings)
    assert settings.hyperparameters.buffer_size * 3600 * side < machine.free_bytes / 2


@pytest.mark.parametrize(
    ("behavior", "message"),
    [
        ({"hyperparameters": {"batch_sise": 8}}, "Did you mean 'batch_size'"),
        ({"preset": "pixles"}, "pixels"),
        ({"preset": "pixels", "trainer_type": "sac"}, "is for ppo"),
        ({"max_steps": "many"}, "must be a number"),
    ],
)
def test_a_mistake_is_refused_before_the_game_starts(behavior, message):
    with pytest.raises(TiltyardError, match=message):
        load_settings([{"default_settings": behavior}], auto=True)


@pytest.mark.parametrize(("scene", "trainer"), [("coop", "poca"), ("duel", "ppo"), ("grid", "xqc")])
def test_groups_teams_and_cameras_are_seen_over_the_wire(scene, trainer):
    game = ["--env", TILTYARD, "--env-args", "scene", scene]
    assert learn(["--auto", "--set=default_settings.max_steps=1", *game]) == 0
    (behavior,) = load_settings([SAVED]).behaviors.values()
    assert (behavior.trainer_type, bool(behavior.self_play)) == (trainer, scene == "duel")


def test_it_learns_says_why_and_is_repeated_by_its_configuration(caplog):
    first = train({"default_settings": {"trainer_type": "auto", "max_steps": 1500}}, game=Match())
    assert "Match: auto chose xqc, which learns" in caplog.text
    assert score(exported("Match"), Match()) > LEARNED
    again = load_settings([SAVED]).behaviors["Match"]
    assert again == only_learner(first).settings and not again.auto


@pytest.mark.parametrize("words", [["--auto"], [], [str(SAVED)]], ids=["auto", "bare", "file"])
def test_resuming_never_chooses_again(words, caplog, monkeypatch):
    game = ["--env", "gym:CartPole-v1"]
    assert learn(["--auto", "--set=default_settings.max_steps=100", *game]) == 0
    before = load_settings([SAVED])
    assert before.env_settings.num_envs == 16
    monkeypatch.setattr("trainers.runtime.choosing.choose", None)
    where = "behaviors.CartPole-v1" if words == [str(SAVED)] else "default_settings"
    for steps in (400, 700):
        assert learn([*words, "--resume", f"--set={where}.max_steps={steps}", *game]) == 0
    after = load_settings([SAVED])
    (was,), (now,) = before.behaviors.values(), after.behaviors.values()
    assert (
        now == attrs.evolve(was, max_steps=700, summary_freq=35)
        and after.env_settings.num_envs == 16
    )
    assert caplog.text.count("auto chose") == 1 and "--auto chooses" not in caplog.text


def test_it_takes_the_network_of_the_weights_that_it_starts_from():
    source = only_learner(train({"default_settings": small()}, game=Match()))
    start = {"run_id": "next", "initialize_from": "ppo"}
    behavior = {"trainer_type": "auto", "max_steps": 0}
    learner = only_learner(
        train({"default_settings": behavior}, game=Match(), checkpoint_settings=start)
    )
    assert torch.equal(learner.actor.logits.weight, source.actor.logits.weight)


def test_a_run_with_no_configuration_mentions_it_once(caplog):
    assert learn(["--set=default_settings.max_steps=1", "--env", "scene:balance"]) == 0
    assert caplog.text.count("--auto") == 1 and "training with ppo" in caplog.text


def test_minutes_end_a_run_whose_learning_rate_has_cooled(caplog):
    assert (
        learn(
            [
                "--auto",
                "--minutes",
                "0.05",
                "--set=default_settings.summary_freq=50",
                "--env",
                "scene:balance",
            ]
        )
        == 0
    )
    rates = curve("results/ppo/Balance", "Policy/Learning Rate")
    assert "0.05 minutes are up" in caplog.text and rates[-1] < rates[0]


def test_a_sweep_needs_settled_settings(capsys):
    write_config(
        {"Balance": {}}, sweep={"parameters": {"behaviors.Balance.max_steps": {"choice": [1]}}}
    )
    assert tiltyard(["sweep", "config.yaml", "--auto", "--env", "scene:balance"]) == 1
    assert "sweep from that run's configuration.yaml" in capsys.readouterr().err


def resumed_with(first, *words, **stated):
    game = ["--env", "gym:CartPole-v1", "--seed", "1"]
    assert learn(["--auto", *first, *game]) == 0
    sets = [f"--set=default_settings.{key}={value}" for key, value in stated.items()]
    assert learn([*words, "--resume", *sets, *game]) == 0
    return load_settings([SAVED]).behaviors["CartPole-v1"]


TRIAL = ["--set=default_settings.max_steps=300"]


@pytest.mark.parametrize("words", [["--auto"], [str(SAVED)]], ids=["auto", "file"])
def test_what_the_old_budget_sized_follows_the_new_one(words):
    longer = "behaviors.CartPole-v1" if words == [str(SAVED)] else "default_settings"
    now = resumed_with(TRIAL, *words, f"--set={longer}.max_steps=400000", "--minutes=0.01")
    tuning = now.hyperparameters
    assert (tuning.buffer_size, now.summary_freq) == (400_000, 20_000)
    assert tuning.buffer_init_steps == 30


def test_what_the_user_sized_does_not():
    first = [*TRIAL, "--set=default_settings.hyperparameters.buffer_size=777"]
    now = resumed_with(first, "--minutes=0.01", max_steps=400_000, summary_freq=15)
    assert (now.hyperparameters.buffer_size, now.summary_freq) == (777, 15)


def test_a_smaller_budget_throws_no_experience_away():
    now = resumed_with(["--minutes=0.001"], max_steps=1)
    assert now.hyperparameters.buffer_size > 10_000


def test_a_budget_that_is_used_up_gives_way_to_one_of_the_other_kind():
    assert resumed_with(TRIAL, "--minutes=0.01").max_steps is None
    now = resumed_with(["--minutes=0.001", "--force"], max_steps=900)
    assert now.early_stopping.max_minutes is None
    assert now.hyperparameters.learning_rate_schedule == "linear"


@pytest.mark.parametrize(
    ("stated", "signals"),
    [
        ({}, {"extrinsic", "rnd"}),
        ({"early_stopping": None}, {"extrinsic"}),
        ({"reward_signals": {"extrinsic": {}}}, {"extrinsic"}),
        ({"behavioral_cloning": {"demo_path": "shown"}}, {"extrinsic"}),
    ],
)
def test_xqc_gets_a_bonus_where_it_can_fade_and_nothing_else_guides_play(stated, signals):
    assert chosen(stated).reward_signals.keys() == signals


@pytest.mark.parametrize("has_rivals", [False, True])
def test_ppos_entropy_bonus_falls_unless_there_are_rivals(has_rivals):
    settings = chosen({"trainer_type": "ppo"}, attrs.evolve(FAST, has_rivals=has_rivals))
    assert settings.hyperparameters.beta_schedule == ("constant" if has_rivals else "linear")
