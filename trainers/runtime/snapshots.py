"""A self-play behavior's earlier policies, and their ratings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from trainers.settings.behavior import SelfPlaySettings
from trainers.storage.checkpoints import Checkpoint

LATEST = -1  # in place of a snapshot's number: the learner's current weights


@dataclass
class Snapshot:
    weights: dict[str, Tensor]
    elo: float


def elo_change(rating: float, opponent_rating: float, result: float) -> float:
    """For a result of 1, 0.5 or 0, with a K-factor of 1."""
    return result - 1 / (1 + float(10 ** ((opponent_rating - rating) / 400)))


class Snapshots:
    """A ring of `window` copies of an actor, and the clocks that say when to add or swap one."""

    def __init__(self, settings: SelfPlaySettings) -> None:
        self.settings = settings
        self.elo = settings.initial_elo
        self.ring: list[Snapshot] = []
        self.opponent = LATEST
        self.clocks = {"save": 0, "swap": 0, "team": 0}  # steps since each last happened
        self._taken = 0

    def follow(self, actor: nn.Module) -> None:
        """Name the actor whose copies are kept. Its present weights start an empty ring."""
        self._actor = actor
        if not self.ring:
            self.take()

    def elapsed(self, clock: str, steps: int, period: int) -> bool:
        """Advance a clock. If it passes `period`, restart it and say so."""
        self.clocks[clock] += steps
        if self.clocks[clock] <= period:
            return False
        self.clocks[clock] = 0
        return True

    def take(self) -> None:
        weights = {name: tensor.cpu().clone() for name, tensor in self._actor.state_dict().items()}
        place = min(self._taken % self.settings.window, len(self.ring))
        self.ring[place : place + 1] = [Snapshot(weights, self.elo)]
        self._taken += 1

    def draw_opponent(self, random: np.random.Generator) -> None:
        latest = random.random() < self.settings.play_against_latest_model_ratio
        self.opponent = LATEST if latest else int(random.integers(len(self.ring)))

    @property
    def opponent_weights(self) -> dict[str, Tensor]:
        return (
            self._actor.state_dict()
            if self.opponent == LATEST
            else self.ring[self.opponent].weights
        )

    @property
    def opponent_elo(self) -> float:
        return self.elo if self.opponent == LATEST else self.ring[self.opponent].elo

    def charge_opponent(self, change: float) -> None:
        holder = self if self.opponent == LATEST else self.ring[self.opponent]
        holder.elo -= change

    def save_into(self, checkpoint: Checkpoint) -> None:
        for number, snapshot in enumerate(self.ring):
            checkpoint.tensors |= {f"snapshot.{number}.{k}": v for k, v in snapshot.weights.items()}
        checkpoint.state["elo"] = self.elo
        checkpoint.state["snapshots"] = {
            "ratings": [snapshot.elo for snapshot in self.ring],
            "opponent": self.opponent,
            "clocks": dict(self.clocks),
            "taken": self._taken,
        }

    def restore(self, checkpoint: Checkpoint) -> None:
        if (elo := checkpoint.state.get("elo")) is not None:
            self.elo = float(elo)
        state: dict[str, Any] | None = checkpoint.state.get("snapshots")
        if state:
            ratings = state["ratings"][: self.settings.window]
            self.ring = [
                Snapshot(checkpoint.part(f"snapshot.{n}"), r) for n, r in enumerate(ratings)
            ]
            self.opponent = state["opponent"] if state["opponent"] < len(ratings) else LATEST
            self.clocks, self._taken = state["clocks"], state["taken"]
