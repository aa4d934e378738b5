"""What a run writes, and how it starts, resumes and refuses."""

import errno
import json
import logging
import os
import re
import socket
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from envs_api import ActionSpec, TiltyardError
from envs_api.pool import Aggregation, LocalPool, Statistic
from envs_api.scenes import SCENES
from tests.helpers import (
    CAMERA,
    CONFIG,
    TILTYARD,
    VECTOR,
    Noise,
    curve,
    events,
    only_learner,
    small,
    spec_of,
    train,
    write_config,
    write_noise_demo,
)
from tests.training.variety import CASES, collect, learn_from, make_learner
from trainers.algorithms.ppo import PPO
from trainers.cli.main import tiltyard
from trainers.export.contract import contract_problems
from trainers.runtime.run import Run
from trainers.runtime.session import run_session
from trainers.settings.loading import load_settings
from trainers.settings.run import CheckpointSettings
from trainers.storage import checkpoints
from trainers.storage.checkpoints import read_checkpoint
from trainers.storage.folder import RunFolder
from trainers.storage.starting import Start

RUN = Path("results/ppo")


@pytest.fixture(autouse=True)
def _show_progress(caplog):
    caplog.set_level(logging.INFO)


def noisy(behavior=None, game=None, **start):
    return train(
        {"behaviors": {"Noise": behavior or small()}},
        game=game or Noise(spec_of()),
        checkpoint_settings=start,
    )


def stored():
    return [path for _, path in checkpoints.list_checkpoints(RUN / "Noise")]


def contents(folder):
    return {
        path: path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file() and path.name != "lock"
    }


