"""Whether a checkpoint suits a run's settings, and what it settles of them."""

import logging

import attrs

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec
from trainers.algorithms import ALGORITHMS
from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.parts.restoring import StoredWeights
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.network import ActionMean
from trainers.settings.sensors import with_critic_sensors
from trainers.storage.checkpoints import Checkpoint
from trainers.storage.game_record import GameRecord
from trainers.storage.growth import Interface, growth_between
from trainers.storage.starting import Start

log = logging.getLogger(__name__)


def stored_weights(start: Start) -> StoredWeights:
    checkpoint, resuming = start.checkpoint, start.resuming
    trainer, signals = checkpoint.state["trainer_type"], checkpoint.state.get("reward_signals", [])
    squashed, source = _usual_mean(trainer) is ActionMean.TANH, str(checkpoint.path)
    return StoredWeights(checkpoint.part("algorithm"), source, resuming, trainer, squashed, signals)


def with_growth(start: Start, name: str, now: Interface) -> Start:
    """For --grow."""
    path, record = start.checkpoint.path, GameRecord.of_checkpoint(start.checkpoint)
    if not record:
        raise TiltyardError(
            f"{path} is ML-Agents', and does not name its sensors, so it cannot grow. Take it over "
            "in the old game first, with --initialize-from and a few steps."
        )
    if not record.spec.difference_from(now.spec):
        return start
    try:
        growth = growth_between(Interface(record.spec, record.found), now)
    except TiltyardError as error:
        raise TiltyardError(
            f"{path} cannot grow to fit '{name}': {error}. --grow takes new sensors, values at the "
            "end of a vector, and new actions and choices after the old. Otherwise start afresh."
        ) from None
    log.info("%s grows: %s.", name, growth)
    return start._replace(growth=growth)


def require_fit(start: Start, name: str, settings: BehaviorSettings, spec: BehaviorSpec) -> None:
    """Of all that the tensors' shapes would not show."""
    path, state = start.checkpoint.path, start.checkpoint.state
    stored = BehaviorSpec.from_json(state["spec"]) if "spec" in state else spec
    if not start.growth and (difference := stored.difference_from(spec)):
        how = "use --initialize-from and --grow in a new run" if start.resuming else "add --grow"
        raise TiltyardError(
            f"{path} was trained with {difference} as '{name}' has now. Restore the agent's "
            f"sensors and actions, or if it has only gained some, {how}."
        )
    require_branches(start.checkpoint, spec)
    if start.resuming and state["trainer_type"] != settings.trainer_type:
        raise TiltyardError(
            f"{path} was trained with {state['trainer_type']}, and cannot be resumed with "
            f"{settings.trainer_type}. Use --initialize-from and a new --run-id."
        )
    activation = state.get("network_settings", {}).get("activation", "swish")
    if activation != settings.network_settings.activation:
        raise TiltyardError(f"{path} was trained with `activation: {activation}`. Set that again.")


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
    signals, order = settings.reward_signals, checkpoint.state.get("reward_signals", [])
    kept = {name: signals[name] for name in order if name in signals}
    settings = attrs.evolve(settings, reward_signals=kept | signals)
    network = settings.network_settings
    if network.batch_norm is None:
        is_normed = "algorithm.actor.body.dense.0.variance" in checkpoint.tensors
        if is_normed != ALGORITHMS[settings.trainer_type].has_batch_norm(network):
            network = attrs.evolve(network, batch_norm=is_normed)
    stored = checkpoint.state.get("network_settings", {})
    followed = "action_modes", "image_side"
    network = attrs.evolve(network, **{k: getattr(network, k) or stored.get(k) for k in followed})
    if network.critic_observations is None:
        unseen = tuple(stored.get("critic_observations") or ())
        is_default = not unseen and with_critic_sensors(settings, spec) is settings
        network = network if is_default else attrs.evolve(network, critic_observations=unseen)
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
