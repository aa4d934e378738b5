"""Stand-in games and shortcuts that many tests share."""

import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from envs_api.environment import Environment
from envs_api.opening import open_pool
from envs_api.pool import LocalPool
from envs_api.specs import full_name
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions
from tiltyard import Actions, ActionSpec, BehaviorSpec, ObservationSpec, Steps
from tiltyard.demos import DemoWriter
from trainers.experiments import evaluation
from trainers.rollout import playing
from trainers.rollout.policy import FunctionPolicy
from trainers.runtime.session import run_session
from trainers.settings.loading import load_settings
from trainers.settings.source import merge

ROOT = Path(__file__).resolve().parent.parent
CONFIG, DEMOS = ROOT / "config", ROOT / "demos"
TILTYARD = str(Path(sysconfig.get_path("scripts"), "tiltyard"))

VECTOR = ObservationSpec((4,), "vector")
GOAL = ObservationSpec((2,), "goal", goal=True)
CAMERA = ObservationSpec((3, 36, 40), "camera", dtype="uint8")
ENTITIES = ObservationSpec((5, 3), "entities")
CONTINUOUS, DISCRETE, HYBRID = ActionSpec(2), ActionSpec(0, (3, 2)), ActionSpec(2, (3, 2))


def spec_of(*sensors, actions=HYBRID):
    return BehaviorSpec(sensors or (VECTOR,), actions)


def random_steps(spec, ids, random, **columns):
    rows, observations = len(ids), []
    for sensor in spec.observations:
        shape = (rows, *sensor.shape)
        values = (
            random.integers(256, size=shape)
            if sensor.dtype == "uint8"
            else random.normal(size=shape)
        )
        if sensor.is_entities:
            values *= (np.arange(shape[1]) < random.integers(shape[1] + 1, size=(rows, 1)))[
                ..., None
            ]
        observations.append(values)
    mask = random.random((rows, spec.actions.choices)) < 0.7
    for part in spec.actions.branch_slices:
        mask[np.arange(rows), random.integers(part.start, part.stop, rows)] = True
    return Steps.of(spec, ids, observations, **{"action_mask": mask, **columns})


random_actions = Actions.random


class Noise(Environment):
    """Random observations and rewards of any spec, in groups whose episodes last `length` steps."""

    def __init__(self, spec, names=("Noise?team=0",), agents=4, length=7, seed=0):
        super().__init__()
        self.spec, self.names, self.agents, self.length = spec, names, agents, length
        self.random = np.random.default_rng(seed)
        self.clock = self.resets = 0

    def _steps(self, **columns):
        reward = self.random.normal(size=self.agents)
        ids, group = np.arange(self.agents), np.ones(self.agents)
        return random_steps(self.spec, ids, self.random, reward=reward, group_id=group, **columns)

    def reset(self):
        self.clock, self.resets = 0, self.resets + 1
        return {name: self._steps() for name in self.names}

    def step(self, actions):
        self.clock += 1
        if self.clock % self.length:
            return {name: self._steps() for name in self.names}
        over = np.ones(self.agents, bool)
        return {
            n: Steps.concatenate([self._steps(terminated=over), self._steps()]) for n in self.names
        }


class Match(Environment):
    """One-step episodes that pay for repeating a cue of -1 or 1. Random play earns 0, the best 1.

    `show(cues)` turns the cues into observations. With `delay`, the answer is due that many steps
    after the cue has vanished.
    """

    name = full_name("Match")

    def __init__(self, actions=HYBRID, sensors=None, show=None, delay=0, agents=32, seed=0):
        super().__init__()
        self.spec = BehaviorSpec(sensors or (ObservationSpec((1,)),), actions)
        self.show = show or (lambda cues: [cues[:, None]])
        self.delay, self.ids, self.random = delay, np.arange(agents), np.random.default_rng(seed)

    def reset(self):
        self.cues, self.age = self.random.choice([-1.0, 1.0], len(self.ids)), 0
        return {
            self.name: Steps.of(self.spec, self.ids, self.show(self.cues), group_id=1 + self.ids)
        }

    def step(self, actions):
        self.age += 1
        blank = Steps.of(self.spec, self.ids, self.show(0 * self.cues), group_id=1 + self.ids)
        if self.age <= self.delay:
            return {self.name: blank}
        chosen = actions[self.name]
        answers = np.hstack(
            [(2 * chosen.continuous).clip(-1, 1), np.where(chosen.discrete == 1, 1, -1)]
        )
        blank.reward[:], blank.terminated[:] = (answers * self.cues[:, None]).mean(axis=1), True
        return {self.name: Steps.concatenate([blank, self.reset()[self.name]])}

    def expert(self, steps):
        actions = Actions.zeros(self.spec.actions, len(steps))
        actions.continuous[:], actions.discrete[:] = (
            0.8 * self.cues[:, None],
            self.cues[:, None] > 0,
        )
        return actions


