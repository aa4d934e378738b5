"""Stops, kills and misbehaving games, through the real command line."""

import math
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import onnx
import psutil
import pytest

from tests.envs.unity_messages import Game, brain, entry, request, vector
from tests.helpers import (
    ROOT,
    TILTYARD,
    eventually,
    free_port,
    read_until,
    small,
    start,
    write_config,
)
from tests.runs import contents
from trainers.cli.main import learn
from trainers.storage.checkpoints import list_checkpoints, newest_checkpoint, read_checkpoint

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

PLAYER = ["--env", TILTYARD, "--env-args", "scene", "balance"]
FAULTY = ["--env", "gym:tests.runtime.faulty_games:Faulty-v0", "--env-args"]
FOREVER = small(max_steps=10**9, summary_freq=500)


@pytest.fixture
def launch():
    """Starts `tiltyard ...`, and sees to it that nothing outlives the test."""
    processes = []

    def run(*arguments, **options):
        processes.append(start(*arguments, env=os.environ | {"PYTHONPATH": str(ROOT)}, **options))
        return processes[-1]

    yield run
    for process in processes:
        with process:
            process.kill()


def gone(processes):
    def has_ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return eventually(lambda: all(map(has_ended, processes)))


def saved_step(behavior="Balance"):
    onnx.checker.check_model(f"results/ppo/{behavior}.onnx")
    return newest_checkpoint(Path("results/ppo", behavior)).state["step"]


@posix_only
@pytest.mark.parametrize("signals", [["SIGINT"], ["SIGTERM"], ["SIGINT"] * 3], ids="+".join)
def test_a_stop_saves_and_leaves_no_player(signals, launch):
    trainer = launch("learn", write_config({"Balance": FOREVER}), "--num-envs", 2, *PLAYER)
    read_until(trainer, "Step: 1000.")
    players = psutil.Process(trainer.pid).children()
    for name in signals:
        trainer.send_signal(getattr(signal, name))
        eventually(lambda: False, patience=0.02)
    output, _ = trainer.communicate()
    assert trainer.returncode == 0 and "Traceback" not in output, output
    assert saved_step() >= 1000 and len(players) == 2 and gone(players)


@posix_only
def test_a_second_ctrl_c_gets_out_of_a_hung_game_and_still_saves(launch):
    trainer = launch("learn", write_config({"Faulty-v0": FOREVER}), *FAULTY, "fault=hang")
    read_until(trainer, "hanging")
    assert eventually(lambda: trainer.send_signal(signal.SIGINT) or trainer.poll() is not None)
    assert trainer.returncode == 0 and saved_step("Faulty-v0") == 199


@pytest.mark.parametrize("game", ["worker", "player"])
def test_a_hung_game_does_not_outlive_a_killed_trainer(game, launch):
    words = ["--workers", "each", *FAULTY, "fault=hang"] if game == "worker" else PLAYER
    trainer = launch("learn", write_config({"Balance": FOREVER, "Faulty-v0": FOREVER}), *words)
    read_until(trainer, "hanging" if game == "worker" else "Step: 500.")
    family = psutil.Process(trainer.pid).children(recursive=True)
    if game == "player":
        family[0].suspend()
    trainer.kill()
    assert family and gone(family)


def test_a_run_is_locked_while_it_lives_and_after_a_hard_kill_resumes_on_the_same_port(
    launch, capsys
):
    arguments = [
        write_config({"Balance": FOREVER | {"checkpoint_interval": 300}}),
        "--base-port",
        str(free_port()),
    ]
    trainer = launch("learn", *arguments, *PLAYER)
    read_until(trainer, "Step: 1000.")
    assert (
        learn([*arguments, "--force", *PLAYER]) == 1
        and "in use by another process" in capsys.readouterr().err
    )
    players = psutil.Process(trainer.pid).children()
    trainer.kill()
    trainer.wait()
    step = saved_step()
    assert (
        learn(
            [*arguments, "--resume", "--set", f"behaviors.Balance.max_steps={step + 200}", *PLAYER]
        )
        == 0
    )
    assert f"resumes at step {step}" in capsys.readouterr().out and step >= 600 and gone(players)


@posix_only
def test_a_run_that_cannot_write_says_so_and_resumes_later(launch, capsys):
    import resource

    config = write_config({"Balance": small(checkpoint_interval=200)})
    assert learn([config, "--env", "scene:balance"]) == 0
    step, longer = (
        saved_step(),
        [config, "--resume", "--set", "behaviors.Balance.max_steps=1500", "--env", "scene:balance"],
    )
    trainer = launch(
        "learn", *longer, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    )
    output, _ = trainer.communicate()
    assert (
        trainer.returncode == 1
        and "The last checkpoint still resumes" in output
        and "Traceback" not in output
    )
    assert saved_step() == step and learn(longer) == 0


@pytest.mark.slow
def test_a_crashed_player_is_restarted_until_the_limit_and_then_the_run_is_saved(launch):
    trainer = launch(
        "learn", write_config({"Balance": FOREVER}), "--max-lifetime-restarts", 1, *PLAYER
    )
    for awaited in ("Step: 500.", "Connected to a game"):
        read_until(trainer, awaited)
        read_until(trainer, "Step: ")
        read_until(trainer, "Step: ")
        psutil.Process(trainer.pid).children()[0].kill()
    output, _ = trainer.communicate()
    assert (
        trainer.returncode == 1
        and "--max-lifetime-restarts is 1" in output
        and saved_step() >= 2000
    )


