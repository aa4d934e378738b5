"""Returns and advantages over trajectories that lie end to end along axis 0."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor


def discounted_sum(term_t: Tensor, decay_t: Tensor, longest: int) -> Tensor:
    """x[t] = term[t] + decay[t] * x[t + 1], with nothing after the last row.

    A zero in `decay_t` ends a trajectory, which is at most `longest` rows. Each pass doubles the
    rows summed, so a thousand steps take ten passes.
    """
    wide = torch.float32 if term_t.is_mps else torch.float64
    total, decay = (t.expand_as(term_t).to(wide, copy=True) for t in (term_t, decay_t))
    span = 1
    while span < min(longest, len(total)):
        total[:-span] += decay[:-span] * total[span:]
        decay[:-span] = decay[:-span] * decay[span:]
        span *= 2
    return total.to(term_t.dtype)


class Transitions(NamedTuple):
    r_t: Tensor
    discount_t: Tensor  # 0 where an episode terminates, which stops bootstrapping
    continues_t: Tensor  # 0 wherever a trajectory ends for any reason, which stops the trace
    v_t: Tensor
    v_next: Tensor
    longest: int  # of the trajectories

    @classmethod
    def along(cls, r_t: Tensor, discount_t: Tensor, continues_t: Tensor, values: Tensor) -> Self:
        """`values` has one more row than the rest."""
        return cls(r_t, discount_t, continues_t, values[:-1], values[1:], len(r_t))


def lambda_returns(steps: Transitions, lambd: float) -> Tensor:
    """V + A, by GAE (Schulman et al., 2016): A[t] = δ[t] + λ · discount[t] · A[t + 1]."""
    r_t, discount_t, continues_t, v_t, v_next, longest = steps
    delta_t = r_t + discount_t * v_next - v_t
    return v_t + discounted_sum(delta_t, lambd * discount_t * continues_t, longest)


def vtrace(steps: Transitions, rho_t: Tensor, c_t: Tensor) -> tuple[Tensor, Tensor]:
    """V-trace (Espeholt et al., 2018): value targets and advantages, given the clipped ratios."""
    r_t, discount_t, continues_t, v_t, v_next, longest = steps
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
