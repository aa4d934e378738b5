"""What the learning tests share."""

from pathlib import Path

import numpy as np

from envs_api.scenes import SCENES
from tests.helpers import (
    CONFIG,
    CONTINUOUS,
    DISCRETE,
    HYBRID,
    only_behavior,
    train,
)
from tiltyard import ObservationSpec
from trainers.rollout.policies import OnnxPolicy
from trainers.storage.checkpoints import list_checkpoints

ACTIONS = {"continuous": CONTINUOUS, "discrete": DISCRETE, "hybrid": HYBRID}
MEMORY = {"memory": {"sequence_length": 4, "memory_size": 16}}
LEARNED = 0.8  # on `Match`, where random play earns 0 or less


def final_reward(behavior, game, **sections):
    return only_behavior(
        train(
            {"default_settings": behavior},
            game=game,
            **{"checkpoint_settings": {"force": True}, **sections},
        )
    ).reporter.recent_reward


def ready(name, scene, *more, seed=1, **changes):
    """Train a scene with its ready settings."""
    overrides = {"behaviors": {SCENES[scene].behavior: changes}}
    return train(
        CONFIG / name,
        *more,
        overrides,
        game=f"scene:{scene}",
        seed=seed,
        checkpoint_settings={"force": True},
    )


def exported(behavior):
    return OnnxPolicy(Path(f"results/ppo/{behavior}.onnx"), deterministic=False)


def lit_half(cues, side=36):
    images = np.zeros((len(cues), 1, side, side), np.uint8)
    images[cues > 0, :, : side // 2], images[cues < 0, :, side // 2 :] = 255, 255
    return [images]


EYE = (ObservationSpec((1, 36, 36), dtype="uint8"),)


def usually(succeeds):
    """For two seeds of three. Where luck plays a part, one run says little, and another CPU's
    rounding is as good as another seed.
    """
    first, second = succeeds(1), succeeds(2)
    return first if first == second else succeeds(3)


def newest(behavior):
    """The last policy, even where an earlier one earns more of the game's own reward."""
    _, path = list_checkpoints(Path("results/ppo", behavior))[-1]
    return OnnxPolicy(path.with_suffix(".onnx"), deterministic=True)
