"""From stored observations to network inputs: pixels to floats, and vectors normalised."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from envs_api.specs import BehaviorSpec
from envs_api.steps import Array, as_values
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.device import cheapest_view, upload
from trainers.experience.keys import BatchKey, Key
from trainers.experience.trajectory import Trajectories
from trainers.maths.scales import symlog
from trainers.settings.network import NetworkSettings

View = Callable[[Key], BatchKey]

_FAR_FROM_ZERO = 100.0


def as_floats(column: Tensor) -> Tensor:
    return column.float().mul_(1 / 255) if column.dtype == torch.uint8 else column


class Normalizer(nn.Module):
    """Standardises by the mean and variance of everything seen, and clips to ±5."""

    limit = 5.0
    count: Tensor
    mean: Tensor
    squares: Tensor  # the sum of squared deviations
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        # Statistics start from one pseudo-sample at zero. Doubles stay exact past 2^31 steps.
        self.register_buffer("count", torch.ones((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("squares", torch.ones(size, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self._may_be_new = True

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.shift) * self.scale).clamp(-self.limit, self.limit)

    def update(self, rows: Array) -> None:
        if self._may_be_new:
            self._start_from(upload(rows, self.mean.device).to(self.mean.dtype))
        buffers = self.count, self.mean, self.squares, self.shift, self.scale
        count, mean, squares, shift, scale = map(cheapest_view, buffers)
        values = upload(rows, mean.device) if isinstance(mean, Tensor) else rows
        deviations = values - mean
        count += len(rows)
        mean += deviations.sum(0) / count
        deviations *= values - mean
        squares += deviations.sum(0)
        shift[:], scale[:] = mean, (count / squares) ** 0.5

    def _start_from(self, values: Tensor) -> None:
        # For a feature such as a world coordinate, the pseudo-sample would be an outlier
        # that swamps the variance for millions of steps. There it moves to the data.
        variance, mean = torch.var_mean(values, dim=0, correction=0)
        far = (self.count == 1) & (mean.abs() > _FAR_FROM_ZERO + 10 * variance.sqrt())
        self.mean.copy_(torch.where(far, mean, self.mean))
        is_added = self.squares == 0  # as a policy grew, so it has no history
        spread = torch.where(variance > 0, variance, 1)
        self.mean.copy_(torch.where(is_added, mean, self.mean))
        self.squares.copy_(torch.where(is_added, self.count * spread, self.squares))
        self._may_be_new = False


class ImageNormalizer(Normalizer):
    """One mean and variance for all of an image's values. Rare ones matter, so none is clipped."""

    def __init__(self) -> None:
        super().__init__(1)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.shift) * self.scale

    def update(self, rows: Array) -> None:
        super().update(rows.reshape(-1, 1))


class Symlog(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return symlog(values)


class ObservationPreprocessor(nn.Module):
    """Prepares a behavior's observations once, for all the networks that read them."""

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        *,
        previous: bool = False,
        otherwise: type[nn.Module] = nn.Identity,
    ) -> None:
        """`otherwise` is the transform for sensors that are neither normalised nor images."""
        super().__init__()
        self.reads_previous = previous
        self._keys = [keys.observation(index) for index in range(len(spec.observations))]
        self.normalizers = nn.ModuleList()
        for sensor in spec.observations:
            if settings.normalize and sensor.is_vector:
                self.normalizers.append(Normalizer(sensor.shape[0]))
            elif settings.normalize_images and sensor.is_image:
                self.normalizers.append(ImageNormalizer())
            else:
                self.normalizers.append(nn.Identity() if sensor.is_image else otherwise())

    def forward(self, values: Sequence[Tensor]) -> list[Tensor]:
        return [normalize(value) for normalize, value in zip(self.normalizers, values, strict=True)]

    def values(self, batch: Tensors, view: View = Key) -> list[Tensor]:
        """The observations as floats. `view` can select the following ones, or the groupmates'."""
        return [as_floats(batch[view(key)]) for key in self._keys]

    def read(self, batch: Tensors, view: View = Key) -> list[Tensor]:
        """An input for each sensor, and then the previous action and reward if they are used."""
        inputs = self.forward(self.values(batch, view))
        return [*inputs, batch[view(keys.PREVIOUS)]] if self.reads_previous else inputs

    def update(self, trajectories: Trajectories) -> None:
        for key, normalizer in zip(self._keys, self.normalizers, strict=True):
            if isinstance(normalizer, Normalizer):
                normalizer.update(as_values(trajectories.rows[key][trajectories.is_step]))
