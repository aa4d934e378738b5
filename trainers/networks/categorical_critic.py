"""A Q-network that gives a distribution of returns."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from envs_api.specs import ActionSpec
from trainers.maths.distributions import join
from trainers.networks.batch_norm import NormedStack, normalize_weights
from trainers.networks.critics import ValueHeads
from trainers.networks.precision import precision
from trainers.settings.network import Activation


class CategoricalCritic(nn.Module):
    """Logits over `atoms` returns, for each reward signal.

    Continuous actions are inputs. Each discrete choice has logits of its own, and those of an
    action are their sum over branches, so one pass values every choice.
    """

    def __init__(
        self,
        inputs: int,
        actions: ActionSpec,
        widths: Sequence[int],
        signals: Sequence[str],
        atoms: int,
    ) -> None:
        super().__init__()
        self.mixed_precision = False
        self._actions, self._shape = actions, (max(actions.choices, 1), atoms)
        self.dense = NormedStack(inputs + actions.continuous, widths, Activation.RELU)
        self.heads = ValueHeads(widths[-1], signals, self._shape[0] * atoms)
        normalize_weights(self.heads)

    def forward(self, inputs: Tensor, signals: Sequence[str], rows: slice | None = None) -> Tensor:
        """[rows, signals, choices, atoms]. The other rows count only in the batch's statistics."""
        with precision(self, inputs):
            features = self.dense(inputs).float()
        features = features[rows] if rows else features
        logits = join([self.heads[signal](features) for signal in signals])
        return torch.unflatten(logits, 1, (len(signals), *self._shape))

    def of_action(self, logits: Tensor, choices: Tensor | None) -> Tensor:
        """[rows, signals, 1, atoms], given [rows, branches] choices."""
        if choices is None:
            return logits
        return self._of_branches(logits, choices).sum(dim=2, keepdim=True)

    def of_each_choice(self, logits: Tensor, choices: Tensor | None) -> Tensor:
        """For every choice, the logits of the action that has `choices` in the other branches."""
        if choices is None:
            return logits
        chosen = self._of_branches(logits, choices)
        others = (chosen.sum(dim=2, keepdim=True) - chosen).split(1, dim=2)
        pairs = zip(logits.split(list(self._actions.branches), dim=2), others, strict=True)
        return torch.cat([own + rest for own, rest in pairs], dim=2)

    def _of_branches(self, logits: Tensor, choices: Tensor) -> Tensor:
        places = join(
            [choices[:, i, None] + p.start for i, p in enumerate(self._actions.branch_slices)]
        )
        return logits.gather(
            2, places[:, None, :, None].expand(-1, logits.shape[1], -1, logits.shape[3])
        )
