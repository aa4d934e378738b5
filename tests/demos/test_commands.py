import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from rich.live import Live

from envs_api.demos.reader import open_demos
from envs_api.scenes import SCENES
from tests.demos.test_files import transitions, write_counting
from tests.export.test_onnx import make_actor, setting
from tests.helpers import (
    CAMERA,
    ENTITIES,
    TILTYARD,
    VECTOR,
    eventually,
    open_game,
    small,
    spec_of,
    train,
    write_noise_demo,
)
from tiltyard import Actions, ActionSpec, ObservationSpec
from tiltyard.demos import read_demo
from trainers.experience.demonstrations import load_demonstrations
from trainers.experiments import keyboard
from trainers.export.policy import export_policy
from trainers.rollout.playing import record_demos
from trainers.rollout.policy import FunctionPolicy


def assert_replays_exactly(results):
    assert results
    for result in results:
        assert result["replayed_return"] == result["recorded_return"]
        assert (
            result["first_divergence"] is None and result["records_replayed"] == result["records"]
        )


@pytest.mark.parametrize("scene", SCENES)
def test_each_scene_replays_its_recording_exactly_under_the_same_seed_only(scene, demo):
    demo(
        f"record --from expert --env scene:{scene} --seed 4 --episodes 12 --out shown "
        "--env-args --agents 6"
    )
    assert len(list(Path("shown").iterdir())) == 6
    assert sum(len(report["returns"]) for report in demo("info shown --json")) == 12
    assert_replays_exactly(demo(f"replay shown --json --env scene:{scene} --seed 4"))
    reseeded = demo(f"replay shown --json --env scene:{scene} --seed 5")
    diverges = any(result["first_divergence"] is not None for result in reseeded)
    assert diverges == (scene != "canvas")  # which has nothing random in it


def test_a_player_is_recorded_and_replayed_over_the_wire(demo):
    game = ["--env", TILTYARD, "--env-args", "scene", "grid"]
    demo("record --from expert --episodes 5 --out one.demo", *game)
    assert len(demo("info one.demo --json")["returns"]) == 5
    assert_replays_exactly(demo("replay one.demo --json", *game))


@pytest.mark.parametrize(
    ("game", "action"), [("CartPole-v1", "int(o[0][2] > 0)"), ("Pendulum-v1", "-o[0][2] / 3")]
)
def test_a_python_function_plays_gymnasium(game, action, demo):
    module = game[:4].lower()
    Path(f"{module}.py").write_text(
        f"def act(o):\n    return {action}\ndef bad(o):\n    return [7, 7]"
    )
    demo(f"record --from {module}:act --env gym:{game} --episodes 3 --out a.demo")
    assert_replays_exactly(demo(f"replay a.demo --json --env gym:{game}"))
    assert "returned [7, 7]" in demo(
        f"record --from {module}:bad --env gym:{game} --out b.demo", status=1
    )


def test_a_run_and_its_model_record_the_same_play(demo):
    network = {"memory": {"sequence_length": 4, "memory_size": 8}, "activation": "tanh"}
    train({"default_settings": small(network_settings=network)}, game="scene:hallway")
    for source, out in (("ppo", "run.demo"), ("results/ppo/Hallway.onnx", "model.demo")):
        demo(f"record --from {source} --deterministic --env scene:hallway --episodes 2 --out {out}")
    assert (
        read_demo("run.demo").actions.discrete == read_demo("model.demo").actions.discrete
    ).all()
    assert "does not fit 'Maze'" in demo(
        "record --from results/ppo/Hallway.onnx --env scene:maze --out x", status=1
    )


def test_mlagents_own_model_records(corpus, demo):
    demo(
        "record --env scene:balance --episodes 2 --out a.demo --from",
        str(corpus / "onnx/unity_3DBall.onnx"),
    )
    assert np.abs(read_demo("a.demo").actions.continuous).max() > 0.05


def test_a_model_of_version_2_is_refused_by_name(demo):
    model = export_policy(make_actor(spec_of(), {}))
    setting("version_number", [2])(model.graph)
    onnx.save(model, "old.onnx")
    assert "old.onnx is an ML-Agents model of version 2" in demo(
        "record --from old.onnx --out x", status=1
    )


