"""A reward for ending episodes as the examples end (Mellor et al., 2019). It sees no actions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from envs_api.specs import BehaviorSpec
from envs_api.steps import as_values
from trainers.engine.adam import Adam
from trainers.engine.context import Context
from trainers.engine.step import Results, Step, Tensors
from trainers.experience import keys
from trainers.experience.batch import Batch
from trainers.experience.device import upload
from trainers.experience.keys import Key
from trainers.experience.trajectory import Trajectories
from trainers.maths.losses import binary_cross_entropy
from trainers.networks.body import Body
from trainers.networks.layers import apply_spectral_norm, xavier_dense
from trainers.networks.preprocessing import Normalizer, ObservationPreprocessor, View, as_floats
from trainers.rewards.signal import RewardSignal
from trainers.settings.rewards import DiscriminatorSettings, Payment

_CAPACITY = 128  # of the buffer of recent final observations, and of the reservoir
_BATCH = 16  # from each of those two


class OutcomeBuffer(nn.Module):
    """Final observations, a table for each sensor. The first `count` rows are filled."""

    count: Tensor

    def __init__(self, tables: Sequence[Tensor], *, given: bool) -> None:
        """Tables that are not `given` start empty, and are saved with the run."""
        super().__init__()
        self._spare, saved = int(not given), not given
        self.register_buffer("count", torch.tensor(len(tables[0]) * given), persistent=saved)
        for index, table in enumerate(tables):
            self.register_buffer(f"sensor_{index}", table, persistent=saved)

    @property
    def tables(self) -> list[Tensor]:
        return list(self.buffers())[1:]

    def add(self, observations: Sequence[Tensor], *, reservoir: bool) -> None:
        """Overwrite the oldest rows, or use reservoir sampling over all rows ever added."""
        size = len(self.tables[0]) - 1  # the last row takes what is not kept
        numbers = self.count + torch.arange(len(observations[0]), device=self.count.device)
        rows = numbers % size
        if reservoir:
            draws = (torch.rand(len(rows), device=rows.device) * numbers).long().clamp(max=size)
            rows = torch.where(numbers < size, rows, draws)
        for table, values in zip(self.tables, observations, strict=True):
            table[rows] = values
        self.count += len(rows)

    def sample(self, size: int) -> list[Tensor]:
        filled = self.count.clamp(1, len(self.tables[0]) - self._spare)
        rows = torch.randint(2**30, (size,), device=filled.device) % filled
        return [as_floats(table.index_select(0, rows)) for table in self.tables]


class Discriminator(RewardSignal):
    settings: DiscriminatorSettings

    def __init__(self, context: Context, settings: DiscriminatorSettings) -> None:
        super().__init__(context, settings)
        examples = context.demo_cache.outcomes(settings, context.spec)
        self._keys = [keys.observation(index) for index in examples]
        sensors = tuple(context.spec.observations[index] for index in examples)
        input_spec = BehaviorSpec(sensors, context.spec.actions)
        self.senses = ObservationPreprocessor(input_spec, settings.network_settings)
        for normalizer, values in zip(self.senses.normalizers, examples.values(), strict=True):
            if isinstance(normalizer, Normalizer):
                normalizer.update(as_values(values))
        self.body = Body(input_spec, settings.network_settings, recurrent=False)
        self.verdict = xavier_dense(self.body.size, 1)
        apply_spectral_norm(self)
        self.optimizer = Adam(self.parameters(), settings.learning_rate, momentum=0.5)
        self.examples = OutcomeBuffer([torch.from_numpy(v) for v in examples.values()], given=True)
        # Without the reservoir it would forget earlier policies, and the agent would cycle.
        self.latest, self.earlier = (
            OutcomeBuffer(
                [torch.from_numpy(np.zeros((_CAPACITY + 1, *s.shape), s.dtype)) for s in sensors],
                given=False,
            )
            for _ in range(2)
        )
        self._step = Step(self._gradient_step, context.compute)

    def reward(self, batch: Tensors) -> Tensor:
        after = self._score(batch, keys.following)
        if self.settings.payment is Payment.CHANGE:
            return after - self._score(batch, Key)
        return after * (batch[keys.TERMINATED] | batch[keys.TRUNCATED])

    def observe(self, trajectories: Trajectories) -> None:
        if len(finals := trajectories.closings[trajectories.ends_episode][-_CAPACITY:]):
            columns = [
                upload(trajectories.rows[k][finals], self.context.device) for k in self._keys
            ]
            self.latest.add(columns, reservoir=False)
            self.earlier.add(columns, reservoir=True)

    def learn(self, batch: Batch) -> None:
        """Final observations are too rare in a batch, so it trains on its own buffers."""
        self.context.metrics.add(self._step())

    def _score(self, batch: Tensors, view: View) -> Tensor:
        return self._logits([as_floats(batch[view(key)]) for key in self._keys]).sigmoid()

    def _logits(self, observations: Sequence[Tensor]) -> Tensor:
        logits: Tensor = self.verdict(self.body.encode(self.senses(observations)))
        return logits.squeeze(1)

    def _gradient_step(self) -> Results:
        samples = [self.examples.sample(2 * _BATCH)]
        samples += (outcomes.sample(_BATCH) for outcomes in (self.latest, self.earlier))
        inputs = [torch.cat(sensor) for sensor in zip(*samples, strict=True)]
        self.train()  # updates the spectral norms' estimates
        wanted, produced = self._logits(inputs).chunk(2)
        self.eval()
        loss = (binary_cross_entropy(wanted, 1) + binary_cross_entropy(produced, 0)).mean()
        self.optimizer.minimise(loss * (self.latest.count > 0))
        return {
            "Losses/Discriminator Loss": loss,
            "Policy/Discriminator Example Score": wanted.sigmoid().mean(),
            "Policy/Discriminator Agent Score": produced.sigmoid().mean(),
        }
