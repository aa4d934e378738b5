"""CPC|A (Guo et al., 2018): an action-conditional contrastive loss on the recurrent state."""

import torch
from torch import Tensor, nn

from envs_api.specs import ActionSpec
from trainers.engine.context import Context
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.maths.distributions import join
from trainers.maths.losses import binary_cross_entropy, masked_mean
from trainers.networks.actor import Actor, ForwardPass
from trainers.networks.critics import flat_action
from trainers.networks.layers import dense, dense_stack
from trainers.settings.hyperparameters import OnPolicyHyperparameters

_EMBEDDING = 32


class ActionConditionalCPC(nn.Module):
    def __init__(self, encoding: int, memory: int, actions: ActionSpec, horizon: int) -> None:
        super().__init__()
        self._encoding, self._actions, self._horizon = encoding, actions, horizon
        self.embed = dense(actions.flat_size, _EMBEDDING)
        self.cell = nn.GRUCell(_EMBEDDING, memory)
        self.score = dense_stack(memory + encoding, [memory]).append(dense(memory, 1))

    def loss(self, batch: Tensors, actor: ForwardPass) -> Tensor:
        actions = join(flat_action(batch, self._actions, keys.CONTINUOUS))
        length = len(actions) // len(batch[keys.at_start(keys.MEMORY)])
        return self.forward(actor.encoded, actor.features, actions, batch[keys.LOSS_MASK], length)

    def forward(
        self, encoded: Tensor, hidden: Tensor, actions: Tensor, real: Tensor, length: int
    ) -> Tensor:
        """The loss over sequences of `length` rows. None of them crosses an episode's end.

        Every start and offset is used, each against one encoding from anywhere in the batch.
        """
        encoded = encoded[:, : self._encoding]  # the previous action would leak the answer
        others = torch.randint(len(encoded), (len(encoded),), device=encoded.device)
        negatives = encoded.index_select(0, others), real.gather(0, others)
        positive, negative, negative_mask, state, actions, real = (
            column.unflatten(0, (-1, length))
            for column in (encoded, *negatives, hidden, self.embed(actions), real)
        )
        predictions, later = [], range(1, min(self._horizon, length - 1) + 1)
        for offset in later:
            taken = actions[:, offset - 1 : -1].flatten(0, 1)
            predictions.append(self.cell(taken, state[:, :-1].flatten(0, 1)))
            state = predictions[-1].unflatten(0, (len(state), -1))

        def at_offsets(column: Tensor) -> Tensor:
            return torch.cat([column[:, offset:].flatten(0, 1) for offset in later])

        def loss(candidates: Tensor, target: float, mask: Tensor) -> Tensor:
            scores = self.score(torch.cat([torch.cat(predictions), at_offsets(candidates)], dim=1))
            return masked_mean(binary_cross_entropy(scores, target), at_offsets(mask))

        return loss(positive, 1, real) + loss(negative, 0, real * negative_mask)


def cpc_for(context: Context, actor: Actor) -> ActionConditionalCPC | None:
    tuning, width = context.settings.hyperparameters, context.settings.network_settings.widths[-1]
    if not (isinstance(tuning, OnPolicyHyperparameters) and tuning.cpc_weight):
        return None
    return ActionConditionalCPC(width, actor.body.size, context.spec.actions, tuning.cpc_horizon)
