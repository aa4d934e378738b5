"""Adam and target networks, with no Python state, so that a tape can hold them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from trainers.engine.recording import PHASE
from trainers.engine.step import Compute, Results, Step, Tensors

GRADIENT_NORM = "Policy/Gradient Norm"
_BETA2, _EPSILON = 0.999, 1e-8


def pack(network: nn.Module) -> None:
    """Lay a network's parameters end to end in memory, so that `flat_views` returns few views."""
    parameters = list(network.parameters())
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    parts = flat.split([parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.data = part.view_as(parameter)


def flat_views(parameters: Iterable[Tensor]) -> list[Tensor]:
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


@torch.no_grad()
def update_target(target: nn.Module, online: nn.Module, tau: float) -> None:
    """Polyak averaging: move the target network a fraction `tau` towards the online one."""
    targets, sources = flat_views(target.parameters()), flat_views(online.parameters())
    if list(map(len, targets)) != list(map(len, sources)):  # they lie differently in memory
        targets, sources = list(target.parameters()), list(online.parameters())
    for old, new in zip(targets, sources, strict=True):
        old.lerp_(new, tau)


@contextmanager
def slowed(network: nn.Module, share: float) -> Iterator[None]:
    """Let a network keep only a `share` of the step that it takes meanwhile."""
    views = flat_views(network.parameters())
    before = [view.clone() for view in views]
    yield
    for view, old in zip(views, before, strict=True):
        view.lerp_(old, 1 - share)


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
        self._trained = [each for each in dict.fromkeys(parameters) if each.requires_grad]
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

    def step_on(self, loss: Callable[[Tensors], tuple[Tensor, Results]], compute: Compute) -> Step:
        """A gradient step on a function that gives a batch's loss, and statistics to report."""

        def gradient_step(batch: Tensors) -> Results:
            value, statistics = loss(batch)
            return statistics | {GRADIENT_NORM: self.minimise(value)}

        return Step(gradient_step, compute)

    def gradient(self, loss: Tensor) -> Tensor:
        parts = torch.autograd.grad(loss, self._trained, materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in parts])

    @torch.no_grad()
    def descend(self, gradient: Tensor) -> Tensor:
        norm = gradient.dot(gradient).sqrt()
        if self._max_norm is not None:
            gradient = gradient * (self._max_norm / norm.clamp(min=self._max_norm))
        nonfinite = 1 - (norm < torch.inf).float()
        self.skipped += nonfinite
        self.steps += 1 - nonfinite
        step = self._step_fused if PHASE.get() == "recording" else self._step
        step(flat_views(self._trained), gradient, nonfinite)
        return norm

    @torch.no_grad()
    def shrink(self, decay: float) -> None:
        """Decoupled weight decay (Loshchilov and Hutter, 2019)."""
        kept = 1 - decay * self.learning_rate
        for weights in flat_views(self._trained):
            weights *= kept

    def _step(self, weights: list[Tensor], gradient: Tensor, nonfinite: Tensor) -> None:
        finite, steps = 1 - nonfinite, self.steps.clamp(min=1)
        gradient = gradient.nan_to_num(0, 0, 0).mul_(finite)
        self.first_moment.lerp_(gradient, finite * (1 - self._momentum))
        self.second_moment.lerp_(gradient.square_(), finite * (1 - _BETA2))
        denominator = (self.second_moment / (1 - _BETA2**steps)).sqrt_().add_(_EPSILON)
        rate = finite * self.learning_rate / (1 - self._momentum**steps)
        changes = (self.first_moment / denominator).mul_(rate).split(list(map(len, weights)))
        for view, change in zip(weights, changes, strict=True):
            view -= change

    def _step_fused(self, weights: list[Tensor], gradient: Tensor, nonfinite: Tensor) -> None:
        """A private operator, so it is used only where a failure falls back to `_step`."""
        sizes = [len(view) for view in weights]
        torch._fused_adam_(
            weights,
            gradient.split(sizes),
            self.first_moment.split(sizes),
            self.second_moment.split(sizes),
            [],
            [self.steps] * len(weights),
            lr=self.learning_rate,
            beta1=self._momentum,
            beta2=_BETA2,
            weight_decay=0.0,
            eps=_EPSILON,
            amsgrad=False,
            maximize=False,
            found_inf=nonfinite,
        )
