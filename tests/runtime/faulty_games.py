"""Gymnasium environments that misbehave, for `--env gym:tests.runtime.faulty_games:Faulty-v0`."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Faulty(gymnasium.Env):
    observation_space = spaces.Dict(position=spaces.Box(-1, 2e7, (3,)))
    action_space = spaces.Discrete(2)

    def __init__(self, fault=None):
        self.fault, self.clock = fault, 0

    def reset(self, *, seed=None, options=None):
        return {"position": np.full(3, 1e7 * (self.fault == "far"))}, {}

    def step(self, action):
        self.clock += 1
        if self.fault == "slow":
            time.sleep(0.005)
        fault = self.fault if self.clock == 200 else None
        if fault == "hang":
            print("hanging", flush=True)
            time.sleep(600)
        observation = {"position": np.array([0.0, 0, np.nan if fault == "observation" else 1])}
        observation["position"] += 1e7 * (self.fault == "far")
        reward = {"reward": np.inf, "huge": 1e30}.get(fault, 1.0)
        return (
            observation,
            reward,
            self.clock % 10 == 9,
            False,
            {"action_mask": [fault != "mask"] * 2},
        )


gymnasium.register("Faulty-v0", Faulty)
