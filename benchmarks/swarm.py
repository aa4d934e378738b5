"""A torch simulator of thousands of agents, with 48 observations and 12 continuous actions.

Each agent has 12 damped masses to push to their targets. It follows rsl_rl's interface, so that
both trainers take it as it is.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor

_JOINTS, _EPISODE = 12, 100


class Swarm:
    num_actions, max_episode_length = _JOINTS, _EPISODE
    cfg: ClassVar[dict[str, Any]] = {}

    def __init__(self, agents: int = 4096, device: str = "cpu", report_every: int = 0) -> None:
        self.num_envs, self.device = agents, device
        self._random = torch.Generator(device).manual_seed(0)
        self._state = torch.zeros(agents, 4, _JOINTS, device=device)  # place, speed, target, push
        self.episode_length_buf = torch.zeros(agents, dtype=torch.long, device=device)
        self._steps, self._paid, self._report_every = 0, 0.0, report_every
        self.reset()

    def reset(self) -> None:
        self._restart(torch.ones(self.num_envs, dtype=torch.bool, device=self.device))
        # Episodes end at all times, as they do where robots fall.
        self.episode_length_buf.random_(_EPISODE, generator=self._random)

    def get_observations(self) -> Any:
        return {"policy": self._state.flatten(1)}

    def step(self, actions: Tensor) -> tuple[Any, Tensor, Tensor, dict[str, Tensor]]:
        place, speed, target, push = self._state.unbind(1)
        push.copy_(actions.clamp(-1, 1))
        place += 0.1 * speed.mul_(0.8).add_(0.4 * push)
        rewards = (-4 * (place - target).square().mean(dim=1)).exp()
        if self._report_every:
            self._report(float(rewards.mean()))
        self.episode_length_buf += 1
        self._restart(over := self.episode_length_buf >= _EPISODE)
        return self.get_observations(), rewards, over, {"time_outs": over}

    def _report(self, reward: float) -> None:
        """In the console line that the harness reads, so that all trainers are measured alike."""
        self._steps, self._paid = self._steps + 1, self._paid + reward
        if not self._steps % self._report_every:
            steps, mean = self._steps * self.num_envs, self._paid / self._report_every
            print(f"Swarm. Step: {steps}. Time Elapsed: 0 s. Mean Reward: {mean:.4f}.", flush=True)
            self._paid = 0.0

    def _restart(self, chosen: Tensor) -> None:
        fresh = self._state.new_zeros(int(chosen.sum()), 4, _JOINTS)
        fresh[:, 2].uniform_(-1, 1, generator=self._random)
        self._state[chosen], self.episode_length_buf[chosen] = fresh, 0
