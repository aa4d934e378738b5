"""The preset that `auto` chooses. It goes by what a game is like, and never by its name."""

import math
from collections.abc import Mapping
from typing import Any

from envs_api.specs import BehaviorSpec
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.fields import settings_of
from trainers.settings.hyperparameters import HYPERPARAMETERS
from trainers.settings.network import VisualEncoder
from trainers.settings.pacing import affordable_steps, overlap
from trainers.settings.presets import COMMON, read_preset, trainer_of
from trainers.settings.rewards import DemonstrationSource, GAILSettings
from trainers.settings.run import EnvSettings
from trainers.settings.sizing import is_endless, sized
from trainers.settings.source import merge
from trainers.settings.structure import Structurer, trainers_for
from trainers.settings.survey import Machine, Survey

_PLENTY = 2_000_000  # steps. With so many, PPO's cheap updates get as far, and sooner
_FEW_STEPS = 200_000  # up to which replaying a camera's images is worth a CPU's time
_MANY_AGENTS = 512  # that decide at once
_MOST_WORK = 400_000  # multiplications in a row's encoders, beyond which they slow a CPU down
_MOST_CHOICES = 256  # since xqc's critics give a distribution for each
_MANY_ACTIONS = 32  # continuous ones
_FEW_INPUTS = 32  # with the actions
_MOST_CELLS = 200  # for the grid encoder on a CPU, since its dense layer grows with them
_CAMERA_SIDE = 20  # the least. A smaller image is a grid, in which every cell counts
_LONGEST_SIDE = 100  # of an image. The usual encoders were made for 84
_PROBE_STEPS = 2000  # as many as xqc's warm-up
PROBE_EXCHANGES = 16  # the fewest, or each of many agents would have no history
_LEARNED_SIGNALS = "gail", "curiosity", "rnd", "discriminator"


def atari_preprocessing(env: EnvSettings) -> dict[str, Any]:
    """That of Mnih et al. (2015), whose wrapper skips the frames in place of the emulator."""
    wrappers: Any = {"AtariPreprocessing": {}}, {"FrameStackObservation": {"stack_size": 4}}
    return {"wrappers": wrappers, "env_args": ("frameskip=1", *(env.env_args or ()))}


def probe_steps(behavior: BehaviorSettings, survey: Survey) -> int:
    """How many random steps to spend on finding out whether it needs memory."""
    is_stated = "memory" in behavior.stated.get("network_settings", {}) or behavior.init_path
    sensors, steps = survey.spec.observations, behavior.stated.get("max_steps")
    can_tell = all(s.is_vector for s in sensors) and behavior.trainer_type not in ("bc", "dreamer")
    played = max(_PROBE_STEPS, PROBE_EXCHANGES * survey.agents_at_once)
    is_affordable = steps is None or steps >= 10 * played
    return _PROBE_STEPS if can_tell and is_affordable and not is_stated else 0


def choose(
    behavior: BehaviorSettings,
    survey: Survey,
    machine: Machine,
    network: Mapping[str, Any] | None = None,
) -> tuple[BehaviorSettings, list[str]]:
    """Ordinary settings, and the reasons. `network` is that of the weights to start from."""
    stated = behavior.stated
    traits = _traits(behavior, survey, machine, is_new=network is None)
    name, trainer, why = _preset(behavior, survey, traits, network or {})
    chosen = {**read_preset(name, traits), "trainer_type": trainer}
    senses: dict[str, Any] = {"vis_encode_type": _encoder(survey.spec, machine)}
    if any(s.is_image and max(s.shape[1:]) > _LONGEST_SIDE for s in survey.spec.observations):
        senses["image_side"] = _LONGEST_SIDE
    chosen["network_settings"] = network or chosen["network_settings"] | senses
    if network is None and (memory := chosen["network_settings"].get("memory")):
        batch = stated.get("hyperparameters", {}).get("batch_size", math.inf)
        memory["sequence_length"] = min(memory["sequence_length"], batch)
        if trainer == "dreamer":  # which has a memory of its own
            del chosen["network_settings"]["memory"]
    steps = affordable_steps(behavior, survey, trainer)
    chosen, ending = sized(chosen, behavior, survey, machine, steps)
    chosen = merge(chosen, overlap(behavior, survey, machine, trainer))
    tuning, known = chosen.get("hyperparameters", {}), settings_of(HYPERPARAMETERS[trainer])
    chosen["hyperparameters"] = {key: value for key, value in tuning.items() if key in known}
    small = read_preset(COMMON, traits - {"memory"} | {"few_inputs"})["network_settings"] | senses
    signals = {signal: {} for signal in behavior.reward_signals} | chosen.get("reward_signals", {})
    chosen["reward_signals"] = {
        signal: own | ({"network_settings": small} if signal in _LEARNED_SIGNALS else {})
        for signal, own in signals.items()
    }
    if isinstance(gail := behavior.reward_signals.get("gail"), GAILSettings) and trainer != "bc":
        chosen = merge(chosen, _imitation(behavior, gail, trainer))
    settings = Structurer().structure(merge(chosen, stated), BehaviorSettings)
    choice = f"{trainer}, {why}" + f" (the preset {name})" * (name != COMMON)
    return settings, [choice, *_describe(settings, survey), ending]