def test_a_teacher_labels_the_states_that_the_clone_reaches(demo):
    Path("pupil.py").write_text(
        "def left(o):\n    return 0\ndef teach(o):\n    return int(o[0][2] > 0.1)"
    )
    game = "--env gym:CartPole-v1 --episodes 3"
    demo(f"record --from pupil:left {game} --out alone.demo")
    demo(f"record --from pupil:left --corrected-by pupil:teach {game} --out taught.demo")
    alone, taught = read_demo("alone.demo"), read_demo("taught.demo")
    np.testing.assert_equal(taught.records.observations, alone.records.observations)
    wanted = (taught.records.observations[0][:, 2] > 0.1) & ~taught.ends
    assert (taught.actions.discrete[:, 0] == wanted).all() and wanted.any()
    assert not taught.records.reward.any()


def test_only_the_stretches_that_a_person_steered_are_kept(monkeypatch):
    typed = iter(["", "", "\x1b[C", "\x1b[C", "\n", "", "0", "\n"])
    monkeypatch.setattr(keyboard, "_read_key", lambda patience: next(typed))
    clone = FunctionPolicy(Actions.idle)  # which always pushes left
    with open_game("gym:CartPole-v1") as pool:
        person = keyboard.Keyboard(pool.environments[0], Live(auto_refresh=False), None)
        record_demos(person.corrections(pool, lambda *_: clone), 2, Path("a.demo"))
    first, second = read_demo("a.demo").episodes()
    assert first.actions.discrete[:-1, 0].tolist() == [1, 1] and first.records.truncated[-1]
    assert second.actions.discrete[:-1, 0].tolist() == [0]
    speeds = np.r_[first.records.observations[0][:, 1], second.records.observations[0][:, 1]]
    np.testing.assert_allclose(speeds, [-0.39, -0.2, 0, -0.39, -0.59], atol=0.06)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    ("game", "keys", "choices"),
    [
        ("scene:maze", "\x1b[C\x1b[B? 1", [4, 2, 0, 1]),
        ("gym:CartPole-v1 --env-args render_mode=rgb_array", "\x1b[D\x1b[C1", [0, 1, 1]),
    ],
)
def test_the_keyboard_plays_and_quitting_keeps_the_recording(game, keys, choices):
    terminal, far_end = os.openpty()
    command = [TILTYARD, *f"demo record --from keyboard --out a.demo --env {game}".split()]
    environment = os.environ | {
        "TERM": "xterm",
        "SDL_VIDEODRIVER": "dummy",
        "SDL_AUDIODRIVER": "dummy",
    }
    with subprocess.Popen(command, stdin=far_end, stdout=far_end, env=environment) as process:
        os.set_blocking(terminal, False)
        screen = bytearray()

        def shows(text):
            with suppress(BlockingIOError):
                screen.extend(os.read(terminal, 2**20))
            return text in screen

        assert eventually(lambda: shows(b"q saves and quits"), patience=60)
        os.write(terminal, keys.encode() + b"0q")
        assert eventually(lambda: shows(b"steps in 1 episodes"), patience=60)
    assert process.returncode == 0 and (b"@" in screen or "▀".encode() in screen)
    assert read_demo("a.demo").actions.discrete[:-1, 0].tolist() == choices


def test_info(demo):
    write_counting("a.demo", [1, 2, 3], [4, 5])
    assert demo("info a.demo --json") == {
        "file": "a.demo",
        "behavior": "Count?team=0",
        "records": 5,
        "terminal_records": 1,
        "transitions": 3,
        "observation_shapes": [[1]],
        "continuous_size": 0,
        "discrete_branches": [9],
        "pairing": "next",
        "returns": [30, 40],
        "last_episode_finished": False,
    }
    assert "returns by episode: 0: 30, 1: 40 (unfinished)" in demo("info a.demo")


def test_merging_and_trimming_keep_steps_whole(demo):
    write_counting("a.demo", [1, 2, 3], [4, 5])
    write_counting("b.demo", [6, 7])
    demo("merge a.demo b.demo --out all.demo")
    assert transitions("all.demo") == transitions("a.demo") + transitions("b.demo")
    demo("trim all.demo --episodes 0,2- --out some.demo")
    demo("trim all.demo --min-return 35 --max-return 50 --out middling.demo")
    assert [report["returns"] for report in demo("info some.demo middling.demo --json")] == [
        [30, 60],
        [40],
    ]


