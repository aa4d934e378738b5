import json
import math
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envs_api.demos.editing import describe
from envs_api.demos.layout import delimited
from envs_api.demos.reader import DemoFile, open_demos
from envs_api.unity import codec
from envs_api.unity.protocol import plain
from tests.envs.unity_messages import entry
from tests.helpers import (
    CAMERA,
    ENTITIES,
    VECTOR,
    Noise,
    random_actions,
    random_steps,
    small,
    spec_of,
    train,
    write_noise_demo,
)
from tiltyard import Actions, ActionSpec, ObservationSpec, TiltyardError
from tiltyard.demos import DemoWriter, Recording, read_demo, write_demo
from trainers.experience import keys
from trainers.experience.demonstrations import load_demonstrations
from trainers.experience.update_buffer import UpdateBuffer

TINY = spec_of(ObservationSpec((1,), "eye"), actions=ActionSpec(0, (9,)))


def write_counting(path, *episodes, spec=TINY):
    """In each episode, observation n gets action n and reward 10n. The last is left unfinished."""
    with DemoWriter(path, "Count", spec) as demo:
        for number, values in enumerate(episodes, 1):
            for value in values[:-1] if number < len(episodes) else values:
                demo.step([[value]], discrete=[value], reward=10 * value)
            if number < len(episodes):
                demo.end_episode([[values[-1]]])
    return Path(path)


def transitions(path, **options):
    buffer = UpdateBuffer.holding(load_demonstrations(open_demos(Path(path), **options)))
    batch, seen = buffer.batch(np.arange(buffer.sequences)), keys.observation(0)
    columns = seen, keys.DISCRETE, keys.REWARD, keys.following(seen), keys.TERMINATED
    return np.column_stack([batch[key] for key in columns]).tolist()


def test_the_header_matches_the_published_bytes_and_a_trailer_follows():
    with DemoWriter("Ab.demo", "A", TINY) as demo:
        demo.step([[0]], discrete=[4], reward=1)
        demo.end_episode([[1]])
        demo.step([[2]], discrete=[5])
    data, header = (
        Path("Ab.demo").read_bytes(),
        bytes.fromhex("0f 0801 12024162 1803 2002 2d0000003f"),
    )
    assert data[:33] == header + bytes(17) and data.endswith(header[1:])
    stored = read_demo("Ab.demo", pairing="same").actions.discrete[:, 0]
    assert stored.tolist() == [0, 0, 0] and read_demo("Ab.demo").actions.discrete[0, 0] == 4


def test_no_step_crosses_an_episode_or_a_file_and_empty_files_are_skipped(caplog):
    write_counting("all/a.demo", [1, 2, 3], [4, 5])
    write_counting("all/b.demo", [6, 7])
    write_counting("all/c.demo")
    Path("all/d.demo").touch()
    assert transitions("all") == [
        [1, 1, 10, 2, 0],
        [2, 2, 20, 3, 1],
        [4, 4, 40, 5, 0],
        [6, 6, 60, 7, 0],
    ]
    assert "c.demo has no records" in caplog.text and "d.demo is empty" in caplog.text


def test_an_action_outside_its_branch_drops_only_its_own_step(caplog):
    assert [row[0] for row in transitions(write_counting("a.demo", [1, 2, 9, 3, 4]))] == [1, 2, 3]
    assert "a.demo: dropped 1 steps" in caplog.text


def test_a_converted_file_with_deprecated_actions_pairs_within_a_record():
    meta = plain.DemonstrationMetaProto(number_steps=3).SerializeToString()
    brain = plain.BrainParametersProto(brain_name="Old", vector_action_size_deprecated=[9])
    pairs = [
        plain.AgentInfoActionPairProto(
            agent_info=entry(n), action_info={"vector_actions_deprecated": [n] * (n < 3)}
        )
        for n in (1, 2, 3)
    ]
    body = b"".join(delimited(message.SerializeToString()) for message in (brain, *pairs))
    Path("old.demo").write_bytes(delimited(meta).ljust(33, b"\0") + body)
    assert [row[:2] for row in transitions("old.demo")] == [[1, 1], [2, 2]]
    assert read_demo("old.demo", pairing="next").actions.discrete[:, 0].tolist() == [2, 0, 0]


