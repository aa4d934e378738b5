"""A run on `Noise`, and what it leaves in its folder."""

from pathlib import Path

import torch

from tests.helpers import (
    Noise,
    small,
    spec_of,
    train,
)
from trainers.storage import checkpoints

RUN = Path("results/ppo")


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
