"""Policy lag: how many updates ago the policy was that collected a step."""

import logging

import torch
from torch import Tensor

from envs_api.steps import Array
from trainers.engine.context import Context
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.networks.actor import Actor, stored_log_probs

log = logging.getLogger(__name__)

BATCHES_WAITING = 2  # before an asynchronous method holds the game


def report_lag(context: Context, trajectories: Trajectories) -> Array:
    """Returns every row's."""
    lag = context.progress.state.updates - trajectories.rows[keys.POLICY_VERSION]
    new = lag[trajectories.is_new]
    for tag, values in (("Lag", new), ("Largest Lag", new.max()), ("Least Lag", new.min())):
        context.metrics.add_values(f"Policy/{tag}", values)
    return lag


class LagLimit:
    def __init__(self, context: Context, max_lag: int) -> None:
        self._context, self._max_lag, self._warned = context, max_lag, False

    def fresh_enough(self, trajectories: Trajectories) -> Tensor:
        """1 for each row to learn from, and 0 for burn-in and for steps that are too old."""
        is_new = trajectories.is_new
        fresh = is_new & (report_lag(self._context, trajectories) < self._max_lag)
        self._context.metrics.add_values("Policy/Dropped For Lag", ~fresh[is_new])
        if not (fresh.any() or self._warned):
            self._warned = True
            log.warning("Every step of an update was too old to learn from. Raise max_lag.")
        return self._context.mask(fresh)


@torch.no_grad()
def importance_ratios(
    context: Context, actor: Actor, buffer: UpdateBuffer
) -> tuple[Tensor, Tensor]:
    """Each row's π/μ for its whole action, under today's weights, and the features behind that."""
    features = actor.encode_rows(actor.body, buffer, context)
    if actor.body.memory is not None:
        features = actor.body.memory.along(features, buffer)
    rows = Tensors(buffer.whole(), context.device)
    log_ratios = stored_log_probs(actor.distribution(rows, features), rows) - rows[keys.LOG_PROBS]
    return log_ratios.sum(dim=1, keepdim=True).exp(), features
