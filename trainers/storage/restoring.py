"""Loading weights into an algorithm, and saying exactly what was and was not loaded."""

import logging
from collections.abc import Iterable, Mapping

from torch import Tensor, nn

from envs_api.errors import TiltyardError
from trainers.settings.behavior import BehaviorSettings
from trainers.storage.starting import Start

log = logging.getLogger(__name__)


def _part_of(name: str) -> str:
    """The unit in which a tensor is restored: a network, a value head, an optimiser or a signal."""
    path = name.split(".")
    if name == "actor.exploration":  # DQN's, which must not stop its actor's going elsewhere
        return name
    if path[1:2] in (["heads"], ["shares"]):
        return ".".join(path[:3])
    if path[0] == "signals":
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


def restore_weights(
    network: nn.Module, stored: Mapping[str, Tensor], source: str, *, resuming: bool
) -> None:
    """Load each part whole or not at all.

    An actor that does not fit is always an error, and so is any network when resuming.
    """
    wanted, offered = _by_part(network.state_dict()), _by_part(stored)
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


def restore_networks(
    networks: nn.Module, start: Start, settings: BehaviorSettings, *, training: bool
) -> None:
    """All of an algorithm from the same algorithm, and otherwise only what all of them share."""
    checkpoint, resuming = start
    source, trainer, weights = (
        str(checkpoint.path),
        checkpoint.state["trainer_type"],
        checkpoint.part("algorithm"),
    )
    same_algorithm = trainer == settings.trainer_type
    if resuming and not same_algorithm:
        raise TiltyardError(
            f"{source} was trained with {trainer}, and cannot be resumed with "
            f"{settings.trainer_type}. Use --initialize-from and a new --run-id."
        )
    activation = checkpoint.state.get("network_settings", {}).get("activation", "swish")
    if activation != settings.network_settings.activation:
        raise TiltyardError(
            f"{source} was trained with `activation: {activation}`. Set that again."
        )
    if not (training and same_algorithm) or (trainer == "bc" and not resuming):
        shared = ("actor.", "signals.") if training else ("actor.",)
        weights = {name: tensor for name, tensor in weights.items() if name.startswith(shared)}
        if training:
            log.info("%s is a %s run, whose critics and optimisers stay behind.", source, trainer)
    restore_weights(networks, weights, source, resuming=resuming)


def _listed(parts: Iterable[str]) -> str:
    return ", ".join(parts) or "nothing"
