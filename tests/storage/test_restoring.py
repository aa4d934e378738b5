"""Resuming, and starting from another run."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from envs_api.scenes import SCENES
from tests.helpers import (
    CONFIG,
    CONTINUOUS,
    DISCRETE,
    VECTOR,
    Noise,
    curve,
    events,
    only_learner,
    small,
    spec_of,
    train,
    write_noise_demo,
)
from tests.runs import RUN, contents, noisy, same, stored
from tests.training.variety import CASES, collect, learn_from, make_learner
from tiltyard import ActionSpec, TiltyardError, load_policy
from trainers.runtime.run import Run
from trainers.settings.loading import load_settings
from trainers.storage.checkpoints import read_checkpoint
from trainers.storage.replay import ReplayStore
from trainers.storage.starting import Start

pytestmark = pytest.mark.usefixtures("show_progress")


@pytest.mark.parametrize("case", CASES)
def test_everything_saved_is_restored_and_the_next_update_is_identical(case):
    original = make_learner(case)
    learn_from(original, collect(original))
    original.algorithm.context.metrics.take_means()
    saved = original.checkpoint()
    Path("saved").write_bytes(saved.to_bytes())
    resumed = make_learner(
        case, start=Start(read_checkpoint(Path("saved")), resuming=True), seed=99
    )
    if original.algorithm.replay is not None:
        store = ReplayStore(Path(), original.algorithm.replay, resuming=False)
        store.begin_saving()
        store.close()
        ReplayStore(Path(), resumed.algorithm.replay, resuming=True)
    same(resumed.checkpoint().tensors, saved.tensors)
    assert resumed.checkpoint().state == saved.state
    collected = collect(original)
    assert learn_from(original, collected) == learn_from(resumed, collected) > 3
    same(resumed.algorithm.state_dict(), original.algorithm.state_dict())


def test_resuming_restores_opponents_ratings_the_learning_team_lessons_and_random_state():
    lessons = [
        {
            "name": name,
            "value": 1,
            "completion_criteria": {"behavior": "Duel", "threshold": bar, "min_lesson_length": 5},
        }
        for name, bar in (("A", -2), ("B", 2))
    ]
    settings = {
        "default_settings": small(
            max_steps=1000,
            self_play={
                "save_steps": 100,
                "team_change": 600,
                "swap_steps": 50,
                "window": 3,
                "play_against_latest_model_ratio": 0,
            },
        ),
        "environment_parameters": {"x": {"curriculum": [*lessons, {"name": "C", "value": 2}]}},
    }
    first = train(settings, game="scene:duel")
    random_state = torch.get_rng_state()
    assert (first.self_play.learning_team, first.curriculum.lesson_numbers) == (1, {"x": 1})
    second = Run(
        load_settings(
            [settings], flags={"checkpoint_settings": {"resume": True}, "env_settings": {"seed": 1}}
        ),
        folder=None,
    )
    before, after = (
        only_learner(first),
        second.build_learner("Duel", SCENES["duel"].spec, training=True)[0],
    )
    same(after.checkpoint().tensors, before.checkpoint().tensors)
    assert after.checkpoint().state["snapshots"] == before.checkpoint().state["snapshots"]
    assert after.snapshots.elo == before.snapshots.elo != 1200 and len(after.snapshots.ring) == 3
    assert (second.self_play.learning_team, second.curriculum.state()) == (
        1,
        first.curriculum.state(),
    )
    same(torch.get_rng_state(), random_state)


@pytest.mark.slow
@pytest.mark.parametrize("saves_replay", [False, True])
def test_sac_resumes_solved_without_catching_up(saves_replay):
    def run(steps, **start):
        changes = {"max_steps": steps, "hyperparameters": {"save_replay_buffer": saves_replay}}
        learner = only_learner(
            train(
                CONFIG / "sac/balance.yaml",
                {"behaviors": {"Balance": changes}},
                game="scene:balance",
                checkpoint_settings=start,
            )
        )
        return (
            learner.step,
            learner.algorithm.policy_optimizer.steps.item(),
            learner.algorithm.replay.steps,
        )

    (step, updates, held), (later_step, later_updates, later_held) = (
        run(20_000),
        run(40_000, resume=True),
    )
    assert later_held == later_step - step + held * saves_replay
    assert (
        (later_step - step) / 8 * (0.99 if saves_replay else 0.3)
        < later_updates - updates
        <= (later_step - step) / 8 + 1
    )
    assert min(curve(RUN / "Balance")[-4:]) > 17


def test_steps_count_past_2_to_the_31():
    noisy()
    checkpoint = read_checkpoint(stored()[-1])
    checkpoint.state["step"] = checkpoint.state["parts"]["progress"]["step"] = 2**31 - 50
    stored()[-1].write_bytes(checkpoint.to_bytes())
    assert only_learner(noisy(small(max_steps=2**31 + 300), resume=True)).step >= 2**31 + 300
    assert events(RUN / "Noise").Scalars("Policy/Entropy")[-1].step > 2**31


def test_initialising_starts_at_step_0_says_what_is_fresh_and_yields_to_resuming(caplog):
    source = only_learner(noisy())
    curious = small(max_steps=100, reward_signals={"extrinsic": {}, "curiosity": {}})
    learner = only_learner(
        train(
            {"default_settings": curious},
            game=Noise(spec_of()),
            checkpoint_settings={"run_id": "b", "initialize_from": "ppo"},
        )
    )
    same(learner.policy.actor.state_dict(), source.policy.actor.state_dict())
    assert learner.first_step == 0
    assert re.search(
        r"actor, critic, critic.heads.extrinsic\. "
        r"Starting fresh: signals.curiosity.*critic.heads.curiosity, optimizer",
        caplog.text,
    )
    pointed = {**curious, "init_path": "results/ppo/Noise/checkpoint.pt"}
    assert only_learner(noisy(pointed, run_id="c")).context.scores.began_untrained is False
    assert only_learner(noisy(pointed, run_id="c", resume=True)).first_step >= 100


@pytest.mark.parametrize(
    ("behavior", "spec", "start", "cause"),
    [
        (
            small(network_settings={"hidden_units": 9}),
            spec_of(),
            {"resume": True},
            r"actor.body.dense.0.weight has shape \[16, 4\], not \[9, 4\]",
        ),
        (
            small(network_settings={"num_layers": 1}),
            spec_of(),
            {"run_id": "b", "initialize_from": "ppo"},
            "has no place here",
        ),
        (
            small(network_settings={"activation": "relu"}),
            spec_of(),
            {"resume": True},
            "activation: swish",
        ),
        (small("poca"), spec_of(), {"resume": True}, "trained with ppo.*--initialize-from"),
        (
            small(),
            spec_of(VECTOR, actions=ActionSpec(2, (2, 3))),
            {"resume": True},
            r"branches \[3, 2\], not",
        ),
        (small(), spec_of(), {"run_id": "b", "initialize_from": "typo"}, "found no checkpoint"),
        (
            small(),
            spec_of(),
            {"force": True, "initialize_from": "ppo"},
            "holds the weights to start",
        ),
        (small(init_path="gone.pt"), spec_of(), {"run_id": "b"}, "no checkpoint at gone.pt"),
    ],
)
def test_a_start_that_does_not_fit_is_refused_and_costs_nothing(behavior, spec, start, cause):
    noisy()
    before = contents(RUN)
    with pytest.raises(TiltyardError, match=cause):
        noisy(behavior, Noise(spec), **start)
    assert contents(RUN) == before


@pytest.mark.parametrize("stored_by", ["today", "0.1"])
@pytest.mark.parametrize("trainer", ["ppo", "sac", "dqn", "xqc"])
def test_the_order_of_signals_means_nothing_on_resuming(trainer, stored_by, monkeypatch):
    def run(run_id, *order, **start):
        signals = {name: {"network_settings": {"hidden_units": 4}} for name in order}
        tuning = {"buffer_size": 128}
        behavior = small(
            trainer, reward_signals=signals, hyperparameters=tuning, max_steps=450 if start else 150
        )
        return only_learner(
            noisy(behavior, Noise(spec_of(actions=DISCRETE)), run_id=run_id, **start)
        )

    run("ppo", "rnd", "extrinsic")
    if stored_by == "0.1":
        del (checkpoint := read_checkpoint(stored()[-1])).state["reward_signals"]
        checkpoint.state["counters"] = {}
        with monkeypatch.context() as patch:
            patch.setattr("trainers.storage.checkpoints.FORMAT_VERSION", 1)
            stored()[-1].write_bytes(checkpoint.to_bytes())
    shutil.copytree(RUN, "results/swapped")
    kept, swapped = (
        run("ppo", "rnd", "extrinsic", resume=True),
        run("swapped", "extrinsic", "rnd", resume=True),
    )
    same(swapped.algorithm.state_dict(), kept.algorithm.state_dict())


def test_a_signal_does_not_inherit_the_moments_of_the_one_it_replaces():
    noisy(small(reward_signals={"extrinsic": {}, "rnd": {}}))
    resumed = noisy(small(reward_signals={"extrinsic": {}, "curiosity": {}}), resume=True)
    assert not only_learner(resumed).algorithm.optimizer.first_moment.any()


@pytest.mark.parametrize("std", ["auto", "free", "state_dependent"])
@pytest.mark.parametrize(
    "trainers",
    [("bc", "sac", "ppo"), ("sac", "ppo", "sac"), ("bc", "xqc", "sac"), ("xqc", "ppo")],
    ids="-".join,
)
def test_an_actor_acts_the_same_under_another_algorithm(trainers, std):
    spec, seen = spec_of(actions=CONTINUOUS), [np.random.default_rng(0).normal(0, 25, (200, 4))]
    write_noise_demo("noise.demo", spec)
    cloning = {"behavioral_cloning": {"demo_path": "noise.demo"}} if trainers[0] == "bc" else {}
    noisy(small(trainers[0], **cloning), Noise(spec), run_id="0")
    taught = load_policy("results/0").act(seen).continuous
    assert (np.abs(taught) > 0.9).any() and (np.abs(taught) < 0.5).any()
    for number, trainer in enumerate(trainers[1:], 1):
        behavior = small(trainer, max_steps=0, network_settings={"action_std": std})
        noisy(behavior, Noise(spec), run_id=str(number), initialize_from=str(number - 1))
        noisy(behavior, Noise(spec), run_id=str(number), resume=True)
        for source in (f"results/{number}", f"results/{number}/Noise.onnx"):
            np.testing.assert_allclose(load_policy(source).act(seen).continuous, taught, atol=0.011)


def test_a_clones_spread_carries_over_to_sac_in_the_games_units():
    spec, still = spec_of(actions=CONTINUOUS), [np.zeros((4000, 4))]
    write_noise_demo("noise.demo", spec)
    noisy(small("bc", behavioral_cloning={"demo_path": "noise.demo"}), Noise(spec))
    noisy(small("sac", max_steps=0), Noise(spec), run_id="sac", initialize_from="ppo")
    clone, sac = (
        load_policy(f"results/{n}", deterministic=False).act(still) for n in ("ppo", "sac")
    )
    assert sac.continuous.std(axis=0) == pytest.approx(clone.continuous.std(axis=0), rel=0.15)
