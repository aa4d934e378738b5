"""Advantage actor-critic (Mnih et al., 2016), whose critic PPO, APPO and IMPALA share."""

import torch
from torch import Tensor, nn

from trainers.algorithms.on_policy import OnPolicy
from trainers.engine.step import Results, Tensors
from trainers.experience import keys
from trainers.experience.trajectory import Trajectories
from trainers.maths.losses import masked_mean
from trainers.networks.body import Body
from trainers.networks.critics import Critic
from trainers.networks.memory import RecurrentState
from trainers.networks.moments import Moments
from trainers.settings.hyperparameters import ActorCriticHyperparameters


class A2C(OnPolicy):
    tuning: ActorCriticHyperparameters

    def build_critic(self) -> nn.Module:
        spec, network = self.context.spec, self.context.settings.network_settings
        body = self.actor.body if self.tuning.shared_critic else Body(spec, network)
        self.critic = Critic(body, self.signals.names)
        self._carry = RecurrentState(body.memory) if body.memory else None
        self._returns = [Moments(1) for _ in self.signals.names if self.tuning.normalize_returns]
        for head, moments in zip(self.critic.heads.values(), self._returns, strict=False):
            head.add_module("returns", moments)  # so that the two are restored together
        return self.critic

    @torch.no_grad()
    def estimate(self, trajectories: Trajectories, rewards: Tensor) -> Tensor:
        values = self.values(self.critic_features(trajectories))
        terminated = trajectories.rows[keys.TERMINATED]
        returns = self.lambda_returns(trajectories, rewards, values, terminated)
        self.store_returns(trajectories, returns, values)
        return returns - values

    def critic_features(self, trajectories: Trajectories) -> Tensor:
        encoded = self.encode_all(self.critic.body, self.buffer)
        return self.remember(self._carry, keys.CRITIC_MEMORY, encoded, trajectories)

    def values(self, features: Tensor) -> Tensor:
        """In the rewards' own units."""
        values = self.critic.heads.forward(features)
        if not self._returns:
            return values
        mean, std = self._scale()
        return values * std + mean

    def store_returns(self, trajectories: Trajectories, returns: Tensor, values: Tensor) -> None:
        """In the critic's units."""
        if self._returns:
            counted = self.on_device(trajectories.is_new).unsqueeze(1)
            for moments, column in zip(self._returns, returns.split(1, dim=1), strict=True):
                moments.update(column, counted)
            mean, std = self._scale()
            returns, values = (returns - mean) / std, (values - mean) / std
        self.buffer.set_column(keys.RETURNS, returns)
        self.buffer.set_column(keys.VALUES, values)

    def _scale(self) -> tuple[Tensor, Tensor]:
        means, stds = zip(*((m.mean.float(), m.std) for m in self._returns), strict=True)
        return torch.cat(means), torch.cat(stds)

    def value_errors(self, batch: Tensors, values: Tensor) -> Tensor:
        # Unclipped: ML-Agents' value clipping never acts, and users' settings are tuned to that.
        return (values - batch[keys.RETURNS]).square()

    def critic_loss(
        self, batch: Tensors, observations: list[Tensor], actor_features: Tensor
    ) -> tuple[Tensor, Results]:
        if self.critic.body is self.actor.body:
            values = self.critic.heads(actor_features)
        else:
            memory = batch[keys.at_start(keys.CRITIC_MEMORY)] if self._carry else None
            values = self.critic(observations, memory)
        loss = masked_mean(self.value_errors(batch, values), self.loss_mask(batch))
        return loss, {"Losses/Value Loss": loss}
