"""The scale of an update's advantages.

Where nothing was paid, they are mostly the critic's noise. Standardised, that noise narrows the
policy, which then may never find a rare reward, or find it again. So with `await_reward` they are 0
until the first reward, and after it an unpaid update is scaled up no more than the last paid one.
"""

from attrs import define
from torch import Tensor

from trainers.engine.context import Context
from trainers.experience import keys
from trainers.experience.device import upload
from trainers.experience.trajectory import Trajectories
from trainers.maths.losses import masked_variance, standardized
from trainers.settings.hyperparameters import ProximalHyperparameters


@define
class AdvantageState:
    paid_spread: float = 0.0  # the advantages' deviation in the last update that was paid


class AdvantageScaler:
    def __init__(self, context: Context) -> None:
        tuning = context.settings.hyperparameters
        assert isinstance(tuning, ProximalHyperparameters)
        self._tuning, self._state = tuning, context.saved("advantages", AdvantageState())

    def __call__(
        self, advantages: Tensor, mask: Tensor, trajectories: Trajectories, rewards: Tensor
    ) -> Tensor:
        least_spread = 0.0
        if self._tuning.await_reward:
            if _was_paid(trajectories, rewards):
                self._state.paid_spread = float(masked_variance(advantages, mask).sqrt())
            if not (least_spread := self._state.paid_spread):
                return advantages.zero_()
        if self._tuning.normalize_advantages:
            return standardized(advantages, mask, least_spread)
        return advantages


def _was_paid(trajectories: Trajectories, rewards: Tensor) -> bool:
    """Whether the rewards tell one way of playing from another. A constant one does so only where
    episodes terminate.
    """
    paid = rewards[upload(trajectories.is_step, rewards.device)]
    ends = bool(trajectories.rows[keys.TERMINATED].any())
    return bool((paid != (0 if ends else paid[:1])).any())
