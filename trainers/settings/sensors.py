"""The sensors that settings name."""

import attrs

from envs_api.errors import TiltyardError, did_you_mean
from envs_api.specs import BehaviorSpec
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.network import NetworkSettings

_CRITIC = "critic"  # the key under which batched simulators give privileged observations


def sensors_named(spec: BehaviorSpec, key: str, setting: str) -> list[int]:
    """By a number, a name, or the key of a dictionary of sensors."""
    sensors = list(enumerate(spec.observations))
    if found := [i for i, s in sensors if key == str(i) or f"{s.name}.".startswith(f"{key}.")]:
        return found
    known = [sensor.name or str(i) for i, sensor in sensors]
    raise TiltyardError(
        f"network_settings.{setting} has '{key}', which is no sensor's name or number. "
        f"{did_you_mean(key, known)}"
    )


def critic_sensors(spec: BehaviorSpec, network: NetworkSettings) -> set[int]:
    named = network.critic_observations or ()
    found = {i for key in named for i in sensors_named(spec, key, "critic_observations")}
    if found and len(found) == len(spec.observations):
        raise TiltyardError("critic_observations has every sensor. Leave some for the policy.")
    return found


def with_critic_sensors(settings: BehaviorSettings, spec: BehaviorSpec) -> BehaviorSettings:
    """With the default settled. A critic with sensors of its own cannot share the actor's body."""
    network, tuning = settings.network_settings, settings.hyperparameters
    tops = {sensor.name.partition(".")[0] for sensor in spec.observations}
    if network.critic_observations is None and tops > {_CRITIC}:
        network = attrs.evolve(network, critic_observations=(_CRITIC,))
    if not critic_sensors(spec, network):
        return settings
    if getattr(tuning, "shared_critic", False):
        tuning = attrs.evolve(tuning, shared_critic=False)  # type: ignore[call-arg]
    return attrs.evolve(settings, network_settings=network, hyperparameters=tuning)
