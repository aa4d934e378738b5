"""The game's own reward."""

from torch import Tensor

from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.rewards.signal import RewardSignal


class Extrinsic(RewardSignal):
    def reward(self, batch: Tensors) -> Tensor:
        return batch[keys.REWARD] + batch[keys.GROUP_REWARD]


class GroupExtrinsic(Extrinsic):
    """For POCA, where each agent also receives its groupmates' rewards."""

    def reward(self, batch: Tensors) -> Tensor:
        return super().reward(batch) + batch[keys.MATES_REWARD]
