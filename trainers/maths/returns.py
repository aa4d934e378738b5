"""Returns and advantages over trajectories that lie end to end along axis 0."""

from collections.abc import Sequence

import torch
from torch import Tensor


def discounted_sum(term_t: Tensor, decay_t: Tensor, longest: int) -> Tensor:
    """x[t] = term[t] + decay[t] * x[t + 1], with nothing after the last row.

    A zero in `decay_t` ends a trajectory, which is at most `longest` rows. Each pass doubles the
    rows summed, so a thousand steps take ten passes.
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


def vtrace(
    r_t: Tensor,
    discount_t: Tensor,
    continues_t: Tensor,
    v_t: Tensor,
    v_next: Tensor,
    rho_t: Tensor,
    c_t: Tensor,
    longest: int,
) -> tuple[Tensor, Tensor]:
    """V-trace (Espeholt et al., 2018): value targets, and advantages.

    `rho_t` and `c_t` are the importance ratios, already limited. The rest is as for GAE.
    """
    delta_t = r_t + discount_t * v_next - v_t
    correction = discounted_sum(rho_t * delta_t, c_t * discount_t * continues_t, longest)
    later = torch.cat([correction[1:], torch.zeros_like(correction[:1])])
    return v_t + correction, rho_t * (delta_t + discount_t * continues_t * later)


def bootstrap_from_own_value(
    r_t: Tensor, discount_t: Tensor, v_t: Tensor, lost_t: Tensor
) -> tuple[Tensor, Tensor]:
    """Rewards and discounts under which each `lost_t` step has its own value as its target."""
    return torch.where(lost_t, v_t, r_t), torch.where(lost_t, 0.0, discount_t)


def n_step_return(
    rewards: Sequence[Tensor], discounts: Sequence[Tensor], steps_left: Tensor
) -> tuple[Tensor, Tensor]:
    """The discounted reward of up to n steps, and the factor for the value that follows them.

    Item k of each sequence belongs to k steps later, and counts only if that is in `steps_left`.
    """
    total, factor = rewards[0], discounts[0]
    for k in range(1, len(rewards)):
        total = torch.where(steps_left > k, total + factor * rewards[k], total)
        factor = torch.where(steps_left > k, factor * discounts[k], factor)
    return total, factor
