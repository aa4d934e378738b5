"""Adam as one fused operator, with no Python state, so that a tape can hold it."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


def pack(network: nn.Module) -> None:
    """Lay a network's parameters end to end in memory, so that `runs` finds few of them."""
    parameters = list(network.parameters())
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    for parameter, part in zip(
        parameters, flat.split([p.numel() for p in parameters]), strict=True
    ):
        parameter.data = part.view_as(parameter)


def runs(parameters: Iterable[Tensor]) -> list[Tensor]:
    """The parameters as flat views, with neighbours in memory joined: each view costs a call."""
    views: list[Tensor] = []
    for parameter in parameters:
        view = parameter.detach().view(-1)
        if views and view.is_cpu and _follows(views[-1], view):
            earlier = views.pop()
            view = earlier.as_strided([len(earlier) + len(view)], [1])
        views.append(view)
    return views


def _follows(first: Tensor, second: Tensor) -> bool:
    same_storage = first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
    return same_storage and first.storage_offset() + len(first) == second.storage_offset()


class Adam(nn.Module):
    """Matches `torch.optim.Adam`'s defaults, and skips any step whose gradient is not finite.

    Its state is flat buffers, so it is saved and moved with the module that owns it.
    """

    first_moment: Tensor
    second_moment: Tensor
    steps: Tensor
    skipped: Tensor
    learning_rate: Tensor

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        learning_rate: float,
        max_norm: float | None = None,
        *,
        momentum: float = 0.9,
    ) -> None:
        super().__init__()
        self._trained = list(dict.fromkeys(parameters))
        size = sum(parameter.numel() for parameter in self._trained)
        self._max_norm, self._momentum = max_norm, momentum
        self.register_buffer("first_moment", torch.zeros(size))
        self.register_buffer("second_moment", torch.zeros(size))
        self.register_buffer("steps", torch.zeros(()))
        self.register_buffer("skipped", torch.zeros(()), persistent=False)
        self.register_buffer("learning_rate", torch.tensor(learning_rate), persistent=False)

    def minimise(self, loss: Tensor) -> Tensor:
        """Take one step, and return the gradient's norm."""
        return self.descend(self.gradient(loss))

    def gradient(self, loss: Tensor) -> Tensor:
        parts = torch.autograd.grad(loss, self._trained, materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in parts])

    @torch.no_grad()
    def descend(self, gradient: Tensor) -> Tensor:
        norm = gradient.dot(gradient).sqrt()
        if self._max_norm is not None:
            gradient = gradient * (self._max_norm / norm.clamp(min=self._max_norm))
        unusable = 1 - (norm < torch.inf).float()
        self.skipped += unusable
        self.steps += 1 - unusable
        weights = runs(self._trained)
        sizes = [len(run) for run in weights]
        torch._fused_adam_(
            weights,
            gradient.split(sizes),
            self.first_moment.split(sizes),
            self.second_moment.split(sizes),
            [],
            [self.steps] * len(weights),
            lr=self.learning_rate,
            beta1=self._momentum,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
            found_inf=unusable,
        )
        return norm
