"""A large batch taken in parts, against the same batch taken whole."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.training.variety import collect, give, make_learner
from trainers.engine import accumulation
from trainers.experience.batch import Batch


@pytest.mark.parametrize(
    "case", ["ppo", "ppo-every-sensor", "ppo-magnet", "ppo-long-memory", "poca"]
)
def test_parts_give_the_gradient_and_statistics_of_the_whole(case, monkeypatch):
    split, whole = make_learner(case), make_learner(case)
    for trajectories in collect(whole):
        give(split, trajectories)
        give(whole, trajectories)
    next(whole.algorithm.update(whole.step))
    monkeypatch.setattr(accumulation, "MOST_ROWS", 7)
    monkeypatch.setattr(split.algorithm.gradient_step, "_whole", None)
    next(split.algorithm.update(split.step))

    ours, theirs = (each.algorithm.optimizer.first_moment for each in (split, whole))
    assert (ours - theirs).norm() <= 1e-4 * theirs.norm() > 0
    ours, theirs = (each.algorithm.context.metrics.take_means() for each in (split, whole))
    for tag in ("Losses/Value Loss", "Policy/Gradient Norm", "Policy/Clip Fraction"):
        assert ours[tag] == pytest.approx(theirs[tag], rel=1e-3)


@given(st.integers(1, 50), st.integers(1, 9), st.integers(1, 60))
def test_parts_hold_every_sequence_once_and_whole(sequences, length, most_rows):
    rows = torch.arange(sequences * length)
    parts = Batch(None, rows, length).split(most_rows)
    assert torch.cat([part.rows for part in parts]).equal(rows)
    assert all(0 < len(part) <= max(most_rows, length) and not len(part) % length for part in parts)
    assert len({len(part) for part in parts}) <= 2  # each size needs a tape
