"""Dreamer (Hafner et al., 2023): learn a model of the game, and learn to act inside that model.

Batches are windows of the replay buffer, in [time, window] order. A reward, and whether the episode
went on, are predicted from the state that they arrive with, and the state and action before it.
"""

import copy
import logging
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from envs_api.specs import BehaviorSpec
from envs_api.steps import Array
from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.parts.replay import ReplayPacer
from trainers.algorithms.parts.restoring import StoredWeights
from trainers.algorithms.parts.schedules import Schedules
from trainers.algorithms.parts.sequence_grid import sequence_grid
from trainers.engine.adam import GRADIENT_NORM, update_target
from trainers.engine.context import Context
from trainers.engine.step import Results, Step, Tensors
from trainers.experience import keys
from trainers.experience.trajectory import Trajectories
from trainers.maths.distributions import ActionDistribution, join
from trainers.maths.losses import binary_cross_entropy, masked_mean
from trainers.maths.returns import Transitions, lambda_returns
from trainers.networks.actor import Actor
from trainers.networks.critics import flat_action
from trainers.networks.rssm import DreamerActor, latent_code
from trainers.networks.world import ActionEffect, BinnedHead, Predictions
from trainers.rewards.signals import RewardSignals
from trainers.settings.hyperparameters import DreamerHyperparameters
from trainers.settings.network import DREAMER_MEMORY, NetworkSettings

log = logging.getLogger(__name__)

_REPRESENTATION_WEIGHT, _REPLAYED_CRITIC_WEIGHT = 0.1, 0.3
_SPREAD_RATE = 0.01
_SHOWN_WINDOWS = 4


def divergence_loss(posterior: Tensor, prior: Tensor) -> Tensor:
    """For each row. It pulls mostly on the prior, and not at all below one nat."""

    def divergence(q: Tensor, p: Tensor) -> Tensor:
        return (q * (q.log() - p.log())).sum(dim=(1, 2)).clamp(min=1)

    towards_prior = divergence(posterior, prior.detach())
    return divergence(posterior.detach(), prior) + _REPRESENTATION_WEIGHT * towards_prior


