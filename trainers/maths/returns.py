"""Returns and advantages over trajectories that lie end to end along axis 0."""

import numpy as np

from envs_api.steps import Array


def discounted_sum(term_t: Array, decay_t: Array) -> Array:
    """x[t] = term[t] + decay[t] * x[t + 1], with nothing after the last row.

    A zero in `decay_t` ends a trajectory. Each pass doubles the rows summed, so the cost in
    Python is the logarithm of the longest trajectory.
    """
    total, decay = term_t.astype(np.float64), np.broadcast_to(decay_t, term_t.shape).astype(float)
    reach = 1
    while reach < len(total) and decay[:-reach].any():
        total[:-reach] += decay[:-reach] * total[reach:]
        decay[:-reach] *= decay[reach:]
        reach *= 2
    return total


def generalized_advantages(
    r_t: Array, discount_t: Array, continues_t: Array, v_t: Array, v_next: Array, lambd: float
) -> Array:
    """GAE (Schulman et al., 2016): A[t] = δ[t] + λ · discount[t] · continues[t] · A[t + 1].

    `discount_t` is 0 where an episode terminates, which stops bootstrapping. `continues_t` is 0
    wherever a trajectory ends for any reason, which stops the trace. A + V is the λ-return.
    """
    delta_t = r_t + discount_t * v_next - v_t
    return discounted_sum(delta_t, lambd * discount_t * continues_t)
