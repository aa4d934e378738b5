"""A mixture head for multimodal continuous actions, whose mean would be a poor action."""

import torch
from torch import Tensor, nn

from trainers.maths.distributions import choose_one
from trainers.networks.layers import dense


class Modes(nn.Module):
    """Offsets from the mean of a continuous action, and their mixture weights."""

    def __init__(self, features: int, actions: int, count: int, spread: float) -> None:
        super().__init__()
        self.count, self.actions = count, actions
        self.gate = dense(features, count, gain=0.1)
        self.offsets = dense(features, count * actions, gain=0.1)
        # Break symmetry: identical components would get identical gradients.
        ranks = torch.rand(count, actions).argsort(dim=0)
        self.offsets.bias.data.copy_(torch.linspace(-spread, spread, count)[ranks].flatten())

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Offsets [rows, modes, actions], and log-probabilities [rows, modes]."""
        offsets = self.offsets(features).view(-1, self.count, self.actions)
        return offsets, self.gate(features).log_softmax(dim=1)

    def pick(self, features: Tensor, *, greedy: bool) -> Tensor:
        """One mode's offset: [rows, actions]."""
        offsets, log_probs = self.forward(features)
        chosen = choose_one(log_probs.detach(), greedy=greedy)
        return offsets.gather(1, chosen.unsqueeze(2).expand(-1, 1, self.actions)).squeeze(1)