class Dreamer(Algorithm):
    tuning: DreamerHyperparameters
    actor: DreamerActor
    states: Tensor  # of the latest batch, handed from the model's step to the behaviour's
    percentiles: Tensor

    @classmethod
    def make_actor(cls, spec: BehaviorSpec, settings: NetworkSettings) -> Actor:
        return DreamerActor(spec, settings)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.signals = RewardSignals(context)
        actor, tuning, network = self.actor, self.tuning, context.settings.network_settings
        self._length = max((network.memory or DREAMER_MEMORY).sequence_length, 2)
        self._windows = max(tuning.batch_size // self._length, 1)
        if not all(signal.episodic for signal in self.signals):
            log.warning(
                "Dreamer ends the value of curiosity and rnd with the episode, like any other."
            )
        self._gamma = next(iter(self.signals)).gamma
        state = actor.memory_size + actor.dynamics.code_size
        shape = actor.body.size, len(network.widths)
        self.world = Predictions(context.spec, actor.memory_size, *shape)
        self.critic = BinnedHead(state, *shape)
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.register_buffer("percentiles", torch.zeros(2))
        rows = self._length * self._windows
        self.register_buffer("states", torch.zeros(rows, state), persistent=False)
        self.effect = ActionEffect(state, context.spec.actions.flat_size, actor.body.size)
        self.model_optimizer = context.optimizer(
            actor.body, actor.dynamics, self.world, self.effect
        )
        heads = actor.mean, actor.log_std, actor.logits
        self.behaviour_optimizer = context.optimizer(*heads, actor.trunk, self.critic)
        self.schedules = Schedules(context, self.model_optimizer, self.behaviour_optimizer)
        self.gradient_step = Step(self.fit_model, context.compute)
        self.behaviour_step = Step(self.fit_behaviour, context.compute)
        self.pacer = ReplayPacer(context, self.signals, sequence_length=1)
        self.replay, self.tolerable_backlog = self.pacer.buffer, self.pacer.backlog

    def restore(self, stored: StoredWeights) -> None:
        """Weights with no `effect` get a new one, which adds nothing. Its moments come last."""
        if stored.trainer_type == "dreamer" and not stored.only("effect").tensors:
            for name, tensor in self.state_dict().items():
                if name.startswith("effect."):
                    stored.tensors[name] = tensor
                elif name.startswith("model_optimizer.") and name.endswith("_moment"):
                    moment = stored.tensors[name]
                    stored.tensors[name] = nn.functional.pad(moment, (0, len(tensor) - len(moment)))
        super().restore(stored)

    def observe(self, trajectories: Trajectories, step: int) -> None:
        self.actor.senses.update(trajectories)
        self.pacer.store(trajectories, step)

    def is_due(self) -> bool:
        return self.pacer.is_due()

    def update(self, step: int) -> Iterator[None]:
        self.schedules.follow(step)
        for _ in self.pacer.take_owed():
            batch = self.pacer.buffer.windows(self._windows, self._length, self.context.random)
            self.context.metrics.add(self.gradient_step(batch))
            self.context.metrics.add(self.behaviour_step(batch))
            yield
        yield from self.pacer.train_signals()

    def fit_model(self, batch: Tensors) -> Results:
        loss, statistics = self.model_loss(batch)
        self.model_optimizer.minimise(loss)
        return statistics

    def fit_behaviour(self, batch: Tensors) -> Results:
        loss, statistics = self.behaviour_loss(batch)
        norm = self.behaviour_optimizer.minimise(loss)
        update_target(self.target, self.critic, self.tuning.tau)
        return statistics | {GRADIENT_NORM: norm}

    def model_loss(self, batch: Tensors) -> tuple[Tensor, Results]:
        world, observations = self.world, self.actor.senses.read(batch)
        states, posterior = self._filter(batch, observations, seen=self._length)
        self.states.copy_(states.detach())
        pairs = zip(world.observations(states), observations, strict=True)
        errors = join([(guess - truth).square().flatten(1) for guess, truth in pairs])
        rewards, discounts, is_step = self._outcomes(batch)
        before, after = slice(-self._windows), slice(self._windows, None)
        flags = world.flags(states)
        paying, ending = self.effect(states[before], self._actions(batch)[before])
        reward = world.reward(states[after], paying)
        prior = world.expect(states[:, : self.actor.memory_size])
        losses = {
            "Losses/Reconstruction Loss": errors.sum(dim=1).mean(),
            "Losses/Dynamics Loss": divergence_loss(posterior, prior).mean(),
            "Losses/Reward Loss": masked_mean(
                world.reward.errors(reward, rewards[before]), is_step[before]
            ),
            "Losses/Continue Loss": masked_mean(
                binary_cross_entropy(flags[after, 0] + ending, discounts[before]), is_step[before]
            ),
        }
        if self.actor.logits is not None:
            mask_errors = binary_cross_entropy(flags[:, 1:], batch[keys.ACTION_MASK].float())
            losses["Losses/Mask Loss"] = masked_mean(mask_errors.sum(dim=1), is_step)
        return torch.stack(list(losses.values())).sum(), losses

    def behaviour_loss(self, batch: Tensors) -> tuple[Tensor, Results]:
        critic, lambd, starts = self.critic, self.tuning.lambd, len(self.states)
        states, flags, taken = self._imagine()
        acting, reached = slice(-starts), slice(starts, None)
        estimates = critic(states)
        with torch.no_grad():
            *_, is_step = replayed = self._outcomes(batch)
            values = critic.mean(estimates).view(-1, starts)
            paying, ending = self.effect(states[acting], self.actor.flatten(taken))
            reward = self.world.reward(states[reached], paying)
            rewards = self.world.reward.mean(reward).view(-1, starts)
            discounts = (flags[reached, 0] + ending).sigmoid().view(-1, starts)
            steps = Transitions.along(rewards, discounts, torch.ones_like(discounts), values)
            returns = lambda_returns(steps, lambd)
            # A start counts unless it is terminal, and later steps by their chance of coming.
            ended = batch[keys.TERMINATED].roll(self._windows)
            ended[: self._windows] = True  # what came before a window is not known
            alive = 1 - ended.float() * (1 - is_step)
            weights = torch.cat([alive.unsqueeze(0), discounts[:-1]]).cumprod(dim=0).flatten()
            advantages = ((returns - values[:-1]) / self._spread(returns)).flatten()
            slow = self.target.mean(self.target(states[acting]))

        policy = self._policy(states[acting], flags[acting, 1:] > 0)
        log_probs = policy.log_probs(taken.get(keys.RAW_CONTINUOUS), taken.get(keys.DISCRETE))
        gain = log_probs.sum(dim=1) * advantages + self.tuning.beta * policy.entropy()
        policy_loss = -(weights * gain).mean()
        value_loss = (weights * critic.errors(estimates[acting], returns.flatten(), slow)).mean()
        replayed_loss = self._replayed_value_loss(replayed, estimates, returns[0], slow)
        loss = policy_loss + value_loss + _REPLAYED_CRITIC_WEIGHT * replayed_loss
        return loss, {
            "Losses/Policy Loss": policy_loss,
            "Losses/Value Loss": value_loss,
            "Policy/Imagined Return": returns[0].mean(),
        }

    def _actions(self, batch: Tensors) -> Tensor:
        return join(flat_action(batch, self.context.spec.actions, keys.CONTINUOUS))

    def _in_time(self, column: Tensor) -> Tensor:
        return torch.unflatten(column, 0, (self._length, -1))

    def _filter(
        self, batch: Tensors, observations: list[Tensor], *, seen: int, greedy: bool = False
    ) -> tuple[Tensor, Tensor]:
        """States and the latents' probabilities. After `seen` steps the model runs blind."""
        actor, dynamics = self.actor, self.actor.dynamics
        actions = self._in_time(self._actions(batch))
        is_step = self._in_time((~batch[keys.CLOSING]).float().unsqueeze(1))
        memory, states, beliefs = actions.new_zeros(actions.shape[1], dynamics.size), [], []
        for time, encoded in enumerate(self._in_time(actor.body.encode(observations)).unbind()):
            beliefs.append(
                dynamics.infer(memory, encoded) if time < seen else self.world.expect(memory)
            )
            code = latent_code(beliefs[-1], greedy=greedy)
            states.append(torch.cat([memory, code], dim=1))
            memory = dynamics.advance(memory, code, actions[time]) * is_step[time]
        return torch.cat(states), torch.cat(beliefs)

    def _outcomes(self, batch: Tensors) -> tuple[Tensor, Tensor, Tensor]:
        """The reward and discount that follow each row, and whether it is a step and has them."""
        discounts = self._gamma * (~batch[keys.TERMINATED]).float()
        return self.signals.rewards(batch).sum(dim=1), discounts, (~batch[keys.CLOSING]).float()

    def _policy(self, states: Tensor, allowed: Tensor) -> ActionDistribution:
        return self.actor.masked(self.actor.trunk(states), allowed)

    @torch.no_grad()
    def _imagine(self) -> tuple[Tensor, Tensor, Results]:
        """States and their flags for horizon + 1 steps, and the decisions between them."""
        actor, states, decisions = self.actor, [self.states], []
        flags = [self.world.flags(self.states)]
        memory, code = self.states.split([actor.memory_size, actor.dynamics.code_size], dim=1)
        for _ in range(self.tuning.imagination_horizon):
            decisions.append(actor.draw(self._policy(states[-1], flags[-1][:, 1:] > 0), False))
            memory = actor.dynamics.advance(memory, code, actor.flatten(decisions[-1]))
            code = latent_code(self.world.expect(memory))
            states.append(torch.cat([memory, code], dim=1))
            flags.append(self.world.flags(states[-1]))
        chosen = decisions[0].keys() & {keys.CONTINUOUS, keys.RAW_CONTINUOUS, keys.DISCRETE}
        taken = {
            key: torch.cat([decision[key] for decision in decisions]) for key in sorted(chosen)
        }
        return torch.cat(states), torch.cat(flags), taken

    def _replayed_value_loss(
        self, outcomes: Sequence[Tensor], estimates: Tensor, imagined: Tensor, slow: Tensor
    ) -> Tensor:
        """Real rewards, with the imagined returns to bootstrap from, keep the critic grounded."""
        rewards, discounts, is_step = map(self._in_time, outcomes)
        steps = Transitions.along(
            rewards[:-1], discounts[:-1], is_step[1:], self._in_time(imagined)
        )
        returns = lambda_returns(steps, self.tuning.lambd).flatten()
        errors = self.critic.errors(estimates[: len(returns)], returns, slow[: len(returns)])
        return masked_mean(errors, is_step[:-1].flatten())

    def _spread(self, returns: Tensor) -> Tensor:
        """The running gap between the 5th and 95th percentiles, or 1 if that is more."""
        # torch.quantile checks its arguments' values, which a tape cannot hold.
        ordered, margin = returns.flatten().sort().values, returns.numel() // 20
        self.percentiles.lerp_(torch.stack([ordered[margin], ordered[-1 - margin]]), _SPREAD_RATE)
        return (self.percentiles[1] - self.percentiles[0]).clamp(min=1)

    @torch.no_grad()
    def pictures(self) -> dict[str, Array]:
        """What happened, above what the model imagined on seeing only the first quarter of it."""
        if not (replay := self.pacer.buffer).steps:
            return {}
        # Nothing here draws on the run's random streams, so summaries do not change its course.
        windows = replay.windows(_SHOWN_WINDOWS, self._length, np.random.default_rng(replay.steps))
        batch = Tensors(windows, self.context.device)
        observations = self.actor.senses.read(batch)
        states, _ = self._filter(batch, observations, seen=-(-self._length // 4), greedy=True)
        pairs = zip(observations, self.world.observations(states), strict=True)
        return {
            f"Imagination/Sensor {index}": sequence_grid(self._in_time(torch.stack(pair, dim=1)))
            for index, pair in enumerate(pairs)
            if pair[0].numel()
        }
