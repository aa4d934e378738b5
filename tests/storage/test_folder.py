"""Checkpoints on a disk that fills up or fails, and folders that are in use."""

import errno
import os
import re
from pathlib import Path

import pytest

from tests.helpers import (
    Noise,
    curve,
    only_learner,
    small,
    spec_of,
    train,
)
from tests.runs import RUN, contents, noisy, stored
from tiltyard import TiltyardError
from trainers.storage import checkpoints

pytestmark = pytest.mark.usefixtures("show_progress")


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
        patch.setattr(checkpoints, "FORMAT_VERSION", 99)
        noisy()
    with pytest.raises(TiltyardError, match="format 99.*Upgrade"):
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


@pytest.mark.parametrize("keep", [0, 5])
def test_a_full_disk_deletes_no_checkpoint_that_was_asked_for(keep, monkeypatch):
    def fsync(descriptor):
        if len(stored()) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(TiltyardError, match="No space left"):
        noisy(small(checkpoint_interval=50, keep_checkpoints=keep))
    assert len(stored()) == 4 and int(stored()[0].stem.split("-")[1]) < 100


def test_a_folder_that_is_removed_is_written_whole_again():
    class Tidies(Noise):
        def step(self, actions):
            if self.clock == 70 and self.resets == 1:
                Path("results").rename("removed")
            return super().step(actions)

    def names(run):
        found = (path.relative_to(run).as_posix() for path in run.rglob("*.*"))
        return sorted({re.sub(r"tfevents.*|\d+-\d+", "", name) for name in found})

    behavior = small("sac", checkpoint_interval=200, keep_checkpoints=0)
    noisy(behavior, Tidies(spec_of()), loggers=["csv"])
    noisy(behavior, run_id="kept", loggers=["csv"])
    lost = {name for name in names(Path("results/kept")) if name not in names(RUN)}
    assert lost == {"Noise/Noise-224.onnx", "Noise/Noise-224.safetensors"}
    assert curve(RUN / "Noise") == curve("results/kept/Noise")
    assert (RUN / "Noise/statistics.csv").read_text().count("Cumulative Reward") == 4
    resumed = only_learner(noisy(behavior | {"max_steps": 500}, resume=True))
    assert resumed.algorithm.replay.steps == resumed.step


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
