"""Advantage actor-critic (Mnih et al., 2016), whose critic PPO, APPO and IMPALA share."""

import torch
from torch import Tensor, nn

from trainers.algorithms.on_policy import OnPolicy
from trainers.engine.step import Results, Tensors, evaluate
from trainers.experience import keys
from trainers.experience.trajectory import Trajectories
from trainers.maths.losses import masked_mean
from trainers.networks.body import Body
from trainers.networks.critics import Critic
from trainers.networks.memory import Carry
from trainers.networks.moments import Moments
from trainers.settings.hyperparameters import ActorCriticHyperparameters


class A2C(OnPolicy):
    tuning: ActorCriticHyperparameters

    def build_critic(self) -> nn.Module:
        spec, network = self.context.spec, self.context.settings.network_settings
        body = self.actor.body if self.tuning.shared_critic else Body(spec, network)
        self.critic = Critic(body, self.signals.names)
        self._carry = Carry(body.memory) if body.memory else None
        self.returns = Moments(len(self.signals.names)) if self.tuning.normalize_returns else None
        return self.critic

    @torch.no_grad()
    def estimate(self, trajectories: Trajectories, rewards: Tensor) -> Tensor:
        values = self.values(self.critic_features(trajectories))
        terminated = trajectories.rows[keys.TERMINATED]
        returns = self.lambda_returns(trajectories, rewards, values, terminated)
        self.store_returns(trajectories, returns)
        return returns - values

    def encode_buffer(self, body: Body) -> Tensor:
        return evaluate(
            lambda batch: body.encode(self.actor.senses.read(batch)),
            self.buffer.in_order(self.context.evaluation_rows),
            self.context.compute,
        )

    def critic_features(self, trajectories: Trajectories) -> Tensor:
        encoded = self.encode_buffer(self.critic.body)
        return self.remember(self._carry, keys.CRITIC_MEMORY, encoded, trajectories)

    def values(self, features: Tensor) -> Tensor:
        """In the rewards' own units."""
        values = self.critic.heads.forward(features)
        return values * self.returns.std + self.returns.mean.float() if self.returns else values

    def store_returns(self, trajectories: Trajectories, returns: Tensor) -> None:
        if self.returns:
            self.returns.update(returns, self.on_device(trajectories.is_new).unsqueeze(1))
            returns = (returns - self.returns.mean.float()) / self.returns.std
        self.buffer.set_column(keys.RETURNS, returns)

    def critic_loss(
        self, batch: Tensors, observations: list[Tensor], actor_features: Tensor
    ) -> tuple[Tensor, Results]:
        if self.critic.body is self.actor.body:
            values = self.critic.heads(actor_features)
        else:
            memory = batch[keys.at_start(keys.CRITIC_MEMORY)] if self._carry else None
            values = self.critic(observations, memory)
        # Unclipped: ML-Agents' value clipping never acts, and users' settings are tuned to that.
        loss = masked_mean((values - batch[keys.RETURNS]).square(), self.loss_mask(batch))
        return loss, {"Losses/Value Loss": loss}
