"""Spells of optimism, for a policy that has settled for doing nothing.

Believing the lower of two critics shuns whatever is untried. That learns fastest while there is a
way up, but a walker can learn just to stand still. Believing the higher leads out of that. It also
unsettles a good policy, so it is kept for play that neither earns, loses nor ends.
"""

import torch
from torch import Tensor, nn

from trainers.algorithms.parts.return_scale import ReturnScale
from trainers.engine.context import Context
from trainers.experience import keys
from trainers.experience.trajectory import Trajectories

PERIOD = 1000  # gradient steps between looks at how play has gone
_LONGEST_SPELL = 8  # periods
_NOTHING, _SOMETHING = 0.35, 0.7  # of the returns' scale
_RARELY = 1 / 500  # terminations in a step
_LAST_QUARTER = 0.75  # of a run, which is left for polishing


class Optimism(nn.Module):
    """`level` is 1 in a spell, and otherwise 0."""

    level: Tensor

    def __init__(self, context: Context, stated: bool | None) -> None:
        super().__init__()
        self._context = context
        # Demonstrations are there to be kept close to.
        self._is_fixed = stated is not None or bool(context.settings.behavioral_cloning)
        self.register_buffer("level", torch.tensor(float(bool(stated))), persistent=False)

    def observe(self, trajectories: Trajectories) -> None:
        self._context.counters["terminations"] += int(trajectories.at_end(keys.TERMINATED).sum())

    def follow(self, returns: ReturnScale, step: int) -> None:
        counters = self._context.counters
        if self._is_fixed:
            return
        if counters["critic_steps"] >= PERIOD * (counters["periods"] + 1):
            counters["periods"] += 1
            self._review(returns)
        is_late = step > _LAST_QUARTER * self._context.settings.max_steps or counters.get("cooled")
        is_on = counters["periods"] < counters["spell_ends"] and not is_late
        self.level.fill_(float(is_on))
        self._context.metrics.add_values("Policy/Optimism", is_on)

    def _review(self, returns: ReturnScale) -> None:
        """Play is judged by its running discounted return, which need not wait for an episode."""
        counters, period = self._context.counters, self._context.counters["periods"]
        count = float(returns.moments.count)
        total = count * float(returns.moments.mean)
        if not (steps := count - counters["returns_counted"]):
            return
        earned = (total - counters["returns_summed"]) / steps / float(returns.scale)
        is_idle = abs(earned) < _NOTHING and counters["terminations"] < _RARELY * steps
        counters.update(returns_counted=count, returns_summed=total, terminations=0)
        if earned > _SOMETHING:
            counters["spell_ends"] = 0
        elif is_idle and period > max(counters["spell_ends"], 1):
            counters["spell_ends"] = period + _LONGEST_SPELL
