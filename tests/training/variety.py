"""Combinations of algorithm, game and options that between them use every part."""

from pathlib import Path

import numpy as np
import torch

from tests.helpers import (
    CAMERA,
    CONTINUOUS,
    DISCRETE,
    ENTITIES,
    GOAL,
    VECTOR,
    Noise,
    small,
    spec_of,
    write_noise_demo,
)
from trainers.algorithms import ALGORITHMS
from trainers.engine.context import Context
from trainers.engine.step import Compute
from trainers.rollout.team import Team
from trainers.runtime.hardware import Plan
from trainers.runtime.learner import Learner
from trainers.settings.loading import load_settings

MEMORY = {"memory": {"sequence_length": 4, "memory_size": 8}}
TINY = {"network_settings": {"hidden_units": 8, "normalize": True}}
DEMO = {"demo_path": "noise.demo"}
SIGNALS = {
    "extrinsic": {},
    "curiosity": TINY,
    "rnd": TINY,
    "gail": TINY | DEMO | {"use_actions": True, "use_vail": True},
}
IMITATING = {"reward_signals": SIGNALS, "behavioral_cloning": DEMO | {"num_epoch": 1}}
RECALLING = {"memory": MEMORY["memory"] | {"previous_action": True, "previous_reward": True}}
PRIORITIZED = {"priority_alpha": 0.6, "n_step": 3, "steps_per_update": 12}
SHAPED = {
    "extrinsic": {"clip": "soft_asymmetric", "normalize": "per_environment"},
    "rnd": TINY | {"normalize": "returns"},
    "discriminator": TINY | {"examples_path": "noise.demo", "payment": "change"},
}
EVERY_SENSOR = spec_of(VECTOR, CAMERA, ENTITIES, GOAL)

CASES = {
    "ppo": (spec_of(actions=CONTINUOUS), small(network_settings={"normalize": True})),
    "ppo-every-sensor": (EVERY_SENSOR, small(hyperparameters={"max_grad_norm": 0.5}, **IMITATING)),
    "ppo-magnet": (
        spec_of(),
        small(network_settings=MEMORY, self_play={"magnet": 0.3, "magnet_steps": 500}),
    ),
    "ppo-long-memory": (
        spec_of(actions=DISCRETE),
        small(
            network_settings={"memory": {"sequence_length": 10, "memory_size": 8}},
            hyperparameters={"shared_critic": True},
        ),
    ),
    "sac": (
        spec_of(actions=CONTINUOUS),
        small("sac", network_settings={"normalize": True, "activation": "elu"}),
    ),
    "sac-memory": (spec_of(), small("sac", network_settings=MEMORY, **IMITATING)),
    "poca": (spec_of(VECTOR, ENTITIES), small("poca", network_settings=MEMORY)),
    "a2c": (
        spec_of(),
        small(
            "a2c",
            hyperparameters={"cpc_weight": 0.1, "end_of_episode_bootstrap": "all"},
            network_settings=RECALLING | {"autoregressive": True, "action_std": "state_dependent"},
            reward_signals=SIGNALS,
            behavioral_cloning=DEMO,
        ),
    ),
    "appo": (
        spec_of(VECTOR, CAMERA),
        small("appo", hyperparameters={"vtrace": True}, reward_signals=SHAPED),
    ),
    "impala": (spec_of(), small("impala", hyperparameters={"burn_in": 2}, network_settings=MEMORY)),
    "dqn": (spec_of(actions=DISCRETE), small("dqn", reward_signals=SHAPED)),
    "dqn-memory": (
        spec_of(actions=DISCRETE),
        small("dqn", hyperparameters=PRIORITIZED, network_settings=RECALLING, **IMITATING),
    ),
    "sac-prioritized": (spec_of(), small("sac", hyperparameters=PRIORITIZED)),
    "xqc": (spec_of(actions=CONTINUOUS), small("xqc")),
    "xqc-every-sensor": (EVERY_SENSOR, small("xqc", reward_signals=SHAPED)),
    "xqc-memory": (
        spec_of(),
        small("xqc", hyperparameters=PRIORITIZED, network_settings=RECALLING, **IMITATING),
    ),
    "dreamer": (
        EVERY_SENSOR,
        small("dreamer", network_settings=MEMORY, reward_signals={"extrinsic": {}, "rnd": TINY}),
    ),
    "bc": (
        spec_of(),
        small("bc", max_steps=10**6, network_settings=MEMORY, behavioral_cloning=DEMO),
    ),
}
assert {settings["trainer_type"] for _, settings in CASES.values()} == ALGORITHMS.keys()


def make_learner(case, compute=None, start=None, seed=0):
    return learner_for(*CASES[case], compute, start, seed)


def learner_for(spec, behavior, compute=None, start=None, seed=0):
    if not Path("noise.demo").exists():
        write_noise_demo("noise.demo", spec)
    settings = load_settings([{"behaviors": {"Noise": behavior}}]).behaviors["Noise"]
    torch.manual_seed(seed)
    compute = compute or Compute()
    context = Context(spec, settings, compute, np.random.default_rng(seed))
    return Learner("Noise", context, Plan(compute, compute), start, training=True)


def collect(learner, steps=140, game=None):
    """Trajectories of the learner's own play, not yet given to it."""
    game, team, collected = game or Noise(learner.spec), Team("Noise?team=0", learner, 0), []
    ((name, report),) = game.reset().items()
    while sum(trajectories.steps for trajectories in collected) < steps:
        (actions,) = team.act([(0, report)])
        collected += filter(None, [team.record()])
        report = game.step({name: actions})[name]
    return collected


def give(learner, trajectories):
    learner.progress.state.step += trajectories.steps
    learner.updater.submit(trajectories, learner.step)


def learn_from(learner, collected):
    for trajectories in collected:
        give(learner, trajectories)
    torch.manual_seed(1)
    return sum(1 for _ in learner.algorithm.update(learner.step))
