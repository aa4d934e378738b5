"""A game that keeps what it is sent, and wrappers of the kinds that people write."""

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

SENT = []  # to any copy of `Field`, as flat numbers

OBSERVATIONS = {
    "vector": lambda: spaces.Box(90, 110, (3,)),
    "choice": lambda: spaces.Discrete(4, start=2),
    "board": lambda: spaces.Box(0, 1, (3, 3, 5)),
    "keys": lambda: spaces.Dict([("b", spaces.Box(-1, 1, (2,))), ("a", spaces.Box(-1, 1, (2,)))]),
    "sorted": lambda: spaces.Dict(dict(OBSERVATIONS["keys"]())),
    "masked": lambda: spaces.Dict(seen=spaces.Box(-1, 1, (2,)), action_mask=spaces.MultiBinary(4)),
}
ACTIONS = {
    "box": lambda: spaces.Box(np.float32([0, -4]), np.float32([10, 2])),
    "wider": lambda: spaces.Box(-50, 50, (2,)),
    "unbounded": lambda: spaces.Box(-np.inf, np.inf, (2,)),
    "choice": lambda: spaces.Discrete(4, start=1),
    "keys": lambda: spaces.Dict([("y", spaces.Box(0, 1, (1,))), ("x", spaces.Box(5, 9, (1,)))]),
    "sorted": lambda: spaces.Dict(dict(ACTIONS["keys"]())),
}


class Field(gymnasium.Env):
    """Six steps, each of which pays 2 and the sum of its action."""

    def __init__(self, sees="vector", does="box", name=""):
        self.observation_space, self.action_space = OBSERVATIONS[sees](), ACTIONS[does]()
        self._draws = OBSERVATIONS["sorted" if sees == "keys" else sees]()
        self._flat = ACTIONS["sorted" if does == "keys" else does]()

    def look(self):
        seen = self._draws.sample()
        if isinstance(seen, dict) and "action_mask" in seen:
            self.mask = seen["action_mask"] = np.eye(4, dtype=np.int8)[self.np_random.integers(4)]
        return seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._draws.seed(int(self.np_random.integers(2**31)))
        self.age = 0
        return self.look(), {}

    def step(self, action):
        assert not hasattr(self, "mask") or self.mask[action - 1], "a masked action"
        is_choice = isinstance(self._flat, spaces.Discrete)
        SENT.append(np.ravel(action) if is_choice else spaces.flatten(self._flat, action))
        self.age += 1
        return self.look(), 2 + float(SENT[-1].sum()), self.age == 6, False, {}


class Smoothed(gymnasium.ActionWrapper):
    last = 0.0

    def action(self, action):
        self.last = 0.5 * self.last + 0.5 * action
        return self.last


class HalvedInStep(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(action / 2)


class Corners(gymnasium.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = spaces.Discrete(2)

    def action(self, action):
        return self.env.action_space.high if action else self.env.action_space.low


class Lives(gymnasium.Wrapper):
    """Ends an episode at every second step, and restarts the game only once it is over."""

    is_over = True

    def reset(self, **options):
        return self.env.reset(**options) if self.is_over else (self.seen, {})

    def step(self, action):
        self.seen, reward, self.is_over, truncated, info = self.env.step(action)
        return self.seen, reward, self.unwrapped.age % 2 == 0, truncated, info


def clipped(env):
    return wrappers.TransformObservation(env, lambda seen: seen.clip(-1, 1), env.observation_space)


def negated(env):
    return wrappers.TransformReward(env, lambda reward: -reward)


def normalized():
    return wrappers.NormalizeObservation(Field())


def normalized_vector():
    return wrappers.vector.NormalizeObservation(gymnasium.vector.SyncVectorEnv([Field] * 2))


def vector_of_normalized():
    return gymnasium.vector.SyncVectorEnv([normalized] * 2)


def smoothed():
    return Smoothed(Field())
