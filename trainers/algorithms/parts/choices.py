"""A soft actor-critic's expectations over discrete choices, which are exact in each branch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trainers.maths.distributions import FORBIDDEN_LOGIT, ActionDistribution, join

_REGRET_WEIGHT = 0.1


def expected_returns(policy: ActionDistribution, each: Tensor) -> Tensor:
    """[rows, signals, choices, atoms] -> [rows, signals, atoms]. Each branch counts equally."""
    if not policy.branches:
        return each.squeeze(2)
    chances = join(policy.branches).exp() / len(policy.branches)
    return (each * chances[:, None, :, None]).sum(dim=2)


def policy_objective(policy: ActionDistribution, q: Tensor, alphas: Tensor) -> Tensor:
    """For each row, a term with the gradient of its expected Q, given [rows, choices] values.

    That gradient vanishes for a choice that the policy has ruled out, however good it turns out to
    be. So each branch is also drawn towards softmax(Q / α), the same optimum, by a cross-entropy
    that is weighted by the policy's regret.
    """
    if not (branches := len(policy.branches)):
        return q.squeeze(1)
    objective = q.new_zeros(len(q))
    parts = q.split([branch.shape[1] for branch in policy.branches], dim=1)
    for log_probs, own, alpha in zip(policy.branches, parts, alphas[-branches:], strict=True):
        chances, values = log_probs.exp(), own.detach()
        allowed = torch.where(log_probs > FORBIDDEN_LOGIT / 2, values, FORBIDDEN_LOGIT)
        best = (allowed / alpha).softmax(dim=1)
        regret = ((best - chances.detach()) * values).sum(dim=1, keepdim=True).clamp(min=0)
        # Every branch's choices move the whole return, but continuous actions must count only once.
        expected = (chances - chances.detach()) * values + chances.detach() * own / branches
        objective = objective + (expected + _REGRET_WEIGHT * regret * best * log_probs).sum(dim=1)
    return objective


def most_entropy(masks: Sequence[Tensor]) -> Tensor:
    """[rows, branches], given what each branch allows."""
    return join([mask.float().sum(dim=1, keepdim=True).clamp(min=1).log() for mask in masks])
