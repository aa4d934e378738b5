"""Experience outlasts a stop, a kill and a full disk."""

import errno
import os
import shutil
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import (
    CONTINUOUS,
    DISCRETE,
    Match,
    Noise,
    only_learner,
    score,
    small,
    spec_of,
    train,
)
from tests.runs import RUN, noisy, stored
from tests.training.tasks import exported
from tiltyard import TiltyardError
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.storage import replay
from trainers.storage.replay import ReplayStore

pytestmark = pytest.mark.usefixtures("show_progress")


def append(buffer, *lengths, numbers):
    """Each row's reward is a number of its own."""
    for length in lengths:
        closing = np.arange(length + 1) == length
        rewards = np.array([next(numbers) for _ in closing], np.float64)
        buffer.append(Trajectories(AgentBuffer({keys.CLOSING: closing, keys.REWARD: rewards})))


def held(buffer):
    return buffer.column(keys.REWARD, buffer.held).tolist() if buffer.held else []


def save(store):
    store.begin_saving()
    store.close()


def files(folder="."):
    return sorted(Path(folder, "replay").glob("*-*.npz"), key=lambda p: int(p.name.split("-")[0]))


def reopened(capacity=1000, folder=".", length=1):
    buffer = UpdateBuffer(length, capacity)
    return buffer, ReplayStore(Path(folder), buffer, resuming=True)


@given(
    st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=12), min_size=1, max_size=4),
    st.integers(10, 90),
    st.integers(1, 3),
)
def test_a_buffer_comes_back_as_it_was_however_often_it_is_saved(lives, capacity, length):
    numbers, unbroken = iter(range(10**6)), UpdateBuffer(length, capacity)
    own_numbers = iter(range(10**6))
    with tempfile.TemporaryDirectory() as folder:
        for lengths in lives:
            buffer, store = reopened(capacity, folder, length)
            assert held(buffer) == held(unbroken) and buffer.steps == unbroken.steps
            append(buffer, *lengths, numbers=numbers)
            append(unbroken, *lengths, numbers=own_numbers)
            save(store)
        assert held(reopened(capacity, folder, length)[0]) == held(unbroken)


def test_only_what_is_new_is_written_and_what_has_left_the_buffer_goes():
    numbers, (buffer, store) = iter(range(10**6)), reopened()
    append(buffer, *[9] * 100, numbers=numbers)
    save(store)
    before = {path: path.stat().st_mtime_ns for path in files()}
    buffer, store = reopened()
    append(buffer, *[9] * 30, numbers=numbers)
    save(store)
    kept = {path: path.stat().st_mtime_ns for path in files() if path in before}
    assert kept.items() < before.items() and len(kept) > len(before) / 2
    assert held(reopened()[0]) == list(range(300, 1300))


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"cut")])
def test_a_lost_file_costs_only_its_own_rows(damage):
    numbers, (buffer, store) = iter(range(10**6)), reopened()
    append(buffer, *[9] * 80, numbers=numbers)
    save(store)
    first, stop = map(int, files()[3].stem.split("-"))
    damage(files()[3])
    buffer, store = reopened()
    append(buffer, 9, numbers=numbers)
    save(store)
    assert held(reopened()[0]) == [*range(first), *range(stop, 810)]


def test_rows_that_are_overwritten_while_they_wait_are_left_out(monkeypatch):
    numbers, (buffer, store) = iter(range(10**6)), reopened()
    append(buffer, *[9] * 100, numbers=numbers)
    moved_on, write = threading.Event(), replay._write
    monkeypatch.setattr(replay, "_write", lambda *a: moved_on.wait(20) and write(*a))
    store.begin_saving()
    append(buffer, *[9] * 50, numbers=numbers)  # so saving has not held this thread
    moved_on.set()
    store.close()
    restored = held(reopened()[0])
    assert restored == list(range(1000 - len(restored), 1000)) and 400 < len(restored) <= 500


@pytest.mark.parametrize("known", [True, False], ids=["free space", "a quota"])
def test_a_small_disk_keeps_the_newest_part_and_says_so(known, monkeypatch, caplog):
    def used():
        return sum(path.stat().st_size for path in Path("replay").glob("*"))

    def fsync(descriptor):
        if used() > 40_000:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        if known:
            usage = shutil.disk_usage(".")
            patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=36_000 - used()))
        numbers, (buffer, store) = iter(range(10**6)), reopened(10_000)
        for _ in range(2):
            append(buffer, *[9] * 500, numbers=numbers)
            store.begin_saving()
            store._writing.result()
    restored = held(reopened(10_000)[0])
    assert restored == list(range(10_000 - len(restored), 10_000)) and len(restored) > 2500
    assert f"only the newest {len(restored) / 100:.0f}%" in caplog.text
    save(store)  # now that there is room
    assert held(reopened(10_000)[0]) == list(range(10_000))


def test_a_newer_format_is_refused(monkeypatch):
    buffer, store = reopened()
    append(buffer, 3, numbers=iter(range(9)))
    with monkeypatch.context() as patch:
        patch.setattr(replay, "REPLAY_VERSION", 99)
        save(store)
    with pytest.raises(TiltyardError, match="Upgrade Tiltyard"):
        reopened()


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("trainer", ["sac", "xqc", "dqn", "dreamer"])
def test_every_trainer_that_replays_resumes_with_all_its_experience(trainer, threaded):
    def run(steps, **start):
        game = Noise(spec_of(actions=DISCRETE))
        return only_learner(
            noisy(small(trainer, max_steps=steps, threaded=threaded), game, **start)
        )

    first, second = run(300), run(330, resume=True)
    assert second.algorithm.replay.steps == second.step > first.step
    assert second.progress.state.updates > first.progress.state.updates


def test_a_stated_false_is_honoured_and_force_leaves_no_experience():
    noisy(small("sac"))
    assert files(RUN / "Noise")
    noisy(small("sac", hyperparameters={"save_replay_buffer": False}), force=True)
    assert not (RUN / "Noise/replay").exists()


def test_experience_makes_room_for_a_checkpoint(monkeypatch):
    noisy(small("sac"))
    count = len(files(RUN / "Noise"))

    def fsync(descriptor):
        if len(files(RUN / "Noise")) > count - 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    class FillsTheDisk(Noise):
        def step(self, actions):
            monkeypatch.setattr(os, "fsync", fsync)
            return super().step(actions)

    step = only_learner(
        noisy(small("sac", max_steps=500), FillsTheDisk(spec_of()), resume=True)
    ).step
    assert len(stored()) == 2 and stored()[-1].name == f"Noise-{step}.safetensors"


def test_a_run_that_is_stopped_half_way_learns_as_much_as_one_that_is_not():
    class Stopped(Match):
        played = 0

        def step(self, actions):
            self.played += len(self.ids)
            if self.played > 2000:
                raise KeyboardInterrupt
            return super().step(actions)

    def earned(*lives, **tuning):
        tuning |= {"buffer_init_steps": 1900, "steps_per_update": 3}
        behavior = {"default_settings": small("xqc", max_steps=4000, hyperparameters=tuning)}
        for number, game in enumerate(lives):
            start = {"resume": True} if number else {"force": True}
            train(behavior, game=game(CONTINUOUS), checkpoint_settings=start)
        return score(exported("Match"), Match(CONTINUOUS))

    unbroken = earned(Match)
    assert unbroken > 0.8 and earned(Stopped, Match) >= 0.85 * unbroken
    assert earned(Stopped, Match, save_replay_buffer=False) < 0.85 * unbroken
