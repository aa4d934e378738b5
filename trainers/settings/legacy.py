"""The formats of ML-Agents before 0.19, rewritten as today's."""

import logging
from collections.abc import Mapping
from typing import Any

from trainers.settings.behavior import BehaviorSettings
from trainers.settings.fields import settings_of
from trainers.settings.hyperparameters import HYPERPARAMETERS
from trainers.settings.run import RunSettings
from trainers.settings.source import Section, SettingsError
from trainers.settings.values import read_bool

log = logging.getLogger(__name__)

_NETWORK = ("normalize", "hidden_units", "num_layers", "vis_encode_type")
_MEMORY = ("sequence_length", "memory_size")
_SAMPLER_TYPE = ("sampler-type", "sampler_type")


class CompleteBehavior(Section):
    """A behavior that has its defaults already, and takes nothing from `default_settings`."""


def upgrade(file: Section) -> Section:
    """`file` in today's structure. A file that is already so comes back unchanged."""
    sections = [value for value in file.values() if isinstance(value, Section)]
    if not file.keys() & settings_of(RunSettings):
        # Up to 0.16 trainers, curricula and samplers each had a file of their own.
        if any("trainer" in section for section in sections):
            return _upgrade_trainers(file)
        if any("thresholds" in section for section in sections):
            file = Section({"curriculum": file}, file.place)
        elif any(section.keys() & _SAMPLER_TYPE for section in sections):
            file = Section({"parameter_randomization": file}, file.place)
    parameters = Section(place=file.place)
    for key, convert in (("curriculum", _curricula), ("parameter_randomization", _samplers)):
        if old := file.pop(key, None):
            parameters.update(convert(_section(old, file.place_of(key), key)))
    if parameters:
        file["environment_parameters"] = {
            **parameters,
            **(file.get("environment_parameters") or {}),
        }
    return file


def _section(value: Any, place: str, name: str) -> Section:
    if value is not None and not isinstance(value, Mapping):
        raise SettingsError(f"{place}: {name} must be a section of indented `key: value` lines.")
    return Section(value, place)


def _upgrade_trainers(file: Section) -> Section:
    log.warning("%s is in the format of ML-Agents 0.16 or older, and is read as such.", file.place)
    default = _section(file.get("default"), file.place_of("default"), "default")
    behaviors = Section(place=file.place)
    dropped: dict[tuple[str, str], None] = {}  # an ordered set
    for name, own in file.items():
        flat, own = Section(default), _section(own, file.place_of(name), name)
        for key, value in own.items():
            flat.put(key, value, own.place_of(key))
        behavior, unused = _upgrade_behavior(flat, name, file.place_of(name))
        behaviors.put(name, behavior, file.place_of(name))
        dropped.update({(flat.place_of(key), key): None for key in unused})
    for place, key in dropped:
        log.warning(
            "%s: '%s' has no counterpart for this trainer today, and is ignored.", place, key
        )
    upgraded = Section({"behaviors": behaviors}, file.place)
    if "default" in behaviors:
        upgraded["default_settings"] = behaviors.pop("default")
    return upgraded


def _upgrade_behavior(flat: Section, name: str, place: str) -> tuple[Section, list[str]]:
    trainer = str(flat.get("trainer", "")).lower()
    if trainer not in ("ppo", "sac"):
        remedy = "Write `trainer: ppo` or `trainer: sac`."
        if trainer.endswith("_bc"):
            remedy = "Cloning is now `trainer_type: bc` with `behavioral_cloning.demo_path`."
        raise SettingsError(
            f"{flat.places.get('trainer', place)}: {name}.trainer is '{trainer}', which cannot be "
            f"carried over from the old format. {remedy}"
        )
    try:
        recurrent = read_bool(flat.get("use_recurrent", False))
    except ValueError as error:
        raise SettingsError(f"{flat.place_of('use_recurrent')}: use_recurrent {error}") from error
    behavior = CompleteBehavior(flat.pick(settings_of(BehaviorSettings)))
    hyperparameters, network = flat.pick(settings_of(HYPERPARAMETERS[trainer])), flat.pick(_NETWORK)
    used = {*behavior, *hyperparameters, *_NETWORK, *_MEMORY, "trainer", "use_recurrent"}
    if recurrent:
        network["memory"] = flat.pick(_MEMORY)
    behavior.update(trainer_type=trainer, hyperparameters=hyperparameters, network_settings=network)
    return behavior, [key for key in flat if key not in used]


def _samplers(old: Section) -> dict[str, Section]:
    samplers = {}
    for name in (name for name in old if name != "resampling-interval"):
        arguments = _section(old[name], old.place_of(name), name)
        kinds = [arguments.pop(key) for key in _SAMPLER_TYPE if key in arguments]
        sampler = {"sampler_type": kinds[0] if kinds else None, "sampler_parameters": arguments}
        samplers[name] = Section(sampler, old.place_of(name))
    return samplers


def _curricula(old: Section) -> dict[str, Section]:
    curricula = {}
    for behavior, plan in old.items():
        plan = _section(plan, old.place_of(behavior), behavior)
        thresholds = plan.get("thresholds")
        parameters = _section(plan.get("parameters"), plan.place_of("parameters"), "parameters")
        shared = {"behavior": behavior, "min_lesson_length": 1, "signal_smoothing": False}
        shared.update(plan.pick(("measure", "min_lesson_length", "signal_smoothing")))
        for name, levels in parameters.items():
            place = parameters.place_of(name)
            listed = isinstance(thresholds, list) and isinstance(levels, list)
            if not listed or len(levels) != len(thresholds or ()) + 1:
                raise SettingsError(f"{place}: {name} needs one more value than `thresholds` has.")
            criteria = [shared | {"threshold": threshold} for threshold in thresholds or ()]
            lessons = [
                {"name": f"Lesson{number}", "value": level, "completion_criteria": until}
                for number, (level, until) in enumerate(zip(levels, [*criteria, None], strict=True))
            ]
            curricula[name] = Section({"curriculum": lessons}, place)
    return curricula
