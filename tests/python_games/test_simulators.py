"""Batched simulators of tensors, in the conventions of Isaac Lab, mjlab, ManiSkill and rsl_rl."""

import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

import tiltyard
from envs_api.adapters.factory import EnvironmentFactory
from envs_api.adapters.options import PythonOptions
from envs_api.adapters.vectors import VectorEnvironment
from tests.helpers import small
from tiltyard import Actions, TiltyardError

ONE, TWO = (spaces.Box(-99, 99, (size,)) for size in (1, 2))


class Cues:
    """Each step pays for repeating a cue. Agent 0 terminates after 2 steps, and the others reach a
    time limit after 3. It observes the cue and its age, in tensors that it goes on using.
    """

    def __init__(self, num_envs=4):
        self.num_envs, self.seen = num_envs, torch.zeros(num_envs, 2)
        self.rewards, self.random = torch.zeros(num_envs), torch.Generator().manual_seed(0)

    def begin(self, chosen):
        self.seen[:, 0] = 2.0 * torch.randint(2, (self.num_envs,), generator=self.random) - 1
        self.seen[chosen, 1] = 0

    def advance(self, actions):
        assert isinstance(actions, torch.Tensor) and actions.shape == (self.num_envs, 1)
        self.rewards.copy_(actions[:, 0] * self.seen[:, 0])
        self.seen[:, 1] += 1
        terminated = (self.seen[:, 1] == 2) & (torch.arange(self.num_envs) == 0)
        truncated, self.last = self.seen[:, 1] >= 3, self.seen.clone()
        self.begin(terminated | truncated)
        return terminated, truncated


class LikeIsaacLab(Cues, gymnasium.Env):
    single_action_space = spaces.Box(-1, 1, (1,))
    single_observation_space = spaces.Dict(policy=TWO, critic=ONE)

    def reset(self, *, seed=None, options=None):
        self.begin(slice(None))
        return self.observe(), {}

    def observe(self):
        return {"policy": self.seen, "critic": self.rewards[:, None]}

    def step(self, actions):
        flags = self.advance(actions)
        return self.observe(), self.rewards, *flags, {"log": {"height": torch.tensor(1.5)}}


class Box:
    """A space of mjlab's own, whose bounds are single numbers."""

    low, high, dtype = -np.inf, np.inf, "float32"

    def __init__(self, *shape):
        self.shape = shape


class LikeMjlab(Cues):
    single_action_space, single_observation_space = Box(1), Box(2)
    reset, step = LikeIsaacLab.reset, LikeIsaacLab.step

    def observe(self):
        return self.seen


