"""Sections to settings objects and back, with errors that point at the line."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import attrs
import cattrs

from envs_api.errors import did_you_mean
from trainers.settings import python_games, values
from trainers.settings.behavior import BehaviorSettings, SelfPlaySettings
from trainers.settings.fields import REQUIRED, About, InvalidError, Lenient, settings_of
from trainers.settings.hyperparameters import (
    EASY_TO_TRY,
    FOLLOWERS,
    HYPERPARAMETERS,
    RETIRED,
    AsynchronousHyperparameters,
    Hyperparameters,
    ProximalHyperparameters,
)
from trainers.settings.network import ENCODERS, EncoderName, OwnEncoder
from trainers.settings.own_encoders import name_of
from trainers.settings.parameters import SAMPLER_SETTINGS, ParameterSettings, SamplerSettings
from trainers.settings.presets import PRESETS, trainer_of
from trainers.settings.python_games import Arguments, Teams, Wrappers
from trainers.settings.rewards import SIGNAL_SETTINGS, LearnedSignalSettings, SignalSettings
from trainers.settings.run import RunSettings
from trainers.settings.source import Section, SettingsError, merge

log = logging.getLogger(__name__)

T = TypeVar("T")
AUTO = "auto"
_DQN_PLUGIN_KEYS = {
    "exploration_schedule": "exploration falls linearly, over exploration_fraction of the run",
    "exploration_initial_eps": "exploration starts at 1",
    "exploration_final_eps": "exploration_final is stated",
    "gamma": "each reward signal has its own",
}
_UNIONS: tuple[object, ...] = UnionType, Union


class Structurer:
    """Reads one configuration. It knows the key it is at, so that every message can name it."""

    def __init__(self) -> None:
        self._key_path: list[tuple[str, str]] = []  # each key on the way here, and its place
        self._warned: set[tuple[str, str]] = set()
        self._converter = converter = cattrs.BaseConverter(detailed_validation=False)
        when = converter.register_structure_hook_func  # the last one that applies is used
        when(attrs.has, self._object)
        when(lambda kind: get_origin(kind) in _UNIONS, self._union)
        when(lambda kind: getattr(kind, "__origin__", None) is tuple, self._sequence)
        when(lambda kind: getattr(kind, "__origin__", None) is dict, self._named)
        when(lambda kind: kind == dict[str, SignalSettings], self._signals)
        register = converter.register_structure_hook
        register(int, lambda value, _: self._integer(value))
        register(float, lambda value, _: values.read_float(value))
        register(bool, lambda value, _: values.read_bool(value))
        register(str, lambda value, _: values.read_text(value))
        register(StrEnum, lambda value, kind: kind(values.read_choice(value, list(kind))))
        when(lambda kind: kind is EncoderName, lambda v, _: _image_encoder(v))
        when(lambda kind: kind is OwnEncoder, lambda v, _: _own_encoder(v))
        when(lambda kind: kind is Arguments, lambda v, _: python_games.read_arguments(v))
        when(lambda kind: kind is Wrappers, lambda v, _: python_games.read_wrappers(v))
        when(lambda kind: kind is python_games.Bounds, lambda v, _: python_games.read_bounds(v))
        when(lambda kind: kind is Teams, lambda v, _: python_games.read_teams(v))
        register(BehaviorSettings, lambda value, _: self._behavior(value))
        register(ParameterSettings, lambda value, _: self._parameter(value))

    @contextmanager
    def at(self, section: Section, key: str) -> Iterator[None]:
        self._key_path.append((str(key), section.place_of(key)))
        try:
            yield
        except ValueError as error:
            raise SettingsError(f"{self._here()} {error}") from error
        finally:
            self._key_path.pop()

    def structure(self, value: Any, kind: type[T]) -> T:
        return self._converter.structure(value, kind)

    def section(self, value: Any) -> Section:
        if value is not None and not isinstance(value, Mapping):
            raise ValueError(
                f"is {values.describe(value)}, but must be a section of `key: value` lines."
            )
        return Section(value, self._key_path[-1][1] if self._key_path else "")

    def _here(self) -> str:
        place = next((place for _, place in reversed(self._key_path) if place), "The settings")
        return f"{place}: {'.'.join(key for key, _ in self._key_path)}"

    def _warn(self, problem: str) -> None:
        key, place = self._key_path[-1]
        if (place, key) not in self._warned:  # anchors and defaults repeat a line many times
            self._warned.add((place, key))
            log.warning("%s %s", self._here(), problem)

    def _object(self, value: Any, cls: Any) -> Any:
        if isinstance(value, cls):
            return value
        if cls is SamplerSettings:
            return self._sampler(value)
        section, known = self.section(value), settings_of(cls)
        arguments = {}
        for key, given in section.items():
            with self.at(section, key):
                if key in known:
                    arguments[key] = self.structure(given, known[key].type)  # type: ignore[arg-type]
                    _check_range(arguments[key], known[key].metadata[About])
                elif key in RETIRED and issubclass(cls, Hyperparameters):
                    log.info("%s is no longer a setting, and is ignored.", self._here())
                elif issubclass(cls, Lenient) or (issubclass(cls, EASY_TO_TRY) and _owners(key)):
                    self._warn(f"is not a setting, and is ignored. {_suggestion(key, cls)}")
                else:
                    raise ValueError(f"is not a setting. {_suggestion(key, cls)}")
        if missing := [k for k, f in known.items() if f.default is REQUIRED and k not in arguments]:
            raise ValueError(f"needs `{missing[0]}`.")
        try:
            return cls(**_with_implied(arguments, cls))
        except InvalidError as error:
            with self.at(section, error.key):
                raise

    def _union(self, value: Any, kind: Any) -> Any:
        first, second = get_args(kind)
        if second is NoneType:
            return None if value in (None, "None") else self.structure(value, first)
        return self.structure(value, second if isinstance(value, list | tuple) else first)

    def _sequence(self, value: Any, kind: Any) -> tuple[Any, ...]:
        item = get_args(kind)[0]
        if item is str and isinstance(value, str):  # one name needs no list
            return (value,)
        if not isinstance(value, list | tuple) or not (value or item is str):
            raise ValueError("must be a list with something in it, such as [1, 2].")
        return tuple(self.structure(each, item) for each in value)

    def _named(self, value: Any, kind: Any) -> dict[str, Any]:
        section, named = self.section(value), {}
        for name, given in section.items():
            with self.at(section, name):
                if get_args(kind)[1] is ParameterSettings:
                    given = _as_curriculum(name, given)
                named[str(name)] = self.structure(given, get_args(kind)[1])
        return named

    def _integer(self, value: Any) -> int:
        number = values.read_whole(value)
        if isinstance(number, float):
            self._warn(f"is {value}, but must be whole, so it is taken as {int(number)}.")
        elif isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}\.000", value.strip()):
            self._warn(f"is {value}, which is {number}. For thousands, leave out the point.")
        return int(number)

    def _behavior(self, value: Any) -> BehaviorSettings:
        if isinstance(value, BehaviorSettings):
            return value
        section = self.section(value)
        if "framework" in section:
            with self.at(section, "framework"):
                self._warn("is obsolete, and is ignored.")
            del section["framework"]
        with self.at(section, "auto"):
            is_auto = values.read_bool(section.pop("auto", False))
        with self.at(section, "preset"):
            preset = (named := section.pop("preset", None)) and values.read_choice(named, PRESETS)
        with self.at(section, "trainer_type"):
            trainer = section.get("trainer_type", AUTO if is_auto or preset else "ppo")
            trainer = values.read_choice(trainer, [*HYPERPARAMETERS, AUTO])
        if is_auto or preset or trainer == AUTO:
            return self._auto_behavior(section, trainer, preset)
        with self.at(section, "hyperparameters"):
            given = section.get("hyperparameters")
            given = self._without_plugin_keys(given) if trainer == "dqn" else given
            section["hyperparameters"] = self._object(given, HYPERPARAMETERS[trainer])
        section["trainer_type"] = trainer
        if isinstance(section["hyperparameters"], AsynchronousHyperparameters):
            section.setdefault("threaded", True)
        if section.get("reward_signals") is None:
            section.pop("reward_signals", None)
        behavior: BehaviorSettings = self._object(section, BehaviorSettings)
        if behavior.self_play and not 0 <= behavior.self_play.play_against_latest_model_ratio <= 1:
            with self.at(section, "self_play"):
                self._warn("has a play_against_latest_model_ratio outside 0 to 1.")
        tuning = behavior.hyperparameters
        if (
            isinstance(tuning, ProximalHyperparameters)
            and tuning.batch_size > tuning.buffer_size + 1
        ):
            with self.at(section, "hyperparameters"):
                self._warn(
                    "has a batch_size above its buffer_size, so each batch is the whole buffer."
                )
        return behavior

    def _without_plugin_keys(self, value: Any) -> Any:
        """Translate or drop the keys of the DQN that ML-Agents ships as an example plug-in."""
        if not isinstance(value, Mapping):
            return value
        section = self.section(value)
        if (key := "exploration_final_eps") in section and "exploration_final" not in section:
            section.put("exploration_final", section.pop(key), section.place_of(key))
        for key, why in _DQN_PLUGIN_KEYS.items():
            if key in section:
                with self.at(section, key):
                    self._warn(f"is ignored: {why}.")
                del section[key]
        return section

    def _auto_behavior(
        self, section: Section, trainer: str, preset: str | None
    ) -> BehaviorSettings:
        """Check what is stated now, under a trainer that can take it."""
        if trainer == AUTO:
            section.pop("trainer_type", None)
            trainer = trainer_of(preset) if preset else trainers_for(section)[0]
        elif preset and trainer != trainer_of(preset):
            with self.at(section, "trainer_type"):
                raise ValueError(
                    f"is {trainer}, but the preset {preset} is for {trainer_of(preset)}. "
                    "Remove one of them."
                )
        checked = merge(section, {"trainer_type": trainer})
        tuning = section.get("hyperparameters") or {}
        if trainer == "xqc" and isinstance(tuning, Mapping):  # these will be made to fit the rest
            checked["hyperparameters"] = merge({"n_step": 1, "batch_size": 2**16}, tuning)
        behavior = self._behavior(checked)
        return attrs.evolve(
            behavior, auto=True, preset=preset, stated=_as_stated(behavior, section)
        )

    def _signals(self, value: Any, _: Any) -> dict[str, SignalSettings]:
        section, signals = self.section(value), {}
        for key, given in section.items():
            with self.at(section, key):
                if key.lower() not in SIGNAL_SETTINGS:
                    raise ValueError(
                        f"is not a reward signal. {did_you_mean(key, SIGNAL_SETTINGS)}"
                    )
                if not values.says(given, False):
                    signals[key.lower()] = self._object(given, SIGNAL_SETTINGS[key.lower()])
        return signals

    def _sampler(self, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return self._object({"value": values.read_float(value)}, SAMPLER_SETTINGS["constant"])
        section = self.section(value)
        if set(section) != {"sampler_type", "sampler_parameters"}:
            raise ValueError(
                f"has the keys {', '.join(section)}. It must be a number, a `sampler_type` with "
                "its `sampler_parameters`, or a `curriculum` of those."
            )
        with self.at(section, "sampler_type"):
            kind = SAMPLER_SETTINGS[values.read_choice(section["sampler_type"], SAMPLER_SETTINGS)]
        with self.at(section, "sampler_parameters"):
            return self._object(section["sampler_parameters"], kind)

    def _parameter(self, value: Any) -> ParameterSettings:
        parameter: ParameterSettings = self._object(value, ParameterSettings)
        if (last := parameter.curriculum[-1]).completion_criteria:
            self._warn(f"has completion_criteria on its last lesson, '{last.name}', to no effect.")
        return parameter


def trainers_for(stated: Mapping[str, Any]) -> list[str]:
    """The trainers that accept the stated settings, or PPO, whose checks report the mistake."""
    tuning, network, cloning = (
        part if isinstance(part := stated.get(name), Mapping) else {}
        for name in ("hyperparameters", "network_settings", "behavioral_cloning")
    )
    usual: tuple[str, ...] = "xqc", "ppo", "poca"
    if values.says(network.get("autoregressive"), True):
        usual = "ppo", "poca"
    if values.says(cloning.get("in_replay"), True):
        usual = ("xqc",)
    for names in (usual, ("sac", "dqn", "appo", "impala", "dreamer")):
        if fitting := [
            n for n in names if tuning.keys() - {*RETIRED} <= settings_of(HYPERPARAMETERS[n]).keys()
        ]:
            return fitting
    return ["ppo"]


def _image_encoder(value: Any) -> str:
    is_own = callable(value) or ":" in str(value)
    return _own_encoder(value) if is_own else values.read_choice(value, ENCODERS)


def _own_encoder(value: Any) -> str:
    if not (callable(value) or (isinstance(value, str) and ":" in value)):
        raise ValueError(f"is {values.describe(value)}, but must be `module:name`.")
    return value if isinstance(value, str) else name_of(value)


def _as_stated(value: Any, given: Any) -> Any:
    """Plain data of just the settings that `given` names."""
    if attrs.has(type(value)):
        value = {name: getattr(value, name) for name in settings_of(type(value))}
    if not isinstance(value, dict):
        return unstructure(value)
    parts = {k if k in value else str(k).lower(): part for k, part in (given or {}).items()}
    return {key: _as_stated(value[key], part) for key, part in parts.items() if key in value}


def _as_curriculum(name: str, value: Any) -> Any:
    if isinstance(value, Mapping) and "curriculum" in value:
        return value
    return {"curriculum": [{"name": name, "value": value}]}


def _with_implied(stated: dict[str, Any], cls: type) -> dict[str, Any]:
    """Add the defaults that depend on other settings."""
    known = settings_of(cls)
    implied = {
        key: stated[lead] for key, lead in FOLLOWERS.items() if key in known and lead in stated
    }
    if cls is SelfPlaySettings and "save_steps" in stated:
        implied["team_change"] = 5 * stated["save_steps"]
    if issubclass(cls, LearnedSignalSettings) and stated.get("encoding_size"):
        network: Any = known["network_settings"].type
        implied["network_settings"] = network(hidden_units=stated["encoding_size"])
    return implied | stated


def _check_range(value: Any, about: About) -> None:
    for number in value if isinstance(value, tuple) else (value,):
        if isinstance(number, int | float) and number < about.minimum:
            raise ValueError(f"is {number}, but must be at least {about.minimum}.")
        if isinstance(number, int | float) and number > about.maximum:
            raise ValueError(f"is {number}, but must be at most {about.maximum}.")


def _owners(key: str) -> list[str]:
    return [name for name, kind in HYPERPARAMETERS.built_in.items() if key in settings_of(kind)]


def _suggestion(key: str, cls: type) -> str:
    """Where an unknown key belongs, if it is a setting elsewhere, or else its likely spelling."""
    owners = _owners(key)
    if owners and issubclass(cls, Hyperparameters):
        return f"It belongs to trainer_type {', '.join(owners)}. Remove it, or change the type."
    if owners:
        return "It belongs under a behavior's `hyperparameters`."
    if key in settings_of(BehaviorSettings):
        return "It belongs directly under a behavior's name: check the indentation."
    for parent in (BehaviorSettings, RunSettings):
        for name, field in settings_of(parent).items():
            kind = field.type
            if isinstance(kind, type) and attrs.has(kind) and key in settings_of(kind):
                return f"It belongs under `{name}`."
    return did_you_mean(key, settings_of(cls))


def unstructure(value: Any) -> Any:
    """Settings as plain data in ML-Agents' structure. Our additions appear only if changed."""
    if isinstance(value, BehaviorSettings) and value.auto:
        marker = {"auto": True} if "trainer_type" in value.stated else {"trainer_type": AUTO}
        return (
            marker | ({"preset": value.preset} if value.preset else {}) | unstructure(value.stated)
        )
    if isinstance(value, dict):
        return {key: unstructure(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [unstructure(item) for item in value]
    if not attrs.has(type(value)):
        return value.value if isinstance(value, StrEnum) else value
    data = {
        name: unstructure(getattr(value, name))
        for name, field in settings_of(type(value)).items()
        if not (field.metadata[About].ours and getattr(value, name) in (field.default, {}))
    }
    if isinstance(value, SamplerSettings):
        return {"sampler_type": value.distribution.value, "sampler_parameters": data}
    return data
