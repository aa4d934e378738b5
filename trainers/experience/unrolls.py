"""Overlapping unrolls: each begins with the last steps of the one before."""

import numpy as np

from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.trajectory import Trajectories


class Overlap:
    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._tails: dict[int, AgentBuffer] = {}  # by agent, while its episode goes on

    def __call__(self, trajectories: Trajectories) -> Trajectories:
        """The same trajectories, with BURN_IN rows before each one that continues an episode."""
        rows, parts = trajectories.rows, []
        rows[keys.BURN_IN] = np.zeros(len(rows), bool)
        spans = zip(trajectories.starts, trajectories.closings, trajectories.outline(), strict=True)
        for start, closing, (agent, first, ended) in spans:
            tail, unroll = self._tails.pop(agent, None), rows.take(slice(start, closing + 1))
            if tail is not None and not first:
                unroll = AgentBuffer.concatenate([tail, unroll])
            parts.append(unroll)
            if not ended:
                self._tails[agent] = tail = unroll.take(np.arange(len(unroll) - 1)[-self._steps :])
                tail[keys.BURN_IN][:], tail[keys.FIRST][:] = True, False
        return Trajectories(AgentBuffer.concatenate(parts))
