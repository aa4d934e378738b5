"""IMPALA (Espeholt et al., 2018): the plain policy gradient on unrolls, corrected by V-trace."""

from collections.abc import Iterator

from torch import Tensor

from trainers.algorithms.asynchronous import BATCHES_WAITING, Asynchronous
from trainers.engine.context import Context
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.batch import Batch
from trainers.experience.trajectory import Trajectories
from trainers.experience.unrolls import Overlap
from trainers.experience.update_buffer import UpdateBuffer
from trainers.settings.hyperparameters import IMPALAHyperparameters


class IMPALA(Asynchronous):
    critic_weight = 0.25
    tuning: IMPALAHyperparameters

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        burn_in = self.tuning.burn_in
        self._overlap = Overlap(burn_in) if burn_in else None
        if self.actor.memory_size:  # a sequence is then one whole unroll
            self.buffer = UpdateBuffer(burn_in + self.horizon, device=context.device)

    @property
    def horizon(self) -> int:
        longest = super().horizon
        return min(longest, self.context.sequence_length) if self.actor.memory_size else longest

    def store(self, trajectories: Trajectories) -> None:
        super().store(self._overlap(trajectories) if self._overlap else trajectories)

    def objective(self, batch: Tensors, log_probs: Tensor) -> Tensor:
        objective = super().objective(batch, log_probs)
        if not self.tuning.vtrace:
            return objective
        # The policy has moved since the estimate, if this is not the update's first batch.
        ratio = (log_probs.detach() - batch[keys.LOG_PROBS]).sum(dim=1, keepdim=True).exp()
        return objective * ratio.clamp(max=self.tuning.vtrace_rho) / batch[keys.RHO].clamp(min=1e-8)

    def batches(self) -> Iterator[Batch]:
        return self.one_pass()

    @property
    def tolerable_backlog(self) -> int:
        return BATCHES_WAITING * self.tuning.batch_size