def same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_the_results_have_mlagents_layout_tags_and_console_line(caplog):
    run = noisy(small(checkpoint_interval=100, keep_checkpoints=3))
    assert [int(path.stem.split("-")[1]) // 100 for path in stored()] == [2, 3, 4]
    assert sorted(RUN.glob("Noise/*.onnx")) == [path.with_suffix(".onnx") for path in stored()]
    assert (RUN / "Noise.onnx").read_bytes() == stored()[-1].with_suffix(".onnx").read_bytes()
    assert load_settings([RUN / "configuration.yaml"]) == run.settings
    status = json.loads((RUN / "run_logs/training_status.json").read_text())
    assert status["metadata"]["stats_format_version"] == "0.3.0"
    assert [entry["auxillary_file_paths"] for entry in status["Noise"]["checkpoints"]] == [
        [str(p)] for p in stored()
    ]
    assert (
        json.loads((RUN / "run_logs/timers.json").read_text())["children"]["learning"]["count"] >= 2
    )

    logged = events(RUN / "Noise")
    names = [
        "Entropy",
        "Learning Rate",
        "Epsilon",
        "Beta",
        "Extrinsic Reward",
        "Extrinsic Value Estimate",
    ]
    assert {f"Policy/{name}" for name in names} | {
        "Losses/Policy Loss",
        "Losses/Value Loss",
    } <= set(logged.Tags()["scalars"])
    assert [(e.step, e.value) for e in logged.Scalars("Environment/Episode Length")] == [
        (100 * n, 7) for n in (1, 2, 3, 4)
    ]
    assert "Environment/Cumulative Reward_hist" in logged.Tags()["histograms"]
    assert logged.Tags()["tensors"] == ["Hyperparameters/text_summary", "Time/text_summary"]
    assert sum(
        curve(RUN / "Noise", tag)[-1] for tag in logged.Tags()["scalars"] if tag.startswith("Time/")
    ) == pytest.approx(1)
    assert re.search(
        r"The time went on: game \d+%, transport 0%, acting .* would help most: ", caplog.text
    )
    rates = curve(RUN / "Noise", "Policy/Learning Rate")
    assert rates[0] == pytest.approx(3e-3 * (1 - 140 / 400)) and rates[1] < rates[0]

    caplog.clear()
    train(
        {"default_settings": small()}, game="scene:balance", checkpoint_settings={"run_id": "plain"}
    )
    line = (
        r"Balance\. Step: 400\. Time Elapsed: \d+\.\d{3} s\. "
        r"Mean Reward: -?\d+\.\d{3}\. Std of Reward: \d+\.\d{3}\. Training\."
    )
    assert re.search(line, caplog.text)


def test_teams_share_a_learner_and_a_finished_behavior_keeps_playing(caplog):
    game = Noise(spec_of(), names=("A?team=0", "A?team=1", "B?team=0"))
    run = train(
        {"behaviors": {"A": small(max_steps=200), "B": small("sac"), "Absent": small()}}, game=game
    )
    assert run.learners["A"].step == 2 * run.learners["B"].step >= 800
    assert run.learners["A"].policy_version == 1 and "Not Training" in caplog.text
    assert sorted(path.name for path in RUN.glob("?.onnx")) == ["A.onnx", "B.onnx"]


def test_the_games_statistics_are_counted_once_however_many_teams_there_are():
    class Reporting(LocalPool):
        def receive(self):
            exchanges = super().receive()
            for exchange in exchanges:
                exchange.statistics = [
                    Statistic(kind.name, 1 + exchange.worker, kind) for kind in Aggregation
                ]
            return exchanges

    games = [Noise(spec_of(), names=("A?team=0", "A?team=1"), length=5) for _ in range(2)]
    run_session(load_settings([{"default_settings": small(summary_freq=80)}]), Reporting(games))
    assert [curve(RUN / "A", kind.name)[1] for kind in Aggregation] == [1.5, 1, 15, 1.5]


@pytest.mark.parametrize(
    ("game", "copies"), [("scene:hallway", 1), ("scene:duel", 3), ("gym:CartPole-v1", 4)]
)
def test_the_same_seed_gives_identical_weights(game, copies):
    def weights(seed):
        sections = {"env_settings": {"num_envs": copies}, "checkpoint_settings": {"force": True}}
        run = train({"default_settings": small(max_steps=1500)}, game=game, seed=seed, **sections)
        return only_learner(run).algorithm.state_dict()

    first = weights(3)
    same(weights(3), first)
    assert not torch.equal(weights(4)["actor.logits.weight"], first["actor.logits.weight"])


@pytest.mark.parametrize("case", CASES)
def test_everything_saved_is_restored_and_the_next_update_is_identical(case):
    original = make_learner(case)
    learn_from(original, collect(original))
    original.algorithm.context.metrics.take_means()
    saved, folder = original.checkpoint(), RunFolder(CheckpointSettings())
    Path("saved").write_bytes(saved.to_bytes())
    resumed = make_learner(
        case, start=Start(read_checkpoint(Path("saved")), resuming=True), seed=99
    )
    if original.algorithm.replay is not None:
        folder.claim()
        folder.open_behavior("Noise")
        folder.save_replay("Noise", original.algorithm.replay)
        folder.load_replay("Noise", resumed.algorithm.replay)
    same(resumed.checkpoint().tensors, saved.tensors)
    assert resumed.checkpoint().state | {"rewards": 0} == saved.state | {"rewards": 0}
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
        second.build_learner("Duel", SCENES["duel"].spec, training=True),
    )
    same(after.checkpoint().tensors, before.checkpoint().tensors)
    assert after.checkpoint().state["snapshots"] == before.checkpoint().state["snapshots"]
    assert after.snapshots.elo == before.snapshots.elo != 1200 and len(after.snapshots.ring) == 3
    assert (second.self_play.learning_team, second.curriculum.state()) == (
        1,
        first.curriculum.state(),
    )
    same(torch.get_rng_state(), random_state)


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


def test_a_replay_buffer_that_cannot_fit_is_refused_and_one_that_can_is_announced(caplog):
    with pytest.raises(TiltyardError, match=r"replay buffer needs [\d,]+ MiB.*Lower buffer_size"):
        noisy(small("sac", hyperparameters={"buffer_size": 10**11}))
    replay = only_learner(
        noisy(small("sac", max_steps=50), Noise(spec_of(CAMERA)))
    ).algorithm.replay
    announced = int(re.search(r"needs (\d+) MiB", caplog.text)[1]) * 2**20
    assert sum(column.nbytes for column in replay._store.columns.values()) == pytest.approx(
        announced, rel=0.02
    )