class LikeManiSkill(Cues, VectorEnv):
    single_action_space, single_observation_space = spaces.Box(-1, 1, (1,)), TWO

    def __init__(self, num_envs=4):
        super().__init__(num_envs)
        self.observation_space = batch_space(TWO, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        self.begin(slice(None))
        return self.seen, {}

    def step(self, actions):
        terminated, truncated = self.advance(actions)
        ends, info = terminated | truncated, {}
        if ends.any():
            info = {"final_observation": self.last, "final_info": {"success": terminated}}
            info |= {"_final_observation": ends, "_final_info": ends}
        return self.seen, self.rewards, terminated, truncated, info


class LikeRslRl(Cues):
    num_actions = 1

    def get_observations(self):
        return {"policy": self.seen}

    def step(self, actions):
        terminated, truncated = self.advance(actions)
        ends = (terminated | truncated).long()
        return self.get_observations(), self.rewards, ends, {"time_outs": truncated}


class LikeOldRslRl(LikeRslRl):
    def get_observations(self):
        return self.seen, {"observations": {"critic": self.rewards[:, None]}}

    def step(self, actions):
        (seen, extras), *outcomes, info = super().step(actions)
        return seen, *outcomes, extras | info


KINDS = LikeIsaacLab, LikeMjlab, LikeManiSkill, LikeRslRl, LikeOldRslRl


def opened(game):
    return VectorEnvironment("A", EnvironmentFactory("", {}, PythonOptions(game)).make())


def reports(environment, count):
    played = list(environment.reset().values())
    for _ in range(count):
        actions = Actions.zeros(played[-1].spec.actions, len(played[-1].deciding))
        actions.continuous[:] = 1
        played += environment.step({"A?team=0": actions}).values()
    return played


def policy_sensor(steps):
    return next(each for each in steps.observations if each.shape[1] == 2)


@pytest.mark.parametrize("kind", KINDS)
def test_each_episode_has_its_own_rewards_and_its_own_last_observation(kind):
    played = reports(opened(kind()), 3)
    ages = [policy_sensor(steps)[:, 1].tolist() for steps in played]
    # Without the last one, an episode ends on the observation before.
    shown = int(kind is LikeManiSkill)
    assert ages == [[0] * 4, [1] * 4, [1 + shown, 0, 2, 2, 2], [2 + shown] * 3 + [1, 0, 0, 0]]
    assert played[2].terminated.tolist() == [True] + [False] * 4 and not played[2].truncated.any()
    assert played[3].truncated.tolist() == [True] * 3 + [False] * 4
    assert played[3].agent_id.tolist() == [1, 2, 3, 0, 1, 2, 3]
    cues = policy_sensor(played[2].deciding)[:, 0].tolist()
    assert played[3].reward.tolist() == [*cues[1:], cues[0], 0, 0, 0]


def test_what_a_simulator_says_of_its_episodes_is_reported():
    for kind, expected in (
        (LikeIsaacLab, [("log/height", 1.5)] * 4),
        (LikeManiSkill, [("success", 1)] + [("success", 0)] * 3),
    ):
        reports(environment := opened(kind()), 3)
        assert [outcome[:2] for outcome in environment.outcomes] == expected


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_learned_and_its_critic_entry_is_kept_from_the_policy(kind):
    behavior = small(max_steps=4000, reward_signals={"extrinsic": {"gamma": 0.5}})
    layer = {"default_settings": behavior, "env_settings": {"action_bounds": [-1, 1]}}
    result = tiltyard.train(layer, env=kind(32), seed=1)
    (model,) = result.models.values()
    policy = tiltyard.load_policy(model)
    has_critic = kind in (LikeIsaacLab, LikeOldRslRl)
    assert ("critic" in [sensor.name for sensor in policy.spec.observations]) == has_critic

    def act(secret):
        seen = np.array([[1.0, 0], [-1, 1]], np.float32)
        given = [
            seen if s.shape == (2,) else seen[:, :1] * secret for s in policy.spec.observations
        ]
        return policy.act(given).continuous.ravel().tolist()

    assert act(1) == act(-50) and act(1)[0] > 0.5 and act(1)[1] < -0.5


def test_a_simulator_that_never_resets_is_refused():
    class Stuck(LikeManiSkill):
        def begin(self, chosen):
            pass

        def step(self, actions):
            return *super().step(actions)[:4], {}

    with pytest.raises(TiltyardError, match="stays at its time limit"):
        reports(opened(Stuck()), 6)


def test_a_stated_mode_holds_for_tensors_too():
    class ByMask(LikeManiSkill):
        metadata = {"autoreset_mode": AutoresetMode.DISABLED}  # noqa: RUF012

        def reset(self, *, seed=None, options=None):
            self.seen[options["reset_mask"] if options else slice(None), 1] = 0
            return self.seen, {}

        def begin(self, chosen):
            pass

        def step(self, actions):
            return *super().step(actions)[:4], {}

    assert policy_sensor(reports(opened(ByMask()), 3)[3])[:, 1].tolist() == [3, 3, 3, 1, 0, 0, 0]


def test_a_step_takes_no_python_for_each_agent():
    class Endless(LikeRslRl):
        """Counts the calls that are made between its steps."""

        def advance(self, actions):
            counts.append(0)
            sys.setprofile(lambda *_: counts.__setitem__(-1, counts[-1] + 1))
            if len(counts) > 15:
                sys.setprofile(None)
            return (torch.zeros(self.num_envs, dtype=torch.bool),) * 2

    usual = []
    for agents in (100, 4000):
        counts, behavior = [], small(max_steps=agents, summary_freq=10**7)
        behavior["hyperparameters"]["buffer_size"] = 10**6
        tiltyard.train({"default_settings": behavior}, env=Endless(agents), force=True)
        usual.append(np.median(counts[:15]))
    assert 0 < usual[1] < 1.1 * usual[0]
