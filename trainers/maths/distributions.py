"""The distribution of a hybrid action: independent Gaussians, and a categorical for each branch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

FORBIDDEN_LOGIT = -1e8  # finite, since -inf would make the entropy NaN
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def join(columns: Sequence[Tensor]) -> Tensor:
    """Side by side along axis 1, without a copy if there is only one."""
    return columns[0] if len(columns) == 1 else torch.cat(list(columns), dim=1)


def gaussian_log_prob(value: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """The log-density of each element."""
    z = (value - mean) * torch.exp(-log_std)
    return -0.5 * z * z - (log_std + _LOG_SQRT_2PI)


def tanh_log_jacobian(squashed: Tensor) -> Tensor:
    """The log-probability correction for squashing: log(1 - tanh²u), given tanh u."""
    return torch.log((1 + 1e-7) - squashed * squashed)


def stable_tanh_log_jacobian(raw: Tensor) -> Tensor:
    """The same, given u."""
    return 2 * (math.log(2) - raw - torch.nn.functional.softplus(-2 * raw))


def categorical_entropy(log_probs: Tensor) -> Tensor:
    """[rows, choices] -> [rows]"""
    return -(log_probs.exp() * log_probs).sum(dim=1)


def gumbel_choice(logits: Tensor, exponential_noise: Tensor) -> Tensor:
    """A Gumbel-max sample of softmax(logits): [rows, choices] -> [rows, 1]."""
    return (logits - exponential_noise.clamp(min=1e-20).log()).argmax(dim=1, keepdim=True)


def choose_one(log_probs: Tensor, *, greedy: bool) -> Tensor:
    """[rows, choices] -> [rows, 1]"""
    if greedy:
        return log_probs.argmax(dim=1, keepdim=True)
    return gumbel_choice(log_probs, torch.empty_like(log_probs).exponential_())


def one_hot(choices: Tensor, branches: Sequence[int]) -> list[Tensor]:
    """[..., branches] indices as a float [..., size] for each branch."""
    return [
        (choices[..., branch, None] == torch.arange(size, device=choices.device)).float()
        for branch, size in enumerate(branches)
    ]


@dataclass
class Gaussian:
    mean: Tensor  # [rows, K]
    log_std: Tensor  # [rows, K], or [1, K] if it is the same in every state

    def sample(self) -> Tensor:
        """A reparameterised sample, differentiable in the mean and deviation."""
        return self.mean + self.log_std.exp() * torch.randn_like(self.mean)


@dataclass
class ActionDistribution:
    gaussian: Gaussian | None
    branches: list[Tensor]  # log-probabilities [rows, choices], after masking

    def choose(self, *, greedy: bool) -> Tensor:
        """An index for each branch: [rows, branches]."""
        return join([choose_one(branch, greedy=greedy) for branch in self.branches])

    def choice_log_probs(self, choices: Tensor) -> list[Tensor]:
        return [branch.gather(1, choices[:, i, None]) for i, branch in enumerate(self.branches)]

    def log_probs(self, continuous: Tensor | None, choices: Tensor | None) -> Tensor:
        """A column for each continuous dimension, then one for each branch. They are not summed."""
        columns = [] if choices is None else self.choice_log_probs(choices)
        if self.gaussian and continuous is not None:
            density = gaussian_log_prob(continuous, self.gaussian.mean, self.gaussian.log_std)
            columns.insert(0, density)
        return join(columns)

    def sample_squashed(self, *, stable: bool = False) -> tuple[list[Tensor], Tensor]:
        """A tanh-squashed continuous action, if any, and columns of entropies: one estimated from
        that sample, then each branch's. A `stable` one keeps its gradient where tanh rounds to ±1.
        """
        entropies = [categorical_entropy(branch).unsqueeze(1) for branch in self.branches]
        if not (gaussian := self.gaussian):
            return [], join(entropies)
        action = (raw := gaussian.sample()).tanh()
        log_jacobian = stable_tanh_log_jacobian(raw) if stable else tanh_log_jacobian(action)
        neg_log_prob = log_jacobian - gaussian_log_prob(raw, gaussian.mean, gaussian.log_std)
        return [action], join([neg_log_prob.sum(dim=1, keepdim=True), *entropies])

    def entropy(self) -> Tensor:
        """The mean over continuous dimensions plus the sum over branches, as in ML-Agents."""
        terms = [categorical_entropy(branch) for branch in self.branches]
        if self.gaussian:
            terms.append(self.gaussian.log_std.mean(dim=1) + (0.5 + _LOG_SQRT_2PI))
        return sum(terms[1:], terms[0])

    def divergence(self, other: "ActionDistribution") -> Tensor:
        """KL(self ‖ other) for each row, over actions as `entropy` is."""
        pairs = zip(self.branches, other.branches, strict=True)
        terms = [(ours.exp() * (ours - theirs)).sum(dim=1) for ours, theirs in pairs]
        if (p := self.gaussian) and (q := other.gaussian):
            log_ratio, gap = p.log_std - q.log_std, (p.mean - q.mean) * (-q.log_std).exp()
            terms.append((0.5 * ((2 * log_ratio).exp() + gap * gap - 1) - log_ratio).mean(dim=1))
        return sum(terms[1:], terms[0])