@pytest.mark.parametrize("suffix", ["npz", "csv", "tsv"])
def test_conversion_goes_there_and_back(suffix, demo):
    write_noise_demo("a.demo", spec_of(VECTOR, ENTITIES, ObservationSpec((3, 2, 2), dtype="uint8")))
    demo(f"convert a.demo --out table.{suffix}")
    demo(f"convert table.{suffix} --out b.demo")
    before, after = (
        load_demonstrations(open_demos(Path(name))).rows for name in ("a.demo", "b.demo")
    )
    np.testing.assert_equal(after.columns, before.columns)


def test_channels_last_frames_convert(demo):
    frames = np.arange(2 * 4 * 5 * 3, dtype=np.uint8).reshape(2, 4, 5, 3)
    np.savez("frames.npz", obs_0=frames, continuous=[0.5, 0])
    demo("convert frames.npz --image-layout hwc --out a.demo")
    assert (read_demo("a.demo").records.observations[0] == frames.transpose(0, 3, 1, 2)).all()


def test_tables_made_by_hand_convert(demo):
    Path("sheet.csv").write_bytes(
        "obs_0_0;Discrete_0;reward;terminated\r\n1,5;2;0;FALSE\r\n2;0;7;TRUE\r\n;;;\r\n".encode(
            "utf-8-sig"
        )
    )
    np.savez("arrays.npz", obs_0=[1.5, 2], discrete=[2, 0], reward=[0, 7], terminated=[False, True])
    for source in ("sheet.csv", "arrays.npz"):
        assert "--branches" in demo(f"convert {source} --out x.demo", status=1)
        demo(f"convert {source} --branches 3 --behavior Hand --out {source}.demo")
        assert transitions(f"{source}.demo") == [[1.5, 2, 7, 2, 1]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *(
            (f"{edit} a.demo --out a.demo", "not overwritten")
            for edit in ("merge", "trim", "convert")
        ),
        ("record --from expert --env scene:maze --out a.demo", "not overwritten"),
        ("merge a.demo other.demo --out x.demo", "cannot merge"),
        ("trim a.demo --episodes 5 --out x.demo", "numbered 0 to 0"),
        ("trim a.demo --min-return 99 --out x.demo", "No episode is left"),
        ("convert a.demo --out x.txt", "must end in"),
        ("convert bad.csv --out x.demo", "line 3: obs_0_0 is 'one'"),
        ("convert pickled.npz --out x.demo", "plain numeric arrays"),
        ("info bad.csv", "not a .demo file"),
        ("replay a.demo --out x.gif", "no camera"),
        ("replay a.demo --env scene:maze", "a.demo has sensor 0"),
        ("record --from nobody --env scene:maze --out x", "no run 'nobody'"),
        ("record --from keyboard --env scene:maze --out x", "needs a terminal"),
        ("record --from expert --env gym:CartPole-v1 --out x", "Only built-in scenes"),
    ],
)
def test_mistakes_are_named_and_change_nothing(line, cause, demo):
    before = write_counting("a.demo", [1, 2]).read_bytes()
    write_noise_demo("other.demo", spec_of(actions=ActionSpec(1)))
    Path("bad.csv").write_text("obs_0_0,continuous_0\n1,1\none,1\n")
    np.savez("pickled.npz", obs_0=np.array([{}]))
    assert cause in demo(line, status=1)
    assert Path("a.demo").read_bytes() == before and not list(Path().glob("x*"))


def test_without_a_game_a_recording_is_drawn(demo):
    write_noise_demo("seen.demo", spec_of(CAMERA), episodes=1, length=5)
    write_noise_demo("felt.demo", spec_of(VECTOR, ENTITIES))
    demo("replay seen.demo")
    demo("replay felt.demo")
    with Image.open("seen.gif") as animation, Image.open("felt.png") as plots:
        assert animation.n_frames == 5 and plots.height == 5 * 200
