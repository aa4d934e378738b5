"""Returns and advantages over trajectories that lie end to end along axis 0."""

import torch
from torch import Tensor


def discounted_sum(term_t: Tensor, decay_t: Tensor, longest: int) -> Tensor:
    """x[t] = term[t] + decay[t] * x[t + 1], with nothing after the last row.

    A zero in `decay_t` ends a trajectory, and none is above `longest`. Each pass doubles the rows
    summed, so a thousand steps take ten passes.
    """
    total, decay = (
        term_t.to(torch.float64, copy=True),
        decay_t.expand_as(term_t).to(torch.float64, copy=True),
    )
    reach = 1
    while reach < min(longest, len(total)):
        total[:-reach] += decay[:-reach] * total[reach:]
        decay[:-reach] = decay[:-reach] * decay[reach:]
        reach *= 2
    return total.to(term_t.dtype)


def generalized_advantages(
    r_t: Tensor,
    discount_t: Tensor,
    continues_t: Tensor,
    v_t: Tensor,
    v_next: Tensor,
    lambd: float,
    longest: int,
) -> Tensor:
    """GAE (Schulman et al., 2016): A[t] = δ[t] + λ · discount[t] · continues[t] · A[t + 1].

    `discount_t` is 0 where an episode terminates, which stops bootstrapping. `continues_t` is 0
    wherever a trajectory ends for any reason, which stops the trace. A + V is the λ-return.
    """
    delta_t = r_t + discount_t * v_next - v_t
    return discounted_sum(delta_t, lambd * discount_t * continues_t, longest)
