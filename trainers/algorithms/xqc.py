"""XQC (Palenicek et al., 2026): soft actor-critic with a critic that is easy to optimise.

Two critics give distributions Z over returns from -5 to 5, in units of each reward signal's running
scale. They have batch normalisation, and weights of unit length. Q is a weighted sum of Z's means
over signals. With H the policy's entropies, and sg a stopped gradient:

    critics:  w · the cross-entropy of Z(s, a) against sg(n steps' rewards + γⁿ (Z' + Σ α H'))
    policy:   -min(Q1, Q2) of its own action - Σ sg(α) H
    α:        Σ log α (sg(H) - the entropy sought), under a cap

Z' is the lower target critic's, for the policy's action where the n steps led. That action
is a fresh continuous sample, and the expectation over choices. w undoes sampling by priority.

Beyond the paper, `Annealing` brings the exploration, the bonuses, n and the entropy down as the run
goes on, `Horizon` fits γ and n to the game, and demonstrations add a `FadingCloning` term.

The critics read the actor's encoders and memory, and theirs is the only loss to train the encoders.
"""

import copy
from collections.abc import Iterator, Sequence

import torch
from attrs import define, evolve
from torch import Tensor, nn

from envs_api.specs import BehaviorSpec
from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.parts.annealing import Annealing
from trainers.algorithms.parts.choices import expected_returns, most_entropy, policy_objective
from trainers.algorithms.parts.cloning import cloning_for
from trainers.algorithms.parts.critic_inputs import CriticInputs, as_one_batch
from trainers.algorithms.parts.fading_cloning import FadingCloning
from trainers.algorithms.parts.horizon import Horizon
from trainers.algorithms.parts.n_step import NStepTargets
from trainers.algorithms.parts.prioritizing import Prioritizer
from trainers.algorithms.parts.replay import ReplayPacer
from trainers.algorithms.parts.return_scale import ReturnScales
from trainers.algorithms.parts.schedules import Schedules
from trainers.algorithms.parts.temperatures import Temperatures
from trainers.engine.adam import GRADIENT_NORM, Adam, slowed, update_target
from trainers.engine.context import Context
from trainers.engine.step import Results, Step, Tensors, evaluate
from trainers.experience import keys
from trainers.experience.batch import Batch
from trainers.experience.trajectory import Trajectories
from trainers.maths.distributions import ActionDistribution, join
from trainers.maths.losses import masked_mean
from trainers.maths.scales import project
from trainers.networks.actor import Actor
from trainers.networks.batch_norm import batch_statistics, normalize_weights
from trainers.networks.categorical_critic import CategoricalCritic
from trainers.rewards.signals import RewardSignals
from trainers.settings.hyperparameters import XQCHyperparameters
from trainers.settings.network import NetworkSettings

REACH = 5.0
_TEMPERATURE_RATE = 3e-3
_ENCODER_STEP = 0.1  # or the batch normalisation after an encoder could not follow its output


@define
class XQCState:
    critic_steps: int = 0
    scaled_to_demonstrations: bool = False


