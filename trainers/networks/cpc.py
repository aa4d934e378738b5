"""CPC|A (Guo et al., 2018): memory learns to recognise where its next actions will lead."""

import torch
from torch import Tensor, nn

from trainers.maths.losses import binary_cross_entropy, masked_mean
from trainers.networks.layers import dense, dense_stack

_EMBEDDING = 32


class ActionConditionalCPC(nn.Module):
    def __init__(self, encoding: int, memory: int, actions: int, horizon: int) -> None:
        super().__init__()
        self._encoding, self._horizon = encoding, horizon
        self.embed = dense(actions, _EMBEDDING)
        self.cell = nn.GRUCell(_EMBEDDING, memory)
        self.score = dense_stack(memory + encoding, [memory]).append(dense(memory, 1))

    def forward(
        self, encoded: Tensor, remembered: Tensor, actions: Tensor, real: Tensor, length: int
    ) -> Tensor:
        """The loss over sequences of `length` rows. None of them crosses an episode's end.

        Every start and offset is used, each against one encoding from anywhere in the batch.
        """
        encoded = encoded[:, : self._encoding]  # without the previous action, a giveaway
        others = torch.randint(len(encoded), (len(encoded),), device=encoded.device)
        decoys = encoded.index_select(0, others), real.gather(0, others)
        truth, decoy, real_decoy, state, actions, real = (
            column.unflatten(0, (-1, length))
            for column in (encoded, *decoys, remembered, self.embed(actions), real)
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

        return loss(truth, 1, real) + loss(decoy, 0, real * real_decoy)
