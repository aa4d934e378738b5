"""The policy network: the part of an algorithm that acts, and that is exported."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec
from trainers.engine.context import Context
from trainers.engine.step import Results, Tensors, evaluate
from trainers.experience import keys
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.distributions import (
    FORBIDDEN_LOGIT,
    ActionDistribution,
    Gaussian,
    choose_one,
    join,
    one_hot,
)
from trainers.networks.autoregressive import AutoregressiveHead, Pick
from trainers.networks.body import Body
from trainers.networks.layers import dense
from trainers.networks.modes import Modes
from trainers.networks.preprocessing import ObservationPreprocessor
from trainers.settings.network import ActionMean, Deviation, NetworkSettings

RAW_RANGE = 3.0  # an unsquashed policy's actions are clipped to this, and then divided by it
LOG_STD_LIMITS = (-20.0, 2.0)
TANH_LIMIT = 0.99  # the largest action that is mapped exactly onto a squashed policy's
NEXT_MEMORY = "next_memory"


class ForwardPass(NamedTuple):
    observations: list[Tensor]  # preprocessed
    encoded: Tensor  # before the LSTM
    features: Tensor  # after it
    policy: ActionDistribution
    log_probs: Tensor  # of the stored action: a column for each continuous dimension and branch


def stored_log_probs(policy: ActionDistribution, batch: Tensors) -> Tensor:
    continuous = batch[keys.RAW_CONTINUOUS] if policy.gaussian else None
    return policy.log_probs(continuous, batch[keys.DISCRETE] if policy.branches else None)


class Actor(nn.Module):
    """A `squashed` actor, as SAC needs, passes actions through tanh and varies σ with the state."""

    #: True if it is random only in order to explore, so that the exported model is deterministic.
    greedy: ClassVar[bool] = False

    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, *, squashed: bool = False
    ) -> None:
        super().__init__()
        if not (spec.actions.continuous or spec.actions.branches):
            raise TiltyardError("The agent has no actions. Give it some in Behavior Parameters.")
        self.spec, self.squashed = spec, squashed
        #: For export alone. It divides logits and multiplies σ, and both outputs then sample.
        self.temperature: float | None = None
        #: Whether its last layer was trained for the other kind of actor.
        self.converts_mean = settings.action_mean is (
            ActionMean.LINEAR if squashed else ActionMean.TANH
        )
        self.senses = ObservationPreprocessor(spec, settings, previous=settings.reads_previous)
        self.body = Body(spec, settings)
        self.memory_size = settings.memory.memory_size if settings.memory else 0
        features, continuous = self.body.size, spec.actions.continuous
        self.mean = dense(features, continuous, gain=0.2) if continuous else None
        self.log_std: nn.Linear | nn.Parameter | None = None
        if continuous:
            unit = 1 if squashed else RAW_RANGE
            initial = math.log(unit * settings.initial_std) if settings.initial_std else 0.0
            free = nn.Parameter(torch.full((1, continuous), initial))
            kind = settings.action_std
            per_state = squashed if kind is Deviation.AUTO else kind is Deviation.STATE_DEPENDENT
            self.log_std = dense(features, continuous, gain=0.2) if per_state else free
            if isinstance(self.log_std, nn.Linear):
                nn.init.constant_(self.log_std.bias, initial)
        self.modes = None
        self.draws_modes = False  # samples a mixture component, instead of taking the top one
        if continuous and (modes := settings.action_modes or 1) > 1:
            self.modes = Modes(features, continuous, modes, spread=RAW_RANGE / 2)
        self.logits = self.chain = None
        if settings.autoregressive and len(spec.actions.branches) > 1:
            self.chain = AutoregressiveHead(features, spec.actions)
        elif spec.actions.branches:
            self.logits = dense(features, spec.actions.choices, 0.1)

    def features(self, batch: Tensors, observations: Sequence[Tensor]) -> Tensor:
        """The body's output over stored sequences, each from the memory it was collected with."""
        return self.recall(batch, self.body.encode(observations))

    def policy(self, batch: Tensors) -> ActionDistribution:
        """Over stored sequences, each from the memory that it was collected with."""
        return self.distribution(batch, self.features(batch, self.senses.read(batch)))

    def forward_pass(self, batch: Tensors) -> ForwardPass:
        """`policy`, with its intermediate features and the stored action's log-probabilities."""
        encoded = self.body.encode(observations := self.senses.read(batch))
        policy = self.distribution(batch, features := self.recall(batch, encoded))
        return ForwardPass(observations, encoded, features, policy, stored_log_probs(policy, batch))

    def encode_rows(self, body: Body, buffer: UpdateBuffer, context: Context) -> Tensor:
        """Any body's features before its LSTM, for every row, without gradients."""
        batches = buffer.in_order(context.evaluation_rows)
        return evaluate(lambda rows: body.encode(self.senses.read(rows)), batches, context.compute)

    def published(self, *, weights: bool) -> dict[str, Tensor]:
        """The state to sync to an acting copy: the normalisers, and optionally the weights."""
        return self.state_dict() if weights else self.senses.state_dict(prefix="senses.")

    def recall(self, batch: Tensors, encoded: Tensor) -> Tensor:
        if self.body.memory is None:
            return encoded
        return self.body.memory.forward(encoded, batch[keys.at_start(keys.MEMORY)])[0]

    def distribution(
        self, batch: Tensors, features: Tensor, pick: Pick | None = None, *, any_mode: bool = False
    ) -> ActionDistribution:
        """Autoregressive branches follow the stored choices, unless `pick` makes new ones."""
        branches = []
        if self.chain is not None:
            pick = pick or (lambda branch, _: batch[keys.DISCRETE][:, branch, None])
            branches = self.chain(features, batch[keys.ACTION_MASK], pick)
        elif self.logits is not None:
            branches = self.branches(features, batch[keys.ACTION_MASK])
        return ActionDistribution(self.gaussian(features, any_mode=any_mode), branches)

    def masked(self, features: Tensor, allowed: Tensor | None) -> ActionDistribution:
        """With independent branches, under any mask."""
        branches = self.branches(features, allowed) if allowed is not None and self.logits else []
        return ActionDistribution(self.gaussian(features), branches)

    def gaussian(self, features: Tensor, *, any_mode: bool = False) -> Gaussian | None:
        if self.mean is None or self.log_std is None:
            return None
        mean = self.mean(features)
        if self.modes is not None:
            mean = mean + self.modes.pick(features, greedy=not any_mode)
        mean = self._in_raw_units(mean)
        if isinstance(self.log_std, nn.Linear):
            return Gaussian(mean, self.log_std(features).clamp(*LOG_STD_LIMITS))
        return Gaussian(mean, self.log_std)

    def every_mode(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Means [rows, modes, actions] in the game's units, and log-probabilities [rows, modes]."""
        assert self.mean is not None
        means, log_probs = self.mean(features).unsqueeze(1), torch.zeros_like(features[:, :1])
        if self.modes is not None:
            offsets, log_probs = self.modes(features)
            means = means + offsets
        return self.in_game_units(self._in_raw_units(means)), log_probs

    def _in_raw_units(self, mean: Tensor) -> Tensor:
        if self.converts_mean and self.squashed:  # linear past the limit, to keep a gradient
            clipped = (action := mean / RAW_RANGE).clamp(-TANH_LIMIT, TANH_LIMIT)
            return clipped.atanh() + (action - clipped)
        return RAW_RANGE * mean.tanh() if self.converts_mean else mean

    def branches(self, features: Tensor, mask: Tensor) -> list[Tensor]:
        """The log-probabilities of independent branches."""
        assert self.logits is not None
        logits = torch.where(mask, self.logits(features), FORBIDDEN_LOGIT)
        return [branch.log_softmax(dim=1) for branch in self.by_branch(logits)]

    def by_branch(self, values: Tensor) -> list[Tensor]:
        """Split along the last axis."""
        parts = self.spec.actions.branch_slices
        return [values] if len(parts) == 1 else [values[..., part] for part in parts]

    def in_game_units(self, raw: Tensor) -> Tensor:
        """Not yet clipped to ±1, so that a loss on the result keeps its gradient."""
        return raw.tanh() if self.squashed else raw / RAW_RANGE

    @torch.no_grad()
    def act(self, batch: Tensors, *, deterministic: bool) -> Results:
        """One decision for each row: the columns to store, and the next memory."""
        results: Results = {}
        features = self.body.encode(self.senses.read(batch))
        if self.body.memory is not None:
            features, results[NEXT_MEMORY] = self.body.memory(features, batch[keys.MEMORY])
        return results | self.decide(batch, features, deterministic=deterministic)

    def decide(self, batch: Tensors, features: Tensor, *, deterministic: bool) -> Results:
        picked: list[Tensor] = []

        def pick(branch: int, log_probs: Tensor) -> Tensor:
            picked.append(choose_one(log_probs, greedy=deterministic))
            return picked[-1]

        any_mode = self.draws_modes and not deterministic
        policy = self.distribution(batch, features, pick, any_mode=any_mode)
        return self.draw(policy, deterministic, picked)

    def draw(
        self, policy: ActionDistribution, deterministic: bool, picked: Sequence[Tensor] = ()
    ) -> Results:
        results: Results = {}
        raw = choices = None
        if gaussian := policy.gaussian:
            raw = gaussian.mean if deterministic else gaussian.sample()
            results[keys.CONTINUOUS] = self.in_game_units(raw).clamp(-1, 1)
            results[keys.RAW_CONTINUOUS] = results[keys.CONTINUOUS] if self.squashed else raw
        if policy.branches:
            choices = join(picked) if picked else policy.choose(greedy=deterministic)
            results[keys.DISCRETE] = choices
        results[keys.LOG_PROBS] = log_probs = policy.log_probs(raw, choices)
        results[keys.ENTROPY] = policy.entropy().expand(len(log_probs))
        return results


class GreedyActor(Actor):
    """ε-greedy over the allowed actions. Its logits are Q-values."""

    greedy = True
    exploration: Tensor

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings) -> None:
        super().__init__(spec, settings)
        self.register_buffer("exploration", torch.ones(()))

    def decide(self, batch: Tensors, features: Tensor, *, deterministic: bool) -> Results:
        mask, mixtures = batch[keys.ACTION_MASK], []
        epsilon = 0.0 if deterministic else self.exploration
        pairs = zip(self.branches(features, mask), self.by_branch(mask.float()), strict=True)
        for values, allowed in pairs:
            (best,) = one_hot(choose_one(values, greedy=True), [values.shape[1]])
            mixture = (1 - epsilon) * best + epsilon * allowed / allowed.sum(dim=1, keepdim=True)
            mixtures.append(mixture.log().clamp(min=FORBIDDEN_LOGIT))
        return self.draw(ActionDistribution(None, mixtures), deterministic)
