"""Fitting stored weights to more sensors and actions, so that the policy acts as it did.

New inputs get weights of 0. A new choice copies the mean of its branch's others, less a margin.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate

import torch
from torch import Tensor, nn

from trainers.algorithms.parts.critic_inputs import CriticInputs
from trainers.algorithms.parts.restoring import StoredWeights
from trainers.networks.actor import Actor
from trainers.networks.attention import ENTITY_WIDTH
from trainers.networks.batch_norm import NormedStack
from trainers.networks.body import Body, ObservationEncoder
from trainers.networks.categorical_critic import CategoricalCritic
from trainers.networks.preprocessing import Normalizer
from trainers.storage.growth import Growth

_MARGIN = 9.0  # in logits: a new choice is made about once in 10,000 steps, or less often
_OF_A_SENSOR = re.compile(r"(\.(?:normalizers|encoders)\.)(\d+)(?=\.)")
_OF_A_BRANCH = re.compile(r"(\.chain\.\w+\.)(\d+)(?=\.)")

Fill = float | Callable[[Tensor], Tensor]


def grown(stored: StoredWeights, networks: nn.Module, growth: Growth) -> StoredWeights:
    """A network that still does not fit is left to `restore_weights`."""
    parts = {name.partition(".")[0] for name in stored.tensors}
    optimizers = (part for part in parts if part.endswith("optimizer"))
    kept = stored.without("signals", "magnet", *optimizers)
    weights = _Weights(kept.tensors, networks.state_dict(), growth)
    actor = networks.get_submodule("actor")
    assert isinstance(actor, Actor)
    critics_own = next(
        (m.encoder for m in networks.children() if isinstance(m, CriticInputs)), None
    )
    for name, module in networks.named_modules(remove_duplicate=False):
        if isinstance(module, Normalizer):
            weights.grow_normalizer(name)
        elif isinstance(module, Body):
            weights.grow_body(name, module)
        elif isinstance(module, ObservationEncoder):
            weights.grow_entities(name, module)
        elif isinstance(module, CategoricalCritic):
            weights.grow_critic(name, module, actor.body, critics_own)
    weights.grow_actions(actor)
    weights.grow_temperatures()
    return replace(stored, tensors=weights.tensors)


def _mean_row(rows: Tensor) -> Tensor:
    return rows.mean(dim=0, keepdim=True)


class _Weights:
    def __init__(self, stored: dict[str, Tensor], fresh: dict[str, Tensor], growth: Growth) -> None:
        self._growth, self._fresh, self._actions = growth, fresh, growth.new.actions
        self._had_entities = any(sensor.is_entities for sensor in growth.old.observations)
        self._parts = {name.partition(".")[0] for name in stored}
        self.tensors = stored
        self._renumber(_OF_A_SENSOR, growth.sensors)
        self._renumber(_OF_A_BRANCH, growth.branches)

    def grow_normalizer(self, name: str) -> None:
        """`squares` of 0 has it take a value's statistics from the first that it sees."""
        sensor = int(name.rpartition(".")[2]) if ".normalizers." in name else -1
        if (kept := self._growth.values.get(sensor)) is not None:
            size = self._growth.new.observations[sensor].shape[0]
            for key, fill in {"mean": 0, "squares": 0, "shift": 0, "scale": 1}.items():
                self._widen(f"{name}.{key}", 0, kept, size, fill)

    def grow_body(self, name: str, body: Body) -> None:
        encoder = body.encoder
        first = next((layer for layer in body.dense if isinstance(layer, nn.Linear)), None)
        if first is not None:
            has_actions = first.in_features == encoder.size + self._actions.continuous
            kept = self._columns(encoder)
            kept += [encoder.size + c for c in self._growth.continuous] * has_actions
            self._grow_inputs(f"{name}.dense", body.dense, kept, first.in_features)
        goals = self._columns_of(encoder, encoder.goals)
        self._widen(f"{name}.hyper.generate.0.weight", 1, goals, encoder.goal_size)

    def grow_entities(self, name: str, encoder: ObservationEncoder) -> None:
        if encoder.entities is not None and not self._had_entities:
            self._take_fresh(lambda key: key.startswith(f"{name}.entities."))
        elif encoder.entities is not None:
            kept = self._columns_of(encoder, encoder.fixed)
            self._widen(f"{name}.entities.own.0.weight", 1, kept, encoder.size - ENTITY_WIDTH)

    def grow_critic(
        self, name: str, critic: CategoricalCritic, body: Body, own: ObservationEncoder | None
    ) -> None:
        kept, size = self._columns(body.encoder), body.encoder.size
        for columns, width in (
            (range(body.size), body.size) if body.memory else ([], 0),
            (self._columns(own), own.size) if own else ([], 0),
            (self._growth.continuous, self._actions.continuous),
        ):
            kept, size = kept + [size + column for column in columns], size + width
        self._grow_inputs(f"{name}.dense", critic.dense, kept, size)
        for key in (key for key in list(self.tensors) if key.startswith(f"{name}.heads.")):
            by_choice = self.tensors[key].unflatten(
                0, (max(self._growth.old.actions.choices, 1), -1)
            )
            if self._growth.branches:
                self.tensors[key] = self._with_new_choices(by_choice).flatten(0, 1)
            elif self._actions.branches:
                sizes, others = self._actions.branches, torch.zeros_like(by_choice)
                rows = [by_choice] * sizes[0] + [others] * sum(sizes[1:])
                self.tensors[key] = torch.cat(rows).flatten(0, 1)

    def grow_actions(self, actor: Actor) -> None:
        growth, size = self._growth, self._actions.continuous
        if not growth.continuous:
            self._take_fresh(
                lambda key: key.startswith(("actor.mean.", "actor.log_std", "actor.modes."))
            )
        modes = actor.modes.count if actor.modes else 0
        by_mode = [mode * size + column for mode in range(modes) for column in growth.continuous]
        for key in ("weight", "bias"):
            for head, kept, rows in (
                ("mean", growth.continuous, size),
                ("modes.offsets", by_mode, modes * size),
            ):
                if not kept and (name := f"actor.{head}.{key}") in self.tensors:
                    self.tensors[name] = self.tensors[name][:0]
                self._widen(f"actor.{head}.{key}", 0, kept, rows)
            self._widen(f"actor.log_std.{key}", 0, growth.continuous, size, _mean_row)
        self._widen("actor.log_std", 1, growth.continuous, size, torch.mean)
        if self._actions.branches:
            self._grow_choices(actor)

    def grow_temperatures(self) -> None:
        """A fresh coefficient would be large enough to trade the policy's skill for entropy."""
        growth, first = self._growth, int(self._actions.continuous > 0)
        kept = [0] * bool(growth.continuous) + [first + place for place in growth.branches]
        self._widen("temperatures.logs", 0, kept, first + len(self._actions.branches), torch.mean)

    def _grow_choices(self, actor: Actor) -> None:
        growth, sizes = self._growth, self._actions.branches
        for key, margin in {"weight": 0.0, "bias": _MARGIN}.items():
            stored = (
                [self.tensors.pop(f"actor.logits.{key}")]
                if f"actor.logits.{key}" in self.tensors
                else []
            )
            stored = stored or [
                self.tensors[n]
                for b in growth.branches
                if (n := f"actor.chain.heads.{b}.{key}") in self.tensors
            ]
            empty = torch.zeros((0, actor.body.size) if key == "weight" else 0)
            rows = self._with_new_choices(torch.cat(stored) if stored else empty, margin)
            if actor.chain is None:
                self.tensors[f"actor.logits.{key}"] = rows
            else:
                self.tensors |= {
                    f"actor.chain.heads.{b}.{key}": own for b, own in enumerate(rows.split(sizes))
                }
        for was, place in enumerate(growth.branches):
            kept = range(growth.old.actions.branches[was])
            self._widen(f"actor.chain.embeddings.{place}.weight", 1, kept, sizes[place])
        self._take_fresh(lambda key: key.startswith("actor.chain."))

    def _with_new_choices(self, rows: Tensor, margin: float = 0.0) -> Tensor:
        """Of a tensor with a row for each choice."""
        growth, parts = self._growth, []
        if len(rows) != growth.old.actions.choices:
            return rows
        own = (
            dict(zip(growth.branches, rows.split(growth.old.actions.branches), strict=False))
            if len(rows)
            else {}
        )
        for place, size in enumerate(self._actions.branches):
            known = own.get(place, rows.new_zeros((1, *rows.shape[1:])))
            parts += [known, *[_mean_row(known) - margin] * (size - len(known))]
        return torch.cat(parts)

    def _columns(self, encoder: ObservationEncoder) -> list[int]:
        """The places in its output of all that it gave before."""
        pooled = range(encoder.size - ENTITY_WIDTH, encoder.size)
        has_entities = encoder.entities is not None and self._had_entities
        return self._columns_of(encoder, encoder.fixed) + list(pooled) * has_entities

    def _columns_of(self, encoder: ObservationEncoder, sensors: Sequence[int]) -> list[int]:
        starts = dict(
            zip(sensors, accumulate((encoder.sizes[s] for s in sensors), initial=0), strict=False)
        )
        columns = []
        for sensor in (sensor for sensor in self._growth.sensors if sensor in starts):
            whole = range(encoder.sizes[sensor])
            kept = whole if sensor in encoder.custom else self._growth.values.get(sensor, whole)
            columns += [starts[sensor] + column for column in kept]
        return columns

    def _grow_inputs(self, name: str, stack: nn.Module, kept: Sequence[int], size: int) -> None:
        if is_normed := isinstance(stack, NormedStack):
            for key, fill in {"weight": 1, "mean": 0, "variance": 1}.items():
                self._widen(f"{name}.0.{key}", 0, kept, size, fill)
        self._widen(f"{name}.{int(is_normed)}.weight", 1, kept, size)

    def _widen(self, name: str, axis: int, kept: Sequence[int], size: int, fill: Fill = 0) -> None:
        stored = self.tensors.get(name)
        if stored is not None and stored.shape[axis] == len(kept):
            wider = stored.new_empty((*stored.shape[:axis], size, *stored.shape[axis + 1 :]))
            wider[...] = fill(stored) if callable(fill) else fill
            self.tensors[name] = wider.index_copy_(
                axis, torch.tensor(kept, dtype=torch.long), stored
            )

    def _renumber(self, pattern: re.Pattern[str], places: Sequence[int]) -> None:
        def moved(match: re.Match[str]) -> str:
            return f"{match[1]}{places[int(match[2])]}"

        self.tensors = {pattern.sub(moved, name): tensor for name, tensor in self.tensors.items()}
        self._take_fresh(lambda key: bool((m := pattern.search(key)) and int(m[2]) not in places))

    def _take_fresh(self, is_wanted: Callable[[str], bool]) -> None:
        for name, tensor in self._fresh.items():
            if name.partition(".")[0] in self._parts and is_wanted(name):
                self.tensors.setdefault(name, tensor.cpu().clone())