class XQC(Algorithm):
    tuning: XQCHyperparameters
    squashed = True
    atoms: Tensor

    @classmethod
    def make_actor(cls, spec: BehaviorSpec, settings: NetworkSettings) -> Actor:
        normed = (
            cls.has_batch_norm(settings) if settings.batch_norm is None else settings.batch_norm
        )
        return super().make_actor(spec, evolve(settings, batch_norm=normed))

    @classmethod
    def has_batch_norm(cls, settings: NetworkSettings) -> bool:
        return settings.memory is None

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        actions, body, tuning = context.spec.actions, self.actor.body, self.tuning
        self.state, self.signals = context.saved("xqc", XQCState()), RewardSignals(context)
        self.inputs = CriticInputs(context, self.actor)
        widths = context.settings.network_settings.widths
        sizes = self.inputs.size, actions, widths, self.signals.names, tuning.atoms
        self.q1, self.q2 = self.critics = [CategoricalCritic(*sizes) for _ in range(2)]
        self.target1, self.target2 = self.targets = [
            copy.deepcopy(critic).requires_grad_(False) for critic in self.critics
        ]
        self.scales = ReturnScales(self.signals, REACH)
        self.register_buffer("atoms", torch.linspace(-REACH, REACH, tuning.atoms), persistent=False)
        self.annealing = Annealing(context, self.signals)
        self.early_resets = self.annealing.early_resets()
        self.discounting = Horizon(context, self.signals, tuning.max_gamma)
        self.temperatures = Temperatures(actions, tuning.init_entcoef)
        read = body if body.memory else body.encoder
        self.critic_optimizer = context.optimizer(self.q1, self.q2, read, self.inputs)
        encoders = set(body.encoder.parameters())
        trained = [parameter for parameter in self.actor.parameters() if parameter not in encoders]
        self.policy_optimizer = Adam(trained, tuning.learning_rate, tuning.max_grad_norm)
        self.temperature_optimizer = Adam(self.temperatures.parameters(), _TEMPERATURE_RATE)
        self.schedules = Schedules(context, self.critic_optimizer, self.policy_optimizer)
        self.gradient_step = Step(self.fit_critics, context.compute)
        self.policy_step = Step(self.fit_policy, context.compute)
        self.n_step = NStepTargets(self.signals, self.actor.senses)
        self.pacer = ReplayPacer(context, self.signals, context.sequence_length)
        self.prioritizer = Prioritizer(context, self.pacer.buffer)
        cloning, demonstrations = context.settings.behavioral_cloning, self.pacer.demonstrations
        self.cloning_regularizer = (
            FadingCloning(context, cloning, self.actor, demonstrations)
            if cloning and demonstrations
            else None
        )
        self.cloning = None if demonstrations else cloning_for(context, self.actor)
        # Its policy changes quickly, so a game that runs beside it must not get far ahead.
        self.replay, self.tolerable_backlog = self.pacer.buffer, self.pacer.backlog // 4

    def exploration(self) -> float | None:
        is_stale = self.pacer.demonstrations and self.pacer.demonstrations.is_distrusted
        is_guided = bool(self.context.settings.behavioral_cloning) and not is_stale
        return self.annealing.exploration(self.state.critic_steps, is_guided=is_guided)

    def observe(self, trajectories: Trajectories, step: int) -> None:
        self.actor.senses.update(trajectories)
        self.discounting.observe(trajectories)
        self.scales.observe(self.signals.names, self.pacer.store(trajectories, step), trajectories)
        demonstrations, state = self.pacer.demonstrations, self.state
        if demonstrations and demonstrations.is_trusted and not state.scaled_to_demonstrations:
            state.scaled_to_demonstrations = True  # they may earn what play never has
            batches = demonstrations.buffer.in_order(self.context.evaluation_rows)
            rewards = evaluate(self.signals.rewards, batches, self.context.compute)
            self.scales.observe(self.signals.in_use, rewards, demonstrations.episodes)
        if self.cloning_regularizer:
            self.cloning_regularizer.follow(step, state.critic_steps)

    def is_due(self) -> bool:
        return self.pacer.is_due() or bool(
            self.cloning_regularizer and self.cloning_regularizer.is_due
        )

    def use_spare_time(self) -> bool:
        ratio = self.tuning.fewest_steps_per_update
        return bool(ratio and self.pacer.owe_more(self.state.critic_steps, ratio))

    def update(self, step: int) -> Iterator[None]:
        self.schedules.follow(step)
        self.prioritizer.follow(step)
        self.annealing.follow(step, self.state.critic_steps)
        n = self.annealing.n_step * self.discounting.n_step_factor
        if (self.n_step.n, self.signals.in_use) != (n, self.annealing.signals):
            self.n_step.n, self.signals.in_use = n, self.annealing.signals
            self.gradient_step.record_anew()
            self.policy_step.record_anew()
        if self.cloning_regularizer:
            yield from self.cloning_regularizer.start()
        elif self.annealing.is_head_start(step, self.state.critic_steps):
            self.policy_optimizer.learning_rate.zero_()  # its batch statistics must still move
        for _ in self.pacer.take_owed():
            # The policy learns far worse from other rows than those the critics have just fitted.
            batch = self.pacer.sample(self.tuning.recency).drawn()
            self.context.metrics.add(self.gradient_step(batch))
            self.state.critic_steps += 1
            if not self.state.critic_steps % self.tuning.actor_interval:
                if self.cloning_regularizer:  # with every episode, even if its rewards are unused
                    batch = self.cloning_regularizer.beside(
                        batch if isinstance(batch, Batch) else batch.live
                    )
                self.context.metrics.add(self.policy_step(batch))
            yield
        if self.cloning:
            yield from self.cloning.update(step)
        yield from self.pacer.train_signals()

    def fit_critics(self, batch: Tensors) -> Results:
        loss, results = self.loss(batch)
        with slowed(self.actor.body.encoder, _ENCODER_STEP), slowed(self.inputs, _ENCODER_STEP):
            self.critic_optimizer.minimise(loss)
        normalize_weights(*self.critics)
        for target, critic in zip(self.targets, self.critics, strict=True):
            update_target(target, critic, self.tuning.tau)
        return results | {"Losses/Value Loss": loss}

    def fit_policy(self, batch: Tensors) -> Results:
        policy_loss, temperature_loss, results = self.policy_loss(batch)
        norm = self.policy_optimizer.minimise(policy_loss)
        self.temperature_optimizer.minimise(temperature_loss)
        self.temperatures.logs.detach().clamp_(max=self.annealing.log_alpha_cap)
        if self.actor.body.is_normed:
            heads = self.actor.mean, self.actor.log_std, self.actor.logits
            normalize_weights(
                self.actor.body.dense, *(h for h in heads if isinstance(h, nn.Linear))
            )
        return results | {"Losses/Policy Loss": policy_loss, GRADIENT_NORM: norm}

    def loss(self, batch: Tensors) -> tuple[Tensor, Results]:
        """The critics'."""
        actions, signals = self.context.spec.actions, self.signals.in_use
        scales = self.scales(signals)
        states, later_states, later_features = self.inputs.at_both_ends(
            self.actor, self.n_step, batch
        )
        now, later = slice(len(states)), slice(len(states), None)
        with torch.no_grad():
            allowed = self.n_step.later_mask(batch) if actions.branches else None
            policy = self.actor.masked(later_features, allowed)
            fresh, entropies = policy.sample_squashed(stable=True)
        taken = [batch[keys.CONTINUOUS]] if actions.continuous else []
        ends = join([states, *taken]), join([later_states, *fresh])
        inputs = as_one_batch(*ends, batch.loss_mask(), self.context.sequence_length)
        with batch_statistics(*self.critics, *self.targets):
            predicted = [critic(inputs, signals, now) for critic in self.critics]
            with torch.no_grad():
                logits = [target(inputs, signals, later) for target in self.targets]
                first, second = (
                    expected_returns(policy, z) for z in self._of_each_choice(policy, logits)
                )
                lower = (first - second) @ self.atoms @ self.annealing.signal_weights(scales) < 0
                ahead = torch.where(lower[:, None, None], first, second)
                rewards, discount = self.n_step.returns(batch)
                bonus = entropies @ self.temperatures.logs.exp()
                scaled = rewards / scales
                moved = scaled[..., None] + discount[..., None] * (
                    self.atoms + bonus[:, None, None]
                )
                target = project(ahead, moved, REACH)
        choices = batch[keys.DISCRETE] if actions.branches else None
        log_probs = [self.q1.of_action(z, choices).squeeze(2).log_softmax(dim=2) for z in predicted]
        errors = -(target * (log_probs[0] + log_probs[1])).sum(dim=2)
        values = target @ self.atoms
        results = self.signals.tagged("Value", values * scales, batch.loss_mask())
        loss = self.prioritizer.mean(batch, errors)
        self.prioritizer.report(batch, log_probs[0].exp() @ self.atoms - values)
        return loss, results

    def policy_loss(self, batch: Tensors) -> tuple[Tensor, Tensor, Results]:
        """The policy's and the entropy coefficients'. The critics use their running statistics."""
        actor, mask, signals = self.actor, batch.loss_mask(), self.signals.in_use
        weights = self.annealing.signal_weights(self.scales(signals))
        with torch.no_grad():
            encoding, goals = actor.body.encoder(observations := actor.senses.read(batch))
        with batch_statistics(actor):
            features = actor.recall(batch, actor.body.from_encoding(observations, encoding, goals))
        policy = actor.distribution(batch, features)
        fresh, entropies = policy.sample_squashed(stable=True)
        with torch.no_grad():
            states = self.inputs(observations, encoding, features if actor.memory_size else None)
        inputs = join([states, *fresh])
        each = self._of_each_choice(policy, [critic(inputs, signals) for critic in self.critics])
        q = torch.minimum(
            *((weights[:, None] * (z * self.atoms).sum(dim=3)).sum(dim=1) for z in each)
        )
        alphas = self.temperatures.logs.detach().exp()
        gain = policy_objective(policy, q, alphas) + entropies @ alphas
        surplus = entropies.detach() - self._entropy_sought(batch)
        temperature_loss = masked_mean(surplus @ self.temperatures.logs, mask)
        loss = -masked_mean(gain, mask)
        if self.cloning_regularizer:
            loss = loss + self.cloning_regularizer.loss(actor, policy, batch)
        return loss, temperature_loss, self.temperatures.tagged(alphas)

    def _of_each_choice(self, policy: ActionDistribution, logits: Sequence[Tensor]) -> list[Tensor]:
        """Each critic's [rows, signals, choices, atoms], with the other branches' sampled."""
        others = policy.choose(greedy=False) if len(policy.branches) > 1 else None
        return [self.q1.of_each_choice(z, others).softmax(dim=3) for z in logits]

    def _entropy_sought(self, batch: Tensors) -> Tensor:
        """A branch's is a share of the most that its mask allows."""
        actions, continuous = self.context.spec.actions, self.annealing.continuous_entropy
        if not actions.branches:
            return continuous
        most = most_entropy(self.actor.by_branch(batch[keys.ACTION_MASK]))
        shares = self.tuning.target_entropy_share * most
        return join([continuous.expand(len(most), 1), shares]) if actions.continuous else shares