def test_actions_of_actuator_components_are_read_though_the_header_omits_them(monkeypatch):
    describe_actions = codec.encode_action_spec
    monkeypatch.setattr(
        codec,
        "encode_action_spec",
        lambda name, spec, training: describe_actions(name, ActionSpec(0, (3,)), training=training),
    )
    write_noise_demo("a.demo", spec_of())
    with pytest.raises(TiltyardError, match="actuator components"):
        read_demo("a.demo")
    file = DemoFile(Path("a.demo"), agent=spec_of().actions)
    assert file.spec == spec_of() and file.read().actions.continuous.any()


def test_a_write_that_fails_leaves_no_file():
    recording = read_demo(write_counting("a.demo", [1, 2]))
    recording.actions.discrete = np.zeros((2, 5), int)
    with pytest.raises(TiltyardError):
        write_demo("b.demo", recording)
    assert not Path("b.demo").exists()


def test_a_recording_cut_anywhere_yields_its_whole_records(caplog):
    data, counts = write_counting("a.demo", [1, 2, 3], [4, 5]).read_bytes(), set()
    for size in range(len(data)):
        Path("cut.demo").write_bytes(data[:size])
        with suppress(TiltyardError):
            recording = read_demo("cut.demo")
            counts.add(len(recording))
            assert (
                recording.records.observations[0][:, 0].tolist()
                == [1, 2, 3, 4, 5][: len(recording)]
            )
    assert counts == {1, 2, 3, 4, 5} and "cut short of its 5" in caplog.text


def test_an_unclosed_recording_keeps_its_finished_episodes(caplog):
    demo = DemoWriter("a.demo", "A", TINY)
    demo.step([[1]], discrete=[7])
    demo.end_episode([[2]])
    assert transitions("a.demo") == [[1, 7, 0, 2, 1]] and "never closed" in caplog.text


@given(
    st.lists(st.booleans(), min_size=1, max_size=8),
    st.integers(0, 2),
    st.lists(st.integers(1, 200), max_size=2),
    st.integers(0, 9),
)
def test_what_is_written_is_read_back(ends, continuous, branches, seed):
    spec = spec_of(
        VECTOR,
        ENTITIES,
        ObservationSpec((2, 3, 4)),
        ObservationSpec((1, 2, 2), dtype="uint8"),
        actions=ActionSpec(continuous, tuple(branches)),
    )
    random, ends = np.random.default_rng(seed), np.array(ends)
    records = random_steps(
        spec, [-5] * len(ends), random, truncated=ends, reward=random.random(len(ends))
    )
    actions = random_actions(records, random)
    Path("a.demo").unlink(missing_ok=True)
    write_demo("a.demo", Recording("A?team=1", records, actions))
    read, acted = read_demo("a.demo"), np.flatnonzero(~ends[:-1])
    records.action_mask[ends] = True
    assert (read.behavior, read.records.spec) == ("A?team=1", spec)
    np.testing.assert_equal(
        [read.records.observations, read.records._other_columns()],
        [records.observations, records._other_columns()],
    )
    np.testing.assert_equal(
        [read.actions.continuous[acted], read.actions.discrete[acted]],
        [actions.continuous[acted], actions.discrete[acted]],
    )


@given(st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), min_size=1, max_size=5))
def test_a_damaged_file_loads_or_is_refused_by_name(damage):
    if not Path("good.demo").exists():
        write_noise_demo(
            "good.demo", spec_of(VECTOR, ObservationSpec((3, 2, 2), dtype="uint8")), 1, 3
        )
    data = bytearray(Path("good.demo").read_bytes())
    for place, value in damage:
        data[place % len(data)] = value
    Path("bad.demo").write_bytes(data)
    try:
        outcome = load_demonstrations(open_demos(Path("bad.demo"))).steps > 0
    except TiltyardError as error:
        outcome = "bad.demo" in str(error)
    assert outcome


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (
            lambda demo: demo.step([[1, 2]], discrete=[0]),
            r"'eye'\) has shape \[1\], but was given \[2\]",
        ),
        (lambda demo: demo.step([[1]], continuous=[0.5]), "was given 1 continuous"),
        (lambda demo: demo.step([], discrete=[0]), "list of 1 observations"),
        (lambda demo: DemoWriter("a.demo", "A", TINY), "not overwritten"),
    ],
)
def test_the_writer_refuses_what_does_not_fit(mistake, cause):
    with DemoWriter("a.demo", "A", TINY) as demo, pytest.raises(TiltyardError, match=cause):
        mistake(demo)


