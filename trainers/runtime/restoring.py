"""Loading weights into an algorithm, and saying exactly what was and was not loaded."""

import logging
from collections.abc import Iterable, Mapping

from torch import Tensor, nn

from envs_api.errors import TiltyardError

log = logging.getLogger(__name__)


def _part_of(name: str) -> str:
    """The unit in which a tensor is restored: a network, a value head, an optimiser or a signal."""
    path = name.split(".")
    if path[1:2] == ["heads"]:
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
    network.load_state_dict(
        {k: v for part in restored for k, v in offered[part].items()}, strict=False
    )
    log.info("Restored from %s: %s. Starting fresh: %s.", source, _listed(restored), _listed(fresh))
    if unused := offered.keys() - wanted.keys():
        log.warning(
            "%s also holds %s, which this run has no use for.", source, _listed(sorted(unused))
        )


def _listed(parts: Iterable[str]) -> str:
    return ", ".join(parts) or "nothing"