def small(trainer="ppo", **changes):
    """Settings for a behavior that updates within a few hundred steps."""
    tuning = {"batch_size": 32, "learning_rate": 3e-3}
    replaying = {"steps_per_update": 8, "buffer_init_steps": 0}
    tuning |= {
        "ppo": {"buffer_size": 128},
        "poca": {"buffer_size": 128},
        "appo": {"buffer_size": 64},
        "sac": replaying | {"init_entcoef": 0.1},
        "xqc": replaying,
        "dqn": replaying | {"tau": 0.05, "exploration_final": 0.01},
        "dreamer": replaying | {"imagination_horizon": 3},
    }.get(trainer, {})
    base = {
        "trainer_type": trainer,
        "hyperparameters": tuning,
        "network_settings": {"hidden_units": 16},
        "max_steps": 400,
        "summary_freq": 100,
        "time_horizon": 16,
        "threaded": False,
    }
    return merge(base, changes)


def train(*sources, game=None, seed=1, sets=(), **sections):
    """Train in this process, and return the `Run`. `game` is an --env, or `Environment`s."""
    environment = {"seed": seed, "env_path": game if isinstance(game, str) else None}
    flags = merge(
        {"env_settings": environment, "torch_settings": {"device": "cpu", "threads": 1}}, sections
    )
    games = [game] if isinstance(game, Environment) else game
    pool = LocalPool(games) if isinstance(games, list) else None
    return run_session(load_settings(sources, sets, flags), pool)


def only_behavior(run):
    (behavior,) = run.behaviors.values()
    return behavior


def only_learner(run):
    return only_behavior(run).learner


def open_game(game, *arguments, seed=123):
    if isinstance(game, Environment):
        return LocalPool([game])
    return open_pool(LaunchOptions(game, arguments), GameOptions(seed))


def play_episodes(records, count):
    (played := evaluation.EpisodeLog(count)).follow(records)
    return played.episodes


def score(policy, game, episodes=200):
    """The mean return of a policy, or of a function of `Steps`, over fresh episodes."""
    policy = policy if hasattr(policy, "memory_size") else FunctionPolicy(policy)
    with open_game(game) as pool:
        (played,) = play_episodes(playing.play(pool, lambda *_: policy), episodes).values()
        return np.mean([episode.reward for episode in played])


def record_expert(game, path, episodes):
    with open_game(game) as pool:
        records = playing.play(pool, lambda *_: FunctionPolicy(game.expert))
        return playing.record_demos(records, episodes, Path(path))


def write_noise_demo(path, spec, episodes=4, length=9):
    random = np.random.default_rng(0)
    with DemoWriter(path, "Noise", spec) as writer:
        for _ in range(episodes):
            steps = random_steps(
                spec, np.zeros(length), random, terminated=np.arange(length) == length - 1
            )
            writer.write(steps, random_actions(steps, random))


def events(folder):
    return EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()


def curve(folder, tag="Environment/Cumulative Reward"):
    return [event.value for event in events(folder).Scalars(tag)]


def write_config(behaviors, path="config.yaml", **sections):
    def plain(value):
        return (
            {key: plain(item) for key, item in value.items()} if isinstance(value, dict) else value
        )

    Path(path).write_text(yaml.safe_dump(plain({"behaviors": behaviors, **sections})))
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start(*arguments, **options):
    """`tiltyard ...` as a process of its own, with both output streams on one pipe."""
    command = [sys.executable, "-m", "tiltyard", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def read_until(process, text):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if text in line:
            return "".join(lines)
    raise AssertionError(f"'{text}' never came:\n{''.join(lines)}")


def eventually(condition, patience=30):
    deadline = time.monotonic() + patience
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result