def _traits(
    behavior: BehaviorSettings, survey: Survey, machine: Machine, *, is_new: bool
) -> set[str]:
    """What a preset's `when` may name."""
    sensors, actions = survey.spec.observations, survey.spec.actions
    pixels = sum(math.prod(sensor.shape) for sensor in sensors if sensor.is_image)
    work = 100 * pixels + 100_000 * sum(s.shape[0] for s in sensors if s.is_entities)
    inputs = sum(s.shape[0] for s in sensors if s.is_vector) + actions.flat_size
    is_guided = (
        behavior.behavioral_cloning or survey.has_rivals or "reward_signals" in behavior.stated
    )
    has_grids = any(sensor.is_image and min(sensor.shape[1:]) < _CAMERA_SIDE for sensor in sensors)
    has_cameras = pixels and not has_grids
    traits = {
        "vectors": any(sensor.is_vector for sensor in sensors),
        "images": pixels,
        "grids": has_grids,
        "cameras": has_cameras,
        "cameras_and_gpu": has_cameras and machine.has_gpu,
        "large_encoder": work > _MOST_WORK and not machine.has_gpu,
        "few_inputs": inputs < _FEW_INPUTS,
        "continuous": actions.continuous,
        "only_continuous": not actions.branches,
        "only_discrete": not actions.continuous,
        "several_branches": len(actions.branches) > 1,
        "memory": behavior.network_settings.memory or (survey.needs_memory and is_new),
        "rivals": survey.has_rivals and behavior.trainer_type != "bc",
        "rnd": "rnd" in behavior.reward_signals,
        # An endless run's bonus would never fade, and one on a camera costs as much as learning.
        "unguided": not (is_guided or is_endless(behavior) or has_cameras),
    }
    return {trait for trait, holds in traits.items() if holds}


def _replays_images(traits: set[str], network: Mapping[str, Any], steps: int) -> bool:
    """Other encoders go to PPO, since some would make replay far too slow."""
    encoder = network.get("vis_encode_type", VisualEncoder.KEYPOINTS)
    if "cameras" not in traits or encoder != VisualEncoder.KEYPOINTS or network.get("encoders"):
        return False
    return "cameras_and_gpu" in traits or 0 < steps <= _FEW_STEPS