@posix_only
def test_a_scene_meets_the_trainer_as_the_editor_would_and_stopping_it_saves(launch):
    port = free_port()
    trainer = launch("learn", write_config({"Balance": FOREVER}), "--editor-port", port)
    read_until(trainer, "Press Play")
    steps = []
    for _ in range(2):
        game = launch("scene", "balance", "--mlagents-port", port)
        read_until(trainer, "Step: ")
        game.send_signal(signal.SIGINT)
        read_until(trainer, "left play mode")
        assert eventually(
            lambda: (
                Path("results/ppo/Balance.onnx").exists() and saved_step() > max(steps, default=0)
            )
        )
        steps.append(saved_step())
    trainer.send_signal(signal.SIGINT)
    assert trainer.wait() == 0


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("observation", 1, "Faulty-v0?team=0: agent 0 has nan in index 2 of sensor 0 ('position')"),
        ("reward", 1, "agent 0 has inf in its reward"),
        ("huge", 0, "gradient steps were not finite, and were skipped"),
        ("mask", 0, "masks every choice of branch 0"),
    ],
)
def test_bad_numbers_are_reported_and_the_run_is_kept(fault, status, message, capsys):
    assert (
        learn([write_config({"Faulty-v0": small(max_steps=600)}), *FAULTY, f"fault={fault}"])
        == status
    )
    assert message in capsys.readouterr().err and saved_step("Faulty-v0") >= 199


def test_observations_far_from_zero_or_constant_train_without_complaint(capsys):
    config = write_config({"Faulty-v0": small(network_settings={"normalize": True})})
    assert learn([config, *FAULTY, "fault=far"]) == 0 and not capsys.readouterr().err


def test_a_stored_runs_life(capsys):
    def run(*flags, steps=400):
        config = write_config({"Balance": small(max_steps=steps)})
        status = learn([config, "--seed", "3", "--num-envs", "2", "--env", "scene:balance", *flags])
        return status, capsys.readouterr().err

    def stored():
        return [path for _, path in list_checkpoints(Path("results/ppo/Balance"))]

    assert "nothing to load" in run("--inference")[1]
    assert run("--checkpoint-minutes", "1e-9") == (0, "") and len(stored()) == 5
    model = Path("results/ppo/Balance.onnx").read_bytes()
    stored()[-1].write_bytes(b"damaged")
    assert "Falling back" in run("--resume")[1]

    checkpoint = read_checkpoint(stored()[-1])
    checkpoint.state["step"] = checkpoint.state["parts"]["progress"]["step"] = 2**31 - 1
    stored()[-1].write_bytes(checkpoint.to_bytes())
    assert run("--resume", steps=2**31 + 300) == (0, "") and saved_step() > 2**31

    assert "exists already" in run()[1]
    assert run("--force") == (0, "") and Path("results/ppo/Balance.onnx").read_bytes() == model
    assert (
        learn(["results/ppo/configuration.yaml"]) == 1
        and "exists already" in capsys.readouterr().err
    )


@pytest.mark.slow
@posix_only
def test_stopping_inference_leaves_the_run_as_it_was(launch):
    config = write_config({"Balance": small(checkpoint_interval=100)})
    assert learn([config, "--env", "scene:balance"]) == 0
    before = contents("results")
    watcher = launch("learn", config, "--inference", "--resume", *PLAYER)
    read_until(watcher, "Step: 900.")
    watcher.send_signal(signal.SIGINT)
    watcher.communicate()
    assert watcher.returncode == 0 and contents("results") == before


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        (request([entry(0, {"shape": [3, 50_000, 50_000]})], [brain()]), "over the limit"),
        (request([entry(0)], [brain()], side_channel=b"cut"), "side-channel frame is cut short"),
        (
            request([entry(7, vector(0, math.inf))], [brain()]),
            "agent 7 has inf in index 1 of sensor 0",
        ),
    ],
    ids=["huge image", "side channel", "infinity"],
)
def test_a_bad_message_on_the_socket_ends_the_run_with_its_cause(sent, message, capsys):
    with Game(port := free_port()) as game:
        game.shake_hands()
        reply = game.send(sent)
        assert learn(["--editor-port", str(port)]) == 1 and message in capsys.readouterr().err
        assert reply.result().header.status == 400


@pytest.mark.slow
@posix_only
def test_a_terminal_shows_progress_an_eta_and_what_holds_back_the_next_lesson():
    criteria = {"behavior": "[b]x", "threshold": 99}
    lessons = [
        {"name": "[red]Easy", "value": 9, "completion_criteria": criteria},
        {"name": "Hard", "value": 20},
    ]
    write_config(
        {"Balance": small(max_steps=8000, summary_freq=4000)},
        environment_parameters={"gravity": {"curriculum": lessons}},
    )
    terminal, far_end = os.openpty()
    environment, screen = os.environ | {"TERM": "xterm", "COLUMNS": "120"}, b""
    with subprocess.Popen(
        [TILTYARD, "learn", "config.yaml", "--env", "scene:balance"],
        stdout=far_end,
        env=environment,
    ):
        os.close(far_end)
        with suppress(OSError):
            while data := os.read(terminal, 2**16):
                screen += data
    for text in (
        "ETA",
        "gravity, lesson '[red]Easy': '[b]x' has not played yet",
        "[INFO] Balance. Step: 4000.",
    ):
        assert text.encode() in screen