def test_a_mismatch_with_the_game_names_the_file_the_sensor_and_both_shapes():
    write_counting("a.demo", [1, 2])
    behavior = small(behavioral_cloning={"demo_path": "a.demo"})
    with pytest.raises(
        TiltyardError, match=r"a.demo has sensor 0 \('eye'\) of shape \[1\], not \[4\]"
    ):
        train({"default_settings": behavior}, game=Noise(spec_of()))


def test_a_missing_demonstration_is_reported_before_any_game_is_launched():
    with pytest.raises(TiltyardError, match="no demonstration at gone"):
        train(
            {"default_settings": small(reward_signals={"gail": {"demo_path": "gone.demo"}})},
            game="no-such-player",
        )


def test_uncompressed_camera_frames_are_held_as_bytes_once_unless_that_would_lose_something():
    spec, random = spec_of(ObservationSpec(CAMERA.shape)), np.random.default_rng(0)
    steps = random_steps(spec, np.zeros(4000), random)
    steps.observations[0][:] = random.integers(256, size=steps.observations[0].shape) / 255
    write_demo("all/a.demo", Recording("A", steps, Actions.idle(steps)))
    tracemalloc.start()
    held = (
        UpdateBuffer.holding(load_demonstrations(open_demos(Path("all"))))
        .trajectories()
        .rows[keys.observation(0)]
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert held.dtype == np.uint8 and peak < 1.9 * held.nbytes

    steps.observations[0][0, 0, 0, 0] = 0.123
    write_demo("all/b.demo", Recording("A", steps[:2], Actions.idle(steps[:2])))
    mixed = load_demonstrations(open_demos(Path("all"))).rows[keys.observation(0)]
    np.testing.assert_allclose(mixed[[1, -2]], steps.observations[0][[1, 0]], atol=1e-7)


def test_the_corpus_reads_as_listed(corpus):
    for name, expected in json.loads((corpus / "demos.json").read_text()).items():
        if "observation_shapes" not in expected:
            with pytest.raises(TiltyardError, match=rf"{Path(name).name}.*before ML-Agents 0\.12"):
                DemoFile(corpus / name)
            continue
        file = DemoFile(corpus / name)
        found, recording = describe(file) | {"trailer": file.has_trailer}, file.read()
        assert {k: found[k] for k in expected if k in found} == {
            k: v for k, v in expected.items() if k in found
        }
        rows, actions = np.flatnonzero(~recording.ends[:-1]), recording.actions
        sums = [
            recording.records.reward[rows + 1].sum(),
            actions.continuous[rows].sum() + actions.discrete[rows].sum(),
        ]
        assert sums == pytest.approx(
            [expected["reward_sum"], expected["action_sum"]], rel=1e-4, abs=1e-3
        ), name
        for values, total in zip(
            recording.records.observations, expected["float_observation_sums"], strict=True
        ):
            assert total is None or math.isclose(
                values[rows].sum(dtype=float), total, rel_tol=1e-5, abs_tol=1e-3
            ), name
        assert load_demonstrations([file]).steps == expected["transitions"] - 3 * (
            "colony_grid" in name
        )


@pytest.mark.parametrize(
    ("name", "pairing", "other"), [("unity_test", "next", "same"), ("unity_3DBall", "same", "next")]
)
def test_the_detected_pairing_is_the_one_in_which_actions_explain_what_happens_next(
    corpus, name, pairing, other
):
    def correlation(choice):
        recording = read_demo(corpus / f"demos/{name}.demo", pairing=choice)
        rows = np.flatnonzero(~recording.ends[:-1] & ~recording.ends[1:])
        turn = np.diff(recording.records.observations[0][:, 0])
        return np.corrcoef(recording.actions.continuous[rows, 0], turn[rows])[0, 1]

    assert DemoFile(corpus / f"demos/{name}.demo").pairing == pairing
    assert correlation(other) < 0.6 < 0.9 < correlation("auto")