def _preset(
    behavior: BehaviorSettings, survey: Survey, traits: set[str], network: Mapping[str, Any]
) -> tuple[str, str, str]:
    """Its name, its trainer, and the reason."""
    if behavior.preset:
        return behavior.preset, behavior.trainer_type, "as stated"
    sensors, actions = survey.spec.observations, survey.spec.actions
    usual = "pixels" if "images" in traits else "high-throughput"
    steps = affordable_steps(behavior, survey, "ppo") or 0
    network = merge(network, behavior.stated.get("network_settings", {}))
    is_replayed = _replays_images(traits, network, steps)
    rules = [
        (survey.in_groups, "groups", "since agents play in groups"),
        (actions.continuous > _MANY_ACTIONS, "many-actions", "since there are so many actions"),
        ("images" in traits and not is_replayed, usual, "since it sees images"),
        (survey.has_rivals, usual, "since opponents change"),
        (steps >= _PLENTY, usual, "since steps are plentiful"),
        (survey.agents_at_once >= _MANY_AGENTS, usual, "since there are so many agents"),
        (any(s.is_entities for s in sensors), usual, "since it has a variable-length sensor"),
        ("memory" in traits, usual, "since memory is slow to learn from replay"),
        (actions.choices > _MOST_CHOICES, usual, "since there are so many choices"),
        (True, "sample-efficient", "which learns the most from each step"),
    ]
    unlikely = "which the stated settings are for"
    fitting = [(name, why) for holds, name, why in rules if holds]
    fitting += [(name, unlikely) for name in (usual, "groups", "offline")]
    is_stated = "trainer_type" in behavior.stated
    possible = [behavior.trainer_type] if is_stated else trainers_for(behavior.stated)
    found = ((name, t, why) for name, why in fitting if (t := trainer_of(name)) in possible)
    name, trainer, why = next(found, (COMMON, possible[0], unlikely))
    return name, trainer, "as stated" if is_stated else why


def _imitation(behavior: BehaviorSettings, gail: GAILSettings, trainer: str) -> dict[str, Any]:
    """The demonstrations behind a `gail` signal are worth replaying and cloning too."""
    signal: dict[str, Any] = {"learning_rate": 1e-3}
    if not gail.use_vail:
        signal |= {"reward_form": "outcome", "network_settings": {"activation": "relu"}}
    chosen: dict[str, Any] = {"reward_signals": {"gail": signal}}
    if trainer != "xqc":
        return chosen
    cloning = {name: getattr(gail, name) for name in settings_of(DemonstrationSource)}
    if "extrinsic" not in behavior.reward_signals:  # so play cannot be seen to have got better
        cloning["steps"] = 50_000
    return chosen | {"behavioral_cloning": cloning}


def _encoder(spec: BehaviorSpec, machine: Machine) -> str:
    sides = [min(s.shape[1:]) for s in spec.observations if s.is_image]
    if not sides:
        return "simple"
    if (side := min(sides)) >= _CAMERA_SIDE:
        return "keypoints"
    if side >= 5 and machine.has_gpu:
        return "match3"
    cells = max(math.prod(s.shape[1:]) for s in spec.observations if s.is_image)
    return "grid" if side >= 5 and cells <= _MOST_CELLS else "fully_connected"


def _describe(settings: BehaviorSettings, survey: Survey) -> list[str]:
    network, tuning = settings.network_settings, settings.hyperparameters
    parts = [f"Layers of {' and '.join(map(str, network.widths))}"]
    sensors = survey.spec.observations
    parts += ["normalised vectors"] * (network.normalize and any(s.is_vector for s in sensors))
    parts += [f"the {network.vis_encode_type} encoder"] * any(s.is_image for s in sensors)
    parts += [f"images shrunk to at most {network.image_side} a side"] * bool(network.image_side)
    parts += ["memory, since earlier steps foretell what the present does not"] * (
        survey.needs_memory and bool(network.memory)
    )
    parts += ["self-play, since there are teams"] * bool(settings.self_play and survey.has_rivals)
    parts += [f"{network.action_modes} modes of action"] * ((network.action_modes or 1) > 1)
    if settings.trainer_type == "bc":
        return [", ".join(parts)]
    pace = f"batches of {tuning.batch_size}"
    if ratio := getattr(tuning, "steps_per_update", None):
        pace = f"an update every {ratio:g} steps"
    if settings.threaded:
        spare = getattr(tuning, "fewest_steps_per_update", None)
        pace += ", and more while it waits for the game" if spare else ", learned beside the game"
    timed = (
        f"A step takes the game {1000 * survey.step_seconds:.2g} ms"
        if survey.step_seconds
        else "The game was not timed"
    )
    return [", ".join(parts), f"{timed}: {pace}"]
