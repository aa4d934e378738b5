"""A gradient step that takes a large batch in parts, since its activations would fill memory."""

from collections.abc import Callable

from torch import Tensor

from trainers.engine.adam import GRADIENT_NORM, Adam
from trainers.engine.step import Compute, Results, Step, Tensors
from trainers.experience import keys
from trainers.experience.batch import Batch

MOST_ROWS = 8192  # of a part, on a CPU. Smaller ones cost speed, and so would any on a card
_GRADIENT = "gradient"


class AccumulatedStep:
    """The step of `Adam.step_on`, for a loss and statistics that are means over real rows."""

    def __init__(
        self,
        optimizer: Adam,
        loss: Callable[[Tensors], tuple[Tensor, Results]],
        compute: Compute,
        *,
        couples_rows: bool,
    ) -> None:
        """A loss that `couples_rows`, as a contrastive one does, needs its batch whole."""

        def gradient(part: Tensors) -> Results:
            value, statistics = loss(part)
            return statistics | {_GRADIENT: optimizer.gradient(value)}

        self._whole, self._part = optimizer.step_on(loss, compute), Step(gradient, compute)
        self._optimizer, self._may_split = (
            optimizer,
            compute.device.type == "cpu" and not couples_rows,
        )

    @property
    def is_taped(self) -> bool:
        return self._whole.is_taped or self._part.is_taped

    def __call__(self, batch: Batch) -> Results:
        if not self._may_split or len(batch) <= MOST_ROWS:
            return self._whole(batch)
        means: Results = {}
        real_rows = batch[keys.LOSS_MASK].sum()
        for part in batch.split(MOST_ROWS):
            share = part[keys.LOSS_MASK].sum() / real_rows
            for name, value in self._part(part).items():
                means[name] = means.get(name, 0) + share * value.detach()
        norm = self._optimizer.descend(means.pop(_GRADIENT))
        return means | {GRADIENT_NORM: norm}
