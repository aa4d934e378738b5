"""MA-POCA (Cohen et al., 2022): PPO for groups, with credit that outlasts an agent."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainers.algorithms.ppo import Proximal
from trainers.engine.step import Results, Tensors, evaluate
from trainers.experience import keys
from trainers.experience.keys import Key
from trainers.experience.trajectory import Trajectories
from trainers.maths.losses import clipped_squared_error, masked_mean
from trainers.networks.critics import GroupCritic
from trainers.networks.memory import RecurrentState
from trainers.rewards.extrinsic import GroupExtrinsic

BASELINE = Key("baseline")
_MEMORIES = (keys.CRITIC_MEMORY, Key("baseline_memory"))


class POCA(Proximal):
    extrinsic = GroupExtrinsic

    def build_critic(self) -> nn.Module:
        spec, network = self.context.spec, self.context.settings.network_settings
        self.critic = GroupCritic(spec, network, self.signals.names)
        memory = self.critic.memory
        self._carries = [RecurrentState(memory) if memory else None for _ in _MEMORIES]
        return self.critic

    @property
    def groupmate_columns(self) -> Sequence[Key]:
        spec = self.context.spec
        columns = [keys.observation(index) for index in range(len(spec.observations))]
        columns += [keys.RAW_CONTINUOUS] if spec.actions.continuous else []
        return columns + ([keys.DISCRETE] if spec.actions.branches else [])

    @torch.no_grad()
    def estimate(self, trajectories: Trajectories, rewards: Tensor) -> Tensor:
        rows, critic = trajectories.rows, self.critic
        critic.most_members.clamp_(min=1 + int(rows[keys.MATES_PRESENT].sum(axis=1).max()))
        encodings = evaluate(
            lambda batch: torch.stack(critic.encode(batch, self.actor.senses), dim=1),
            self.buffer.in_order(self.context.evaluation_rows // 4),
            self.context.compute,
        )
        present = critic.members(Tensors(rows, encodings.device))
        values, baselines = (
            critic.estimate(self.remember(carry, key, features, trajectories), present)
            for carry, key, features in zip(
                self._carries, _MEMORIES, encodings.unbind(1), strict=True
            )
        )
        self.buffer.set_column(BASELINE, baselines)
        self.signals.report("Baseline Estimate", baselines, self.on_device(trajectories.is_step))
        # An agent that dies before its group bootstraps from the value of the survivors alone.
        # Counting it among them, as ML-Agents does, asks for the value of a state never trained on.
        group_is_over = rows[keys.TERMINATED] & ~rows[keys.MATES_REMAIN]
        returns = self.lambda_returns(trajectories, rewards, values, group_is_over)
        self.buffer.set_column(keys.RETURNS, returns)
        return returns - baselines

    def critic_loss(
        self, batch: Tensors, observations: list[Tensor], actor_features: Tensor
    ) -> tuple[Tensor, Results]:
        critic, estimates = self.critic, []
        for key, features in zip(_MEMORIES, critic.encode(batch, self.actor.senses), strict=True):
            if critic.memory is not None:
                features, _ = critic.memory(features, batch[keys.at_start(key)])
            estimates.append(critic.estimate(features, critic.members(batch)))
        values, baselines = estimates
        returns, mask = batch[keys.RETURNS], batch.loss_mask()
        value_loss = masked_mean((values - returns).square(), mask)
        errors = clipped_squared_error(baselines, batch[BASELINE], returns, self.epsilon)
        baseline_loss = masked_mean(errors, mask)
        statistics = {"Losses/Value Loss": value_loss, "Losses/Baseline Loss": baseline_loss}
        return value_loss + 0.5 * baseline_loss, statistics
