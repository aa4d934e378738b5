"""Proximal policy optimisation (Schulman et al., 2017). The policy's loss is in on_policy.py."""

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
from trainers.settings.hyperparameters import PPOHyperparameters


class PPO(OnPolicy):
    def build_critic(self) -> nn.Module:
        assert isinstance(self.tuning, PPOHyperparameters)
        spec, network = self.context.spec, self.context.settings.network_settings
        body = self.actor.body if self.tuning.shared_critic else Body(spec, network)
        self.critic = Critic(body, self.signals.names)
        self._carry = Carry(body.memory) if body.memory else None
        return self.critic

    @torch.no_grad()
    def estimate(self, trajectories: Trajectories, rewards: Tensor) -> Tensor:
        features = evaluate(
            lambda batch: self.critic.body.encode(self.actor.senses.read(batch)),
            self.buffer.in_order(self.context.evaluation_rows),
            self.context.compute,
        )
        features = self.remember(self._carry, keys.CRITIC_MEMORY, features, trajectories)
        values = self.critic.heads.forward(features)
        terminated = trajectories.rows[keys.TERMINATED]
        return self.store_returns(trajectories, rewards, values, terminated) - values

    def critic_loss(
        self, batch: Tensors, observations: list[Tensor], actor_features: Tensor
    ) -> tuple[Tensor, Results]:
        if self.critic.body is self.actor.body:
            values = self.critic.heads(actor_features)
        else:
            memory = batch[keys.at_start(keys.CRITIC_MEMORY)] if self._carry else None
            values = self.critic(observations, memory)
        # Unclipped: ML-Agents' value clipping never acts, and users' settings are tuned to that.
        errors = (values - batch[keys.RETURNS]).square()
        loss = masked_mean(errors, batch.loss_mask(self.context.sequence_length))
        return loss, {"Losses/Value Loss": loss}
