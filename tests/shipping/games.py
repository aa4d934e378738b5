"""Games for the tests of shipping a bot."""

import gymnasium
import numpy as np
from gymnasium import spaces

JUMP = "gym:tests.shipping.games:Jump"
WALKOVER = "pettingzoo:tests.shipping.games:Walkover"
HANDS = "pettingzoo:tests.shipping.games:Hands"


class Jump(gymnasium.Env):
    """Each of 4 steps pays a coin, and the last a jump that clears the gap, if luck is with it."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = spaces.Box(0, 4, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, render_mode=None, endless=False):
        self.render_mode, self.endless, self.gap = render_mode, endless, 0.5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.luck = 0, self.np_random.random()
        return np.float32([0]), {}

    def step(self, action):
        self.clock += 1
        is_over, cleared = self.clock == 4 and not self.endless, self.luck > self.gap
        info = {"coin": 0.25, "action": action[0]} | ({"is_success": cleared} if is_over else {})
        reward = 0.25 + is_over * (self.luck + action[0] / 1000)
        return (
            np.float32([min(self.clock, 4)]),
            reward,
            is_over and cleared,
            is_over and not cleared,
            info,
        )

    def render(self):
        return np.full((8, 8, 3), self.luck)


class Cues(gymnasium.Env):
    """Five steps, each paying 1 for the action that a cue names. Random play earns about 0."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, discrete=False):
        self.discrete = discrete
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self._show(), {}

    def _show(self):
        self.cue = self.np_random.choice([-1, 1])
        return np.float32([self.cue])

    def step(self, action):
        answer = 2 * action - 1 if self.discrete else np.clip(2 * action[0], -1, 1)
        self.clock, reward = self.clock + 1, float(answer * self.cue)
        return self._show(), reward, self.clock == 5, False, {"is_success": reward > 0}


class TwoCoins(Cues):
    """Pays if both branches choose alike."""

    def __init__(self):
        self.action_space = spaces.MultiDiscrete([2, 2])

    def step(self, action):
        return self._show(), float(action[0] == action[1]), True, False, {}


class Hands:
    """Rock, paper, scissors, three times over. Only the observation tells the seats apart."""

    possible_agents = ("player_0", "player_1")

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.clock, self.lead = list(self.possible_agents), 0, 0
        self.seen = {agent: np.float32([seat]) for seat, agent in enumerate(self.agents)}
        return self.seen, {}

    def step(self, actions):
        self.clock += 1
        self.lead += (actions["player_0"] - actions["player_1"] + 1) % 3 - 1
        is_over = self.clock == 3
        won = int(np.sign(self.lead)) * is_over
        rewards = dict(zip(self.agents, (won, -won), strict=True))
        infos = {agent: {"is_success": reward > 0} for agent, reward in rewards.items()}
        flags = dict.fromkeys(self.agents, is_over), dict.fromkeys(self.agents, False)
        self.agents = [] if is_over else self.agents
        return self.seen, rewards, *flags, infos


class Walkover:
    """A cat and a mouse. The cat's only move ends the game, and wins it if it is 1."""

    possible_agents, agent_iter = ("cat", "mouse"), None
    observation_space, action_space = Hands.observation_space, Hands.action_space

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), "cat"
        self.rewards, self.terminations, self.truncations, self.infos = ({} for _ in range(4))

    def observe(self, agent):
        return np.float32([1])

    def step(self, action):
        won = 1 if action == 1 else -1
        self.rewards, self.terminations = (
            {"cat": won, "mouse": -won},
            dict.fromkeys(self.agents, True),
        )


class Written(Jump):
    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012

    def render(self):
        return f"step {self.clock}" if self.render_mode == "ansi" else None


def by_seat(observations):
    """Rock from the first seat, and paper from the second."""
    return [int(observations[0][0])]


def rock(observations):
    return [0]


def paper(observations):
    return [1]