def test_steps_count_past_2_to_the_31():
    noisy()
    checkpoint = read_checkpoint(stored()[-1])
    checkpoint.state["step"] = 2**31 - 50
    stored()[-1].write_bytes(checkpoint.to_bytes())
    assert only_learner(noisy(small(max_steps=2**31 + 300), resume=True)).step >= 2**31 + 300
    assert events(RUN / "Noise").Scalars("Policy/Entropy")[-1].step > 2**31


def test_checkpoints_are_also_taken_by_the_clock():
    noisy(small(keep_checkpoints=0), checkpoint_minutes=1e-9)
    assert len(stored()) > 10


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-9] + b"?" + data[-8:], lambda data: b""]
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, caplog):
    noisy(small(checkpoint_interval=200, keep_checkpoints=1))
    earlier, latest = stored()
    latest.write_bytes(damage(latest.read_bytes()))
    assert only_learner(noisy(small(max_steps=300), resume=True)).first_step == int(
        earlier.stem.split("-")[1]
    )
    assert (
        f"Falling back to {earlier.name}" in caplog.text and latest.with_suffix(".damaged").exists()
    )
    for path in stored():
        path.write_bytes(b"")
    with pytest.raises(TiltyardError, match="damaged.*--force"):
        noisy(resume=True)


def test_a_checkpoint_from_the_future_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 2)
        noisy()
    with pytest.raises(TiltyardError, match="format 2.*Upgrade"):
        noisy(resume=True)


def test_a_full_disk_leaves_the_last_good_checkpoint(monkeypatch, caplog):
    noisy()
    good = {path: path.read_bytes() for path in (*stored(), RUN / "Noise.onnx")}

    class FillsTheDisk(Noise):
        def step(self, actions):
            def fail(descriptor):
                raise OSError(errno.ENOSPC, "No space left on device")

            monkeypatch.setattr(os, "fsync", fail)
            return super().step(actions)

    with pytest.raises(TiltyardError, match="No space left.*last checkpoint still resumes"):
        noisy(small(max_steps=900, checkpoint_interval=200), FillsTheDisk(spec_of()), resume=True)
    assert "Training goes on" in caplog.text and not list(RUN.rglob("*.partial"))
    assert {path: path.read_bytes() for path in (*stored(), RUN / "Noise.onnx")} == good


def test_a_full_disk_is_answered_by_removing_old_checkpoints(monkeypatch):
    def fsync(descriptor):
        if len(stored()) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    step = only_learner(noisy(small(checkpoint_interval=50))).step
    assert stored()[-1].name == f"Noise-{step}.safetensors"


def test_an_existing_run_needs_resume_or_force_and_force_keeps_what_is_not_ours():
    with pytest.raises(TiltyardError, match="cannot be resumed"):
        noisy(resume=True)
    noisy(small(max_steps=600))
    Path("outside").mkdir()
    for path in (
        RUN / "Noise/notes.txt",
        Path("outside/events.out.tfevents.1"),
        Path("outside/model"),
    ):
        path.write_text("mine")
    (RUN / "link").symlink_to(Path("outside").absolute())
    before = contents(RUN)
    with pytest.raises(TiltyardError, match="exists already.*--resume.*--force"):
        noisy()
    with pytest.raises(TiltyardError, match="no player"):
        noisy(game="missing-player", force=True)
    assert contents(RUN) == before
    (RUN / "Noise.onnx").unlink()
    (RUN / "Noise.onnx").symlink_to(Path("outside/model").absolute())
    noisy(force=True)
    assert len(stored()) == len(list(RUN.glob("Noise/events*"))) == 1
    assert {*contents("outside").values(), (RUN / "Noise/notes.txt").read_bytes()} == {
        b"mine"
    } and len(contents("outside")) == 2


@pytest.mark.parametrize("name", ["../escape", "a/b", "run_logs", ""])
def test_a_behavior_name_cannot_lead_out_of_the_run(name):
    with pytest.raises(TiltyardError, match="cannot be a folder's name"):
        train({"default_settings": small()}, game=Noise(spec_of(), names=(f"{name}?team=0",)))


class Interrupted(Noise):
    def step(self, actions):
        if self.clock > 100:
            raise KeyboardInterrupt
        return super().step(actions)


