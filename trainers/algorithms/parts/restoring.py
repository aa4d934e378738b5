"""Loading stored weights part by part, and saying exactly what was and was not loaded."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from envs_api.errors import TiltyardError
from trainers.networks.actor import RAW_RANGE, Actor

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredWeights:
    tensors: dict[str, Tensor]  # as in the `state_dict` of the algorithm that stored them
    source: str
    resuming: bool  # if not, they only initialise a new run
    trainer_type: str
    squashed: bool  # whether that algorithm's actor is
    reward_signals: list[str]

    def only(self, *parts: str) -> "StoredWeights":
        kept = {name: t for name, t in self.tensors.items() if name.partition(".")[0] in parts}
        return replace(self, tensors=kept)

    def without(self, *parts: str) -> "StoredWeights":
        return self.only(*{name.partition(".")[0] for name in self.tensors}.difference(parts))


def _part_of(name: str) -> str:
    """The unit in which a tensor is restored: a network, a value head, an optimiser or a signal."""
    path = name.split(".")
    if name == "actor.exploration":  # DQN's, which must not stop its actor's going elsewhere
        return name
    if path[1:2] in (["heads"], ["shares"]):
        return ".".join(path[:3])
    if path[0] in ("signals", "scales"):
        return ".".join(path[:3] if path[2] == "optimizer" else path[:2])
    return path[0]


def _by_part(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    parts: dict[str, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        parts.setdefault(_part_of(name), {})[name] = tensor
    return parts


def _misfit(wanted: Mapping[str, Tensor], stored: Mapping[str, Tensor]) -> str | None:
    for name, tensor in wanted.items():
        if name not in stored:
            return f"it lacks {name}"
        if stored[name].shape != tensor.shape:
            return f"its {name} has shape {list(stored[name].shape)}, not {list(tensor.shape)}"
    return next(
        (f"it has {name}, which has no place here" for name in stored if name not in wanted), None
    )


def restore_weights(network: nn.Module, stored: StoredWeights) -> None:
    """Load each part whole or not at all.

    An actor that does not fit is always an error, and so is any network when resuming.
    """
    source, resuming, weights = stored.source, stored.resuming, dict(stored.tensors)
    if not resuming and isinstance(actor := network.get_submodule("actor"), Actor):
        _fit_deviation(weights, actor, was_squashed=stored.squashed)
    wanted, offered = _by_part(network.state_dict()), _by_part(weights)
    restored: list[str] = []
    fresh: list[str] = []
    for part, tensors in wanted.items():
        misfit = _misfit(tensors, offered.get(part, {}))
        optional = part not in offered or not resuming or part.endswith("optimizer")
        if misfit and (part == "actor" or not optional):
            raise TiltyardError(
                f"{source} does not fit the {part} that the settings and the game call for: "
                f"{misfit}. Use the network_settings, sensors and actions that it was trained with."
            )
        if misfit and part in offered:
            log.warning("%s: its %s does not fit and is not loaded: %s.", source, part, misfit)
        (fresh if misfit else restored).append(part)
    # The actor goes last, since a critic that now shares its body may have had another.
    for part in sorted(restored, key="actor".__eq__):
        network.load_state_dict(offered[part], strict=False)
    log.info("Restored from %s: %s. Starting fresh: %s.", source, _listed(restored), _listed(fresh))
    if unused := offered.keys() - wanted.keys():
        log.warning(
            "%s also holds %s, which this run has no use for.", source, _listed(sorted(unused))
        )


def restore_actor(actor: Actor, stored: StoredWeights) -> None:
    restore_weights(nn.ModuleDict({"actor": actor}), stored.only("actor"))


def _fit_deviation(weights: dict[str, Tensor], actor: Actor, *, was_squashed: bool) -> None:
    """Give the stored spread of continuous actions the actor's form, and its units."""
    name, change = "actor.log_std", math.log(RAW_RANGE) * (was_squashed - actor.squashed)
    if isinstance(actor.log_std, nn.Linear) and name in weights:
        weights[f"{name}.bias"] = weights.pop(name)[0]
        weights[f"{name}.weight"] = torch.zeros_like(actor.log_std.weight)
    elif isinstance(actor.log_std, nn.Parameter) and f"{name}.bias" in weights:
        log.info("The stored spread of actions depends on the state, so this one starts fresh.")
        del weights[f"{name}.bias"], weights[f"{name}.weight"]
        weights[name], change = actor.log_std.detach(), 0
    for key in weights.keys() & {name, f"{name}.bias"}:
        weights[key] = weights[key] + change


def _listed(parts: Iterable[str]) -> str:
    return ", ".join(parts) or "nothing"
