"""Spells of daring, for a policy that has settled for doing nothing.

Where a fall costs a hundred times what a step earns, a walker first learns to stand still, and then
never dares to find out more. So while play neither earns, loses nor ends, the critics are spared
large penalties. Once it earns something, they learn the true ones again. There are no spells in a
game that has never paid anything, where avoiding penalties is the whole task, or that has no way to
fall.
"""

import torch
from attrs import define
from torch import Tensor, nn

from trainers.algorithms.parts.return_scale import ReturnScale
from trainers.engine.context import Context
from trainers.experience import keys
from trainers.experience.trajectory import Trajectories

PERIOD = 1000  # gradient steps between looks at how play has gone
_LONGEST_SPELL = 8  # periods
_NOTHING, _SOMETHING = 0.35, 0.7  # of the returns' scale
_WORST_PENALTY = 0.05  # likewise
_RARELY = 1 / 500  # terminations in a step
_LAST_QUARTER = 0.75  # of a run, which is left for polishing


@define
class DaringState:
    terminations: int = 0  # since the last review
    has_ended: bool = False
    has_paid: bool = False
    periods: int = 0
    spell_ends: int = 0
    returns_counted: float = 0.0
    returns_summed: float = 0.0


class Daring(nn.Module):
    floor: Tensor  # of rewards, in units of their returns' scale

    def __init__(self, context: Context, *, allowed: bool) -> None:
        super().__init__()
        self._context, self.state = context, context.saved("daring", DaringState())
        # Demonstrations are there to be kept close to.
        self._is_allowed = allowed and not context.settings.behavioral_cloning
        self.register_buffer("floor", torch.tensor(-torch.inf), persistent=False)

    def observe(self, trajectories: Trajectories) -> None:
        state = self.state
        state.terminations += int(trajectories.at_end(keys.TERMINATED).sum())
        state.has_ended |= state.terminations > 0
        state.has_paid |= bool(trajectories.rows[keys.REWARD].max() > 0)

    def follow(self, returns: ReturnScale, step: int, critic_steps: int) -> None:
        state = self.state
        if not self._is_allowed:
            return
        if critic_steps >= PERIOD * (state.periods + 1):
            state.periods += 1
            self._review(returns)
        is_late = self._context.progress.at(step) > _LAST_QUARTER
        is_on = state.periods < state.spell_ends and not is_late
        self.floor.fill_(-_WORST_PENALTY if is_on else -torch.inf)
        self._context.metrics.add_values("Policy/Daring", is_on)

    def _review(self, returns: ReturnScale) -> None:
        """Play is judged by its running discounted return, which need not wait for an episode."""
        state, period = self.state, self.state.periods
        count = float(returns.moments.count)
        total = count * float(returns.moments.mean)
        if not (steps := count - state.returns_counted):
            return
        earned = (total - state.returns_summed) / steps / float(returns.scale)
        is_idle = abs(earned) < _NOTHING and state.terminations < _RARELY * steps
        state.returns_counted, state.returns_summed, state.terminations = count, total, 0
        if earned > _SOMETHING:
            state.spell_ends = 0
        elif is_idle and state.has_paid and state.has_ended and period > max(state.spell_ends, 1):
            state.spell_ends = period + _LONGEST_SPELL
