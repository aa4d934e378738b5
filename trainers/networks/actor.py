"""The policy network: the part of an algorithm that acts, and that is exported."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec
from trainers.engine.step import Results, Tensors
from trainers.experience import keys
from trainers.maths.distributions import FORBIDDEN_LOGIT, ActionDistribution, Gaussian
from trainers.networks.body import Body
from trainers.networks.layers import dense
from trainers.networks.senses import Senses
from trainers.settings.network import NetworkSettings

RAW_RANGE = 3.0  # an unsquashed policy's actions are clipped to this, and then divided by it
LOG_STD_LIMITS = (-20.0, 2.0)
NEXT_MEMORY = "next_memory"


class Actor(nn.Module):
    """A `squashed` actor, as SAC needs, passes actions through tanh and varies σ with the state."""

    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, *, squashed: bool = False
    ) -> None:
        super().__init__()
        if not (spec.actions.continuous or spec.actions.branches):
            raise TiltyardError("The agent has no actions. Give it some in Behavior Parameters.")
        self.spec, self.squashed = spec, squashed
        self.senses = Senses(spec, normalize=settings.normalize)
        self.body = Body(spec, settings)
        self.memory_size = settings.memory.memory_size if settings.memory else 0
        features, continuous = self.body.size, spec.actions.continuous
        self.mean = dense(features, continuous, gain=0.2) if continuous else None
        self.log_std: nn.Linear | nn.Parameter | None = None
        if continuous:
            free = nn.Parameter(torch.zeros(1, continuous))
            self.log_std = dense(features, continuous, gain=0.2) if squashed else free
        self.logits = dense(features, spec.actions.choices, 0.1) if spec.actions.branches else None

    def features(self, batch: Tensors, observations: Sequence[Tensor]) -> Tensor:
        """The body's output over stored sequences, each from the memory it was collected with."""
        memory = batch[keys.at_start(keys.MEMORY)] if self.memory_size else None
        return self.body.forward(observations, memory)

    def distribution(self, batch: Tensors, features: Tensor) -> ActionDistribution:
        gaussian, branches = None, []
        if self.mean is not None and self.log_std is not None:
            log_std = self.log_std
            if isinstance(log_std, nn.Linear):
                log_std = log_std(features).clamp(*LOG_STD_LIMITS)
            gaussian = Gaussian(self.mean(features), log_std)
        if self.logits is not None:
            logits = torch.where(batch[keys.ACTION_MASK], self.logits(features), FORBIDDEN_LOGIT)
            parts = self.spec.actions.branch_slices
            split = [logits] if len(parts) == 1 else [logits[:, part] for part in parts]
            branches = [branch.log_softmax(dim=1) for branch in split]
        return ActionDistribution(gaussian, branches)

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
        distribution = self.distribution(batch, features)
        raw = choices = None
        if gaussian := distribution.gaussian:
            raw = gaussian.mean if deterministic else gaussian.sample()
            results[keys.CONTINUOUS] = self.in_game_units(raw).clamp(-1, 1)
            results[keys.RAW_CONTINUOUS] = results[keys.CONTINUOUS] if self.squashed else raw
        if distribution.branches:
            results[keys.DISCRETE] = choices = distribution.choose(greedy=deterministic)
        results[keys.LOG_PROBS] = distribution.log_probs(raw, choices)
        results[keys.ENTROPY] = distribution.entropy().expand(len(features))
        return results
