"""Environments as people write them. Tests copy this file into their own folder, as `mine.py`."""

import multiprocessing
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Dial(gymnasium.Env):
    """Pays up to 1 for turning the dial to 12 if the lamp is lit, and otherwise to 18."""

    observation_space = spaces.Dict(
        lamp=spaces.Discrete(2, start=5), noise=spaces.Box(-1, 1, (2,)), note=spaces.Text(5)
    )
    action_space = spaces.Box(10, 20, (1,))

    def __init__(self, pay=1):
        self.pay, self.closed = pay, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        noise = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        self.seen = {"lamp": self.np_random.integers(5, 7), "noise": noise, "note": "hi"}
        return self.seen, {}

    def step(self, action):
        miss = abs(action[0] - (12 if self.seen["lamp"] == 6 else 18))
        return self.seen, self.pay * (1 - miss / 3), True, False, {}

    def close(self):
        self.closed = True


def make_dial(**arguments):
    return Dial(**arguments)


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Walk(gymnasium.Env):
    """Episodes of 2 to 4 steps, whose observation is the steps left. `fault` strikes on step 5."""

    observation_space, action_space = spaces.Box(0, 4, (1,)), spaces.Discrete(3)

    def __init__(self, fault=None):
        self.fault, self.clock = fault, 0
        if fault == "child":
            (child := multiprocessing.Process(target=time.sleep, args=(0,))).start()
            child.join()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(2, 5)
        return np.float32([self.left]), {}

    def action_masks(self):
        return np.arange(3) != self.left % 3

    def step(self, action):
        self.left, self.clock = self.left - 1, self.clock + 1
        if self.clock == 5 and self.fault in ("crash", "hang") and not Path("struck").exists():
            Path("struck").touch()
            print(self.fault, flush=True)
            os._exit(7) if self.fault == "crash" else time.sleep(600)
        if self.clock == 5 and self.fault == "raise":
            raise KeyError("gears")
        info = {"mixed": [None, "text", 1.5, lambda: 0][self.left]} if self.fault else {}
        return np.float32([self.left]), float(action), not self.left, False, info


class Old:
    """No base class, `seed()`, a bare `reset()`, and one `done`."""

    observation_space, action_space = Walk.observation_space, Walk.action_space

    def seed(self, seed):
        self.first = seed

    def reset(self):
        self.clock = 0
        return [self.first]

    def step(self, action):
        self.clock += 1
        return [self.clock], np.ones(1), self.clock == 2, {"TimeLimit.truncated": action == 1}


gymnasium.register("Old-v0", Old, max_episode_steps=50)


class Nim:
    """In turns, take one or two of 7 or 8 stones. The last one wins, and player_0 can."""

    possible_agents, agent_iter = ["player_0", "player_1"], None

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Discrete(9), action_mask=spaces.MultiBinary(2))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), "player_0"
        self.stones = 15 - getattr(self, "first", 8)
        self.first, self.infos = self.stones, {}
        self.rewards, self.terminations, self.truncations = ({} for _ in range(3))

    def observe(self, agent):
        return {"observation": self.stones, "action_mask": np.array([1, self.stones > 1])}

    def step(self, action):
        self.stones -= 1 + action
        assert self.stones >= 0
        (other,) = set(self.agents) - {self.agent_selection}
        if not self.stones:
            self.rewards = {self.agent_selection: 1, other: -1}
            self.terminations = dict.fromkeys(self.agents, True)
        self.agent_selection = other


class Loose:
    """`b` finishes on step 2 with a reward of -1, in the given way. `a` finishes on step 4."""

    possible_agents = "a", "b"

    def __init__(self, way=""):
        self.way = way

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.clock = ["a", "b"], 0
        seen = {"a": [0], "b": [0], "common": "text"}
        return seen if self.way == "old" else (seen, {"common": {}})

    def step(self, actions):
        assert sorted(actions) == self.agents
        self.clock += 1
        way, present = self.way, ["a", "b"] if "b" in self.agents or self.way == "echoes" else ["a"]
        seen = {agent: [self.clock] for agent in present} | {"common": "text"}
        rewards = {agent: 1 if agent == "a" else -(self.clock >= 2) for agent in present}
        over = {agent: self.clock >= (4 if agent == "a" else 2) for agent in present}
        if way != "lingers":
            self.agents = [agent for agent in self.agents if not over[agent]]
        if self.clock == 2 and way in ("unseen", "vanishes"):
            del seen["b"]
        if way == "vanishes":
            over = {agent: True for agent in over if agent == "a" and over[agent]}
        return (seen, rewards, over, {}) if way == "old" else (seen, rewards, over, {}, {})


def narrow(shape, outputs):
    from torch import nn

    return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 5), nn.Tanh())


def odd(shape, outputs):
    """It has no export, a frozen layer, and an output with three axes."""
    from torch import nn

    frozen = nn.Linear(shape[-1], 6).requires_grad_(False)
    return nn.Sequential(frozen, nn.Softsign(), nn.Dropout(0.5), nn.Unflatten(-1, (2, 3)))
