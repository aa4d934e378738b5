"""The LSTM, and carrying its state along whole episodes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainers.experience import keys
from trainers.experience.device import upload
from trainers.experience.trajectory import positions_within
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.distributions import join

# torch's fused LSTM repacks its weights on every CPU call. That makes it three times slower than
# plain arithmetic for one step, and faster only for sequences longer than this.
_MAX_UNFUSED_LENGTH = 8


class Memory(nn.Module):
    """One LSTM layer. A memory vector is its hidden state followed by its cell state."""

    def __init__(self, inputs: int, memory_size: int) -> None:
        super().__init__()
        self.size, self.width = memory_size, memory_size // 2
        self.lstm = nn.LSTM(inputs, self.width, batch_first=True)
        for name, parameter in self.lstm.named_parameters():
            for gate, values in enumerate(parameter.detach().chunk(4)):
                if name.startswith("weight"):
                    nn.init.xavier_uniform_(values)
                else:
                    values.fill_(1.0 if gate == 1 else 0.0)  # a forget-gate bias of 1

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A deep copy scatters the weights, which cuDNN would then gather at every call."""
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.lstm.flatten_parameters()

    def forward(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Run each row of `memory` over an equal share of `features`; return outputs and memory."""
        sequences = features.unflatten(0, (len(memory), -1))
        if features.is_cpu and sequences.shape[1] <= _MAX_UNFUSED_LENGTH:
            return self._step_by_step(sequences, memory)
        hidden, cell = (half.contiguous() for half in memory.unsqueeze(0).chunk(2, dim=2))
        outputs, state = self.lstm(sequences, (hidden, cell))
        return outputs.flatten(0, 1), torch.cat(state, dim=2).squeeze(0)

    def along(self, features: Tensor, buffer: UpdateBuffer) -> Tensor:
        """The output at every row, each trajectory run from the memory stored at its start."""
        trajectories = buffer.trajectories()
        sizes, starts, device = trajectories.lengths + 1, trajectories.starts, features.device
        longest = int(sizes.max())
        padded = (starts[:, None] + np.arange(longest)).clip(max=len(features) - 1).ravel()
        memory = buffer.whole()[keys.MEMORY][upload(starts, device)]
        outputs, _ = self.forward(features[upload(padded, device)], memory)
        real = np.repeat(np.arange(len(sizes)) * longest, sizes) + positions_within(sizes)
        return outputs[upload(real, device)]

    def _step_by_step(self, sequences: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        input_weights, hidden_weights, input_bias, hidden_bias = self.lstm.parameters()
        hidden, cell = memory.chunk(2, dim=1)
        outputs = []
        projections = functional.linear(sequences, input_weights, input_bias + hidden_bias)
        for projection in projections.unbind(1):
            gates = torch.addmm(projection, hidden, hidden_weights.t())
            input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            outputs.append(hidden := output_gate.sigmoid() * cell.tanh())
        return join(outputs).view(-1, self.width), torch.cat([hidden, cell], dim=1)


class RecurrentState:
    """Runs a `Memory` that does not act, such as a critic's, with each agent's own history."""

    def __init__(self, memory: Memory | None, key: keys.Key) -> None:
        self._memory, self._key = memory, key
        self._latest: dict[int, Tensor] = {}  # by agent, from one call to the next

    @torch.no_grad()
    def fill(self, buffer: UpdateBuffer, features: Tensor) -> Tensor:
        """The output at every row. The memory that went into each is stored under the key."""
        if self._memory is None:
            return features
        trajectories = buffer.trajectories()
        rows, starts = len(features), trajectories.starts
        # `after` has the state after each row, then a row of zeros, then the carried states.
        blank = features.new_zeros(rows + 1, self._memory.size)
        after = torch.cat([blank, *(state.unsqueeze(0) for state in self._latest.values())])
        latest = {agent: (rows + 1 + index, 0) for index, agent in enumerate(self._latest)}
        source, first_depths = np.arange(-1, rows - 1), []
        agents, firsts = (
            trajectories.rows[key][starts].tolist() for key in (keys.AGENT, keys.FIRST)
        )
        spans = zip(agents, firsts, starts.tolist(), trajectories.lengths.tolist(), strict=True)
        for agent, first, start, length in spans:
            source[start], depth = (rows, 0) if first else latest.get(agent, (rows, 0))
            first_depths.append(depth)
            latest[agent] = start + length - 1 if length else source[start], depth + length

        # Rows equally deep into their episodes do not depend on each other, so they go together.
        sizes = trajectories.lengths + 1
        depths = np.repeat(first_depths, sizes) + positions_within(sizes)
        order = upload(np.argsort(depths, kind="stable"), features.device)
        sources = upload(source, features.device)
        for level in order.split(np.bincount(depths).tolist()):
            after[level] = self._memory.forward(features[level], after[sources[level]])[1]
        self._latest = {agent: after[row].clone() for agent, (row, _) in latest.items()}
        buffer.set_column(self._key, after[sources])
        return after[:rows, : self._memory.width]