def test_inference_needs_something_to_load_and_changes_nothing(caplog):
    with pytest.raises(TiltyardError, match="nothing to load"):
        noisy(inference=True)
    assert not Path("results").exists()
    trained, before = only_learner(noisy(small("sac"))), contents("results")
    for start in (
        {},
        {"resume": True},
        {"force": True},
        {"run_id": "other", "initialize_from": "ppo"},
    ):
        playing = only_learner(
            noisy(
                small("sac", checkpoint_interval=50),
                Interrupted(spec_of()),
                inference=True,
                **start,
            )
        )
        same(playing.policy.actor.state_dict(), trained.policy.actor.state_dict())
    assert contents("results") == before and "Not Training" in caplog.text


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
    assert only_learner(noisy(pointed, run_id="c")).origin == "initialised"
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


def test_weights_that_are_not_finite_reach_neither_the_game_nor_a_checkpoint(monkeypatch):
    noisy()
    before = contents(RUN / "Noise")

    def ruin(self, step):
        self.actor.mean.bias.detach().fill_(torch.nan)
        yield

    class Watchful(Noise):
        def step(self, actions):
            assert all(np.isfinite(chosen.continuous).all() for chosen in actions.values())
            return super().step(actions)

    monkeypatch.setattr(PPO, "update", ruin)
    with pytest.raises(TiltyardError, match="not finite"):
        noisy(small(max_steps=900), Watchful(spec_of()), resume=True)
    assert {
        path: data for path, data in contents(RUN / "Noise").items() if "events" not in path.name
    }.items() <= before.items()


def test_the_official_configurations_all_train_and_export(corpus, caplog):
    paths = sorted(corpus.glob("configs/official/*/*.yaml"))
    spec = spec_of(VECTOR, type(CAMERA)((3, 20, 20), dtype="uint8"))
    write_noise_demo("noise.demo", spec)
    for number, path in enumerate(paths):
        behaviors, changes = load_settings([path]).behaviors, {}
        for name, behavior in behaviors.items():
            # Only the amounts shrink, so that each makes a few updates in a moment.
            tuning = {"batch_size": 64, "buffer_size": 100} | (
                {"buffer_init_steps": 0} if behavior.trainer_type == "sac" else {}
            )
            changes[name] = {"max_steps": 330, "hyperparameters": tuning}
            changes[name] |= {"self_play": {"team_change": 150}} if behavior.self_play else {}
            changes[name] |= (
                {"behavioral_cloning": {"demo_path": "noise.demo"}}
                if behavior.behavioral_cloning
                else {}
            )
            changes[name] |= (
                {"reward_signals": {"gail": {"demo_path": "noise.demo"}}}
                if "gail" in behavior.reward_signals
                else {}
            )
        names = [f"{name}?team={team}" for team, name in enumerate(behaviors)]
        game = Noise(
            spec,
            names + [f"{name}?team=1" for name in behaviors if len(names) == 1],
            agents=2,
            length=28,
        )
        run = train(
            path, {"behaviors": changes}, game=game, checkpoint_settings={"run_id": str(number)}
        )
        for name in behaviors:
            assert run.learners[name].policy_version >= 2, path
            assert contract_problems(onnx.load(f"results/{number}/{name}.onnx"), spec) == []
    assert len(paths) == 39 and "not finite" not in caplog.text and "fast path" not in caplog.text


def test_doctor_finds_what_is_wrong_and_writes_nothing(capsys):
    def findings(*arguments):
        status = tiltyard(["doctor", "--json", *arguments])
        found = {finding["subject"]: finding for finding in json.loads(capsys.readouterr().out)}
        assert status == any(not finding["ok"] for finding in found.values())
        return found

    write_config({"Balance": small()})
    healthy = findings("config.yaml", "--env", TILTYARD, "--env-args", "scene", "balance")
    assert (
        all(finding["ok"] for finding in healthy.values())
        and "[[8]]" in healthy["behavior Balance"]["detail"]
    )
    assert (
        "lists 'Balance'"
        in findings("config.yaml", "--env", "scene:maze")["behavior Maze"]["detail"]
    )
    assert not findings("missing.yaml")["configuration"]["ok"]
    with socket.create_server(("127.0.0.1", 0)) as busy:
        sick = findings("--editor-port", str(busy.getsockname()[1]), "--torch-device", "cuda:99")
    assert not (sick["ports"]["ok"] or sick["device"]["ok"] or Path("results").exists())
