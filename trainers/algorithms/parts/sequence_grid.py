"""Sequences of observations as one picture."""

import torch
from torch import Tensor
from torch.nn import functional

from envs_api.steps import Array

_CELL = 8  # pixels across one value of a vector
_MOST_VALUES = 32


def sequence_grid(frames: Tensor) -> Array:
    """[time, sequences, versions, ...] -> uint8 [height, width, 3]: a strip for each version of
    each sequence, with time running to the right. Values that are not pixels go from blue to red.
    """
    if frames.dim() != 6:
        values = frames.flatten(3)[..., :_MOST_VALUES, None].div(2).tanh()
        frames = torch.stack(
            [1 + values.clamp(max=0), 1 - values.abs(), 1 - values.clamp(min=0)], 3
        )
        frames = frames.repeat_interleave(_CELL, dim=4).repeat_interleave(2 * _CELL, dim=5)
    colours = frames[:, :, :, :3] if frames.shape[3] >= 3 else frames[:, :, :, [0, 0, 0]]
    framed = functional.pad(colours.clamp(0, 1), (0, 1, 0, 2), value=0.5)
    picture = framed.permute(1, 2, 4, 0, 5, 3).flatten(3, 4).flatten(0, 2)
    return (255 * picture).byte().cpu().numpy()
