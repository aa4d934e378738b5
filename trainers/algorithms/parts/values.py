"""From an on-policy buffer to values, and to what return estimates are made of."""

import torch
from torch import Tensor

from envs_api.steps import Array
from trainers.engine.context import Context
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.device import upload
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.returns import Transitions, bootstrap_from_own_value
from trainers.networks.actor import Actor, ForwardPass
from trainers.networks.body import Body
from trainers.networks.critics import Critic
from trainers.networks.memory import RecurrentState
from trainers.networks.moments import Moments
from trainers.rewards.signals import RewardSignals
from trainers.settings.hyperparameters import (
    ActorCriticHyperparameters,
    EpisodeEnds,
    OnPolicyHyperparameters,
)


class ValueEstimator(Critic):
    """V for each signal. With `normalize_returns` its own units are standardised returns."""

    def __init__(self, context: Context, actor: Actor, signals: RewardSignals) -> None:
        tuning, network = context.settings.hyperparameters, context.settings.network_settings
        assert isinstance(tuning, ActorCriticHyperparameters)
        body = actor.body if tuning.shared_critic else Body(context.spec, network, for_critic=True)
        super().__init__(body, signals.names)
        self._context, self._is_shared = context, tuning.shared_critic
        self._state = RecurrentState(body.memory, keys.CRITIC_MEMORY)
        self._returns = [Moments(1) for _ in signals.names if tuning.normalize_returns]
        for head, moments in zip(self.heads.values(), self._returns, strict=False):
            head.add_module("returns", moments)  # so that the two are restored together

    @torch.no_grad()
    def estimate(self, actor: Actor, buffer: UpdateBuffer, known: Tensor | None = None) -> Tensor:
        """[rows, signals], in the rewards' units. `known` is the actor's features, if at hand."""
        if known is None or not self._is_shared:
            known = self._state.fill(buffer, actor.encode_rows(self.body, buffer, self._context))
        values = self.heads.forward(known)
        if not self._returns:
            return values
        mean, std = self._scale()
        return values * std + mean

    def targets(self, returns: Tensor, trajectories: Trajectories) -> Tensor:
        """The returns in its own units, once those have taken them in."""
        for moments, column in zip(self._returns, returns.split(1, dim=1), strict=False):
            moments.update(column, self._context.mask(trajectories.is_new).unsqueeze(1))
        return self.in_own_units(returns)

    def in_own_units(self, values: Tensor) -> Tensor:
        if not self._returns:
            return values
        mean, std = self._scale()
        return (values - mean) / std

    def predict(self, batch: Tensors, actor: ForwardPass) -> Tensor:
        """[rows, signals], in its own units."""
        if self._is_shared:
            return self.heads.forward(actor.features)
        memory = batch[keys.at_start(keys.CRITIC_MEMORY)] if self.body.memory else None
        return self.forward(actor.observations, memory)

    def _scale(self) -> tuple[Tensor, Tensor]:
        means, stds = zip(*((m.mean.float(), m.std) for m in self._returns), strict=True)
        return torch.cat(means), torch.cat(stds)


def transitions(
    signals: RewardSignals,
    trajectories: Trajectories,
    rewards: Tensor,
    values: Tensor,
    terminated: Array | None = None,
) -> Transitions:
    """Each step bootstraps from the next row's value, unless it is `terminated`."""
    context, rows = signals.context, trajectories.rows
    tuning, is_step = context.settings.hyperparameters, context.mask(trajectories.is_step)
    assert isinstance(tuning, OnPolicyHyperparameters)
    signals.report("Value Estimate", values, is_step)
    terminated = rows[keys.TERMINATED] if terminated is None else terminated
    discounts = signals.discounts(upload(terminated, context.device))
    if (ends := tuning.end_of_episode_bootstrap) is not EpisodeEnds.NONE:
        lost = rows[keys.TRUNCATED] | (rows[keys.TERMINATED] & (ends is EpisodeEnds.ALL))
        unusable = upload(lost[:, None], context.device)
        rewards, discounts = bootstrap_from_own_value(rewards, discounts, values, unusable)
    continues, longest = (is_step * is_step.roll(-1)).unsqueeze(1), int(trajectories.lengths.max())
    return Transitions(rewards, discounts, continues, values, values.roll(-1, dims=0), longest)
