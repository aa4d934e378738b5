"""Until a game has paid for something, advantages are only the critic's noise.

Standardised, that noise narrows the policy, which then may never find a rare reward.
"""

from torch import Tensor

from trainers.engine.context import Context
from trainers.experience import keys
from trainers.experience.device import upload
from trainers.experience.trajectory import Trajectories


def has_been_paid(context: Context, trajectories: Trajectories, rewards: Tensor) -> bool:
    """Whether the rewards have ever told one way of playing from another. A constant one does so
    only where episodes terminate.
    """
    if not context.counters["paid"]:
        paid = rewards[upload(trajectories.is_step, rewards.device)]
        ends = bool(trajectories.rows[keys.TERMINATED].any())
        context.counters["paid"] = bool((paid != (0 if ends else paid[:1])).any())
    return bool(context.counters["paid"])
