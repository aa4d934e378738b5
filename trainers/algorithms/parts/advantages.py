"""The scale of an update's advantages.

Where nothing was paid, they are mostly the critic's noise. Standardised, that noise narrows the
policy, which then may never find a rare reward, or find it again. So with `await_reward` they are 0
until the first reward, and after it an unpaid update is scaled up no more than the last paid one.
"""

from torch import Tensor

from trainers.engine.context import Context
from trainers.experience import keys
from trainers.experience.device import upload
from trainers.experience.trajectory import Trajectories
from trainers.maths.losses import masked_variance, standardized
from trainers.settings.hyperparameters import ProximalHyperparameters


def scaled_advantages(
    advantages: Tensor, mask: Tensor, trajectories: Trajectories, rewards: Tensor, context: Context
) -> Tensor:
    tuning, least_spread = context.settings.hyperparameters, 0.0
    assert isinstance(tuning, ProximalHyperparameters)
    if tuning.await_reward:
        if _was_paid(trajectories, rewards):
            context.counters["paid_spread"] = float(masked_variance(advantages, mask).sqrt())
        if not (least_spread := context.counters["paid_spread"]):
            return advantages.zero_()
    if tuning.normalize_advantages:
        return standardized(advantages, mask, least_spread)
    return advantages


def _was_paid(trajectories: Trajectories, rewards: Tensor) -> bool:
    """Whether the rewards tell one way of playing from another. A constant one does so only where
    episodes terminate.
    """
    paid = rewards[upload(trajectories.is_step, rewards.device)]
    ends = bool(trajectories.rows[keys.TERMINATED].any())
    return bool((paid != (0 if ends else paid[:1])).any())
