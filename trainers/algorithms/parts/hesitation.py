"""People lag: they keep a key down after the moment for it has passed.

So an action is taken to be the one before, repeated with some chance h, and otherwise a fresh
choice by the policy. The clone learns that choice, and not the lag.
"""

import numpy as np
import torch
from torch import Tensor, nn

from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.device import upload
from trainers.experience.update_buffer import UpdateBuffer

_MOST = 0.5  # or h would explain away every key that is held on purpose


class Hesitation(nn.Module):
    def __init__(self, demonstrations: UpdateBuffer, device: torch.device) -> None:
        super().__init__()
        self.logit = nn.Parameter(torch.zeros(()))
        rows = demonstrations.trajectories().rows
        actions = np.c_[rows[keys.CONTINUOUS], rows[keys.DISCRETE]]
        repeated = (actions == np.roll(actions, 1, axis=0)).all(axis=1) & ~rows[keys.FIRST]
        demonstrations.set_column(keys.REPEATED, upload(repeated, device))

    @property
    def chance(self) -> Tensor:
        return _MOST * self.logit.sigmoid()

    def surprise(self, fresh: Tensor, batch: Tensors) -> Tensor:
        """Each action's negative log-likelihood, given what that would be for a fresh choice."""
        chosen = (1 - (chance := self.chance)).log() - fresh
        return -torch.where(batch[keys.REPEATED], (chance + chosen.exp()).log(), chosen)
