"""The discrete part of a soft actor-critic's policy loss."""

import pytest
import torch

from trainers.algorithms.parts.choices import policy_objective
from trainers.maths.distributions import FORBIDDEN_LOGIT, ActionDistribution


def gradient(logits, q, alpha):
    logits, alphas = torch.tensor([logits], requires_grad=True), torch.tensor([alpha])
    policy = ActionDistribution(None, [logits.log_softmax(dim=1)])
    gain = policy_objective(policy, torch.tensor([q]), alphas) + alpha * policy.entropy()
    return torch.autograd.grad(gain.sum(), logits)[0][0]


def test_a_better_choice_that_was_ruled_out_still_has_a_gradient():
    assert gradient([20.0, 0.0], [0.0, 1.0], 1e-3)[1] > 0.05


def test_the_optimum_is_the_softmax_of_the_allowed_values():
    found = gradient([0.2 / 0.5, 1 / 0.5, FORBIDDEN_LOGIT], [0.2, 1.0, 5.0], 0.5)
    assert found.tolist() == pytest.approx([0, 0, 0], abs=1e-6)


def test_continuous_actions_count_once_however_many_branches_there_are():
    action, even = torch.zeros(1, requires_grad=True), torch.zeros(1, 2).log_softmax(dim=1)
    gain = policy_objective(
        ActionDistribution(None, [even] * 3), action.expand(1, 6), torch.ones(4)
    )
    assert torch.autograd.grad(gain.sum(), action)[0].item() == pytest.approx(1)
