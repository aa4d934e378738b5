"""Loading weights into an algorithm, and saying exactly what was and was not loaded."""

import logging
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress

import attrs
import torch
from torch import Tensor, nn

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec
from trainers.algorithms import ALGORITHMS
from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.xqc import XQC
from trainers.networks.actor import RAW_RANGE, Actor
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.network import ActionMean
from trainers.settings.source import read_file
from trainers.storage.checkpoints import Checkpoint
from trainers.storage.layout import CONFIGURATION
from trainers.storage.starting import Start

log = logging.getLogger(__name__)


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


def require_branches(checkpoint: Checkpoint, spec: BehaviorSpec) -> None:
    """Of ML-Agents' checkpoints, whose joined logits would fit any branches of the same sum."""
    agent = list(spec.actions.branches)
    if (stored := checkpoint.state.get("branches", agent)) != agent:
        raise TiltyardError(
            f"{checkpoint.path} was trained with the branches {stored}, not {agent} as the agent "
            "has. Restore the agent's actions, or start a new run."
        )


def inherit_settings(
    settings: BehaviorSettings, checkpoint: Checkpoint, spec: BehaviorSpec
) -> BehaviorSettings:
    """Keep what gives stored tensors their meaning: the signals' order, the actor's layers, and
    the actions' units.
    """
    require_branches(checkpoint, spec)
    signals = settings.reward_signals
    kept = {name: signals[name] for name in _signal_order(checkpoint) if name in signals}
    settings = attrs.evolve(settings, reward_signals=kept | signals)
    network = settings.network_settings
    if network.batch_norm is None:
        is_normed = "algorithm.actor.body.dense.0.variance" in checkpoint.tensors
        if is_normed != (settings.trainer_type == "xqc" and not network.memory):
            network = attrs.evolve(network, batch_norm=is_normed)
    stored = checkpoint.state.get("network_settings", {})
    network = attrs.evolve(network, action_modes=network.action_modes or stored.get("action_modes"))
    settings = attrs.evolve(settings, network_settings=network)
    trained_with = ActionMean(
        stored.get("action_mean") or _usual_mean(checkpoint.state["trainer_type"])
    )
    stated = network.action_mean
    wanted = _usual_mean(settings.trainer_type) if stated is ActionMean.AUTO else stated
    if trained_with is wanted or not spec.actions.continuous:
        return settings
    if stated is not ActionMean.AUTO:
        raise TiltyardError(
            f"{checkpoint.path} was trained with `action_mean: {trained_with}`. Set that again."
        )
    network = attrs.evolve(settings.network_settings, action_mean=trained_with)
    return attrs.evolve(settings, network_settings=network)


def _usual_mean(trainer: str) -> ActionMean:
    return ActionMean.TANH if ALGORITHMS.get(trainer, Algorithm).squashed else ActionMean.LINEAR


def _signal_order(checkpoint: Checkpoint) -> list[str]:
    """0.1 left it out of its checkpoints, but the run's configuration has it."""
    state = checkpoint.state
    if checkpoint.path and "behavior" in state and "reward_signals" not in state:
        with suppress(TiltyardError, KeyError, TypeError, AttributeError):
            run = read_file(checkpoint.path.resolve().parent.parent / CONFIGURATION)
            behavior = run["behaviors"].get(state["behavior"]) or run["default_settings"]
            state["reward_signals"] = list(behavior["reward_signals"])
    return list(state.get("reward_signals", []))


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


def _add_action_effect(weights: dict[str, Tensor], dreamer: nn.Module) -> None:
    """0.1's Dreamer had none. A new one adds nothing to predictions, and its moments come last."""
    for name, tensor in dreamer.state_dict().items():
        if name.startswith("effect."):
            weights[name] = tensor
        elif name.startswith("model_optimizer.") and name.endswith("_moment") and name in weights:
            weights[name] = nn.functional.pad(weights[name], (0, len(tensor) - len(weights[name])))


def restore_networks(
    networks: nn.Module, start: Start, settings: BehaviorSettings, *, training: bool
) -> None:
    """All of an algorithm from the same algorithm, and otherwise only what all of them share."""
    checkpoint, resuming = start
    source, trainer = str(checkpoint.path), checkpoint.state["trainer_type"]
    weights = checkpoint.part("algorithm")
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
        if isinstance(networks, XQC):  # a trained actor needs no holding back
            networks.novelty.zero_()
    elif trainer == "dreamer" and not any(name.startswith("effect.") for name in weights):
        _add_action_effect(weights, networks)
    if set(_signal_order(checkpoint)) - settings.reward_signals.keys():
        # Their heads' moments would go to whichever signals took their places.
        mixed = "optimizer.", "critic_optimizer."
        weights = {name: tensor for name, tensor in weights.items() if not name.startswith(mixed)}
    if not resuming and isinstance(actor := networks.get_submodule("actor"), Actor):
        _fit_deviation(weights, actor, was_squashed=_usual_mean(trainer) is ActionMean.TANH)
    restore_weights(networks, weights, source, resuming=resuming)


def _listed(parts: Iterable[str]) -> str:
    return ", ".join(parts) or "nothing"
