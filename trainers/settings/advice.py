"""What is wrong with valid settings: they cannot learn, or part of them does nothing."""

import math
from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import Any, NamedTuple

from envs_api.opening import is_unity
from envs_api.specs import BehaviorSpec
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.fields import settings_of
from trainers.settings.flags import FLAGS
from trainers.settings.hyperparameters import OffPolicyHyperparameters
from trainers.settings.network import NetworkSettings
from trainers.settings.rewards import SignalSettings
from trainers.settings.run import EngineSettings, RunSettings

_LARGE_RATE = 0.05


class Advice(NamedTuple):
    kind: str
    text: str


def cannot_learn(settings: BehaviorSettings, step: int = 0) -> Iterator[Advice]:
    """From `step` on."""
    tuning = settings.hyperparameters
    left = math.inf if settings.max_steps is None else settings.max_steps - step
    if left <= 0:
        yield Advice(
            "nothing left",
            f"There is nothing to train: max_steps is {settings.max_steps:,}, and the run is at "
            f"step {step:,}. Raise max_steps.",
        )
        return
    waits = {"buffer_size": getattr(tuning, "buffer_size", 0)}
    if isinstance(tuning, OffPolicyHyperparameters):
        waits = {
            "buffer_init_steps": tuning.buffer_init_steps - step,
            "batch_size": tuning.batch_size - 1 - step * tuning.save_replay_buffer,
            "steps_per_update": tuning.steps_per_update - 1,
        }
    elif settings.trainer_type in ("a2c", "impala"):
        waits = {"batch_size": tuning.batch_size - 1}
    for name in [name for name, steps in waits.items() if steps >= left][:1]:
        yield Advice(
            "no update",
            f"No update will ever happen: {name} is {getattr(tuning, name):,}, and max_steps "
            f"leaves {left:,} steps. Raise max_steps, or lower {name}.",
        )
    if not tuning.learning_rate:
        yield Advice("no update", "No update will change anything: learning_rate is 0. Raise it.")
    if tuning.learning_rate >= _LARGE_RATE:
        usual = settings_of(type(tuning))["learning_rate"].default
        yield Advice(
            "large rate",
            f"A learning_rate of {tuning.learning_rate:g} makes updates far too large. "
            f"{usual:g} is usual.",
        )
    if settings.trainer_type == "bc":
        return
    if settings.network_settings.deterministic:
        yield Advice(
            "deterministic",
            "With `deterministic`, the agent explores nothing. Keep that for --inference.",
        )
    if not (
        settings.behavioral_cloning or any(s.strength for s in settings.reward_signals.values())
    ):
        yield Advice("no strength", "Every reward signal has a strength of 0. Raise one.")


def without_effect(settings: BehaviorSettings, spec: BehaviorSpec) -> Iterator[Advice]:
    """Those that differ from their defaults, and that nothing will read."""
    for keys, is_idle, why in _conditions(settings, spec):
        for key in keys.split() if is_idle else ():
            if _is_changed(settings, key):
                yield Advice(key, f"{key} has no effect {why}.")


def _conditions(settings: BehaviorSettings, spec: BehaviorSpec) -> Iterator[tuple[str, Any, str]]:
    trainer, network = settings.trainer_type, settings.network_settings
    sensors = spec.observations

    def of_network(names: str) -> str:
        return " ".join(f"network_settings.{name}" for name in names.split())

    def unless(needed: str, names: str) -> tuple[str, Any, str]:
        keys = " ".join(f"hyperparameters.{name}" for name in names.split())
        return keys, not getattr(settings.hyperparameters, needed, True), f"without {needed}"

    has_images, has_vectors = any(s.is_image for s in sensors), any(s.is_vector for s in sensors)
    yield (
        of_network("vis_encode_type image_side normalize_images"),
        not has_images,
        "with no image to read",
    )
    yield of_network("normalize"), not has_vectors, "on images or variable-length sensors"
    continuous = of_network("action_std initial_std action_mean action_modes")
    yield continuous, not spec.actions.continuous, "with no continuous action"
    yield of_network("autoregressive"), len(spec.actions.branches) < 2, "with under two branches"
    is_list = isinstance(network.hidden_units, tuple)
    differs = is_list and len(network.widths) != network.num_layers
    yield of_network("num_layers"), differs, "beside a list of hidden_units"
    yield unless("cpc_weight", "cpc_horizon")
    yield unless("priority_alpha", "priority_beta")
    yield unless("vtrace", "vtrace_rho vtrace_c")
    by_priority = getattr(settings.hyperparameters, "priority_alpha", 0)
    yield "hyperparameters.recency", by_priority, "beside priority_alpha"
    yield "hyperparameters.fewest_steps_per_update", not settings.threaded, "without `threaded`"
    yield "self_play.magnet", trainer not in ("ppo", "poca"), f"under {trainer}"
    yield "even_checkpoints", settings.keep_checkpoints <= 0, "while every checkpoint is kept"
    yield (
        "summary_freq",
        settings.summary_freq > (settings.max_steps or math.inf),
        "above max_steps",
    )
    offline = "self_play threaded behavioral_cloning.steps behavioral_cloning.strength"
    offline += " behavioral_cloning.num_epoch behavioral_cloning.batch_size"
    yield offline, trainer == "bc", "under bc"
    is_replayed = trainer == "bc" or (trainer == "xqc" and settings.replays_demonstrations)
    yield "behavioral_cloning.samples_per_update", is_replayed, f"under {trainer}"
    for name, signal in settings.reward_signals.items():
        key = f"reward_signals.{name}"
        yield f"{key}.network_settings.memory", True, "in a reward signal"
        is_plain = type(signal) is SignalSettings and name == "extrinsic"
        yield f"{key}.network_settings", is_plain, "since that signal has no network"
        yield key, trainer == "bc" and name != "extrinsic", "under bc"


def _is_changed(settings: Any, dotted: str) -> bool:
    *sections, name = dotted.split(".")
    for section in sections:
        settings = settings[section] if isinstance(settings, dict) else getattr(settings, section)
    if isinstance(settings, dict):
        return name in settings
    if settings is None or not (field := settings_of(type(settings)).get(name)):
        return False
    return getattr(settings, name) not in (field.default, NetworkSettings())


def run_without_effect(settings: RunSettings) -> Iterator[str]:
    env, start = settings.env_settings, settings.checkpoint_settings
    launching = "base_port no_graphics no_graphics_monitor env_args"
    restarting = "max_lifetime_restarts restarts_rate_limit_n restarts_rate_limit_period_s"
    if not is_unity(env.env_path):
        idle = f"num_areas base_port editor_port use_grpcio {' '.join(settings_of(EngineSettings))}"
        game = f"on {env.env_path}, which is not Unity"
    elif env.env_path:
        idle, game = "editor_port", "with --env"
    else:
        idle, game = f"{launching} {restarting}", "in the Editor"
    offline = all(behavior.trainer_type == "bc" for behavior in settings.every_behavior())
    flags = [
        flag
        for (section, key), flag in FLAGS.items()
        if key in idle.split() and _is_changed(settings, f"{section}.{key}")
    ]
    if flags and not offline:
        yield f"{', '.join(flags)} {'have' if flags[1:] else 'has'} no effect {game}."
    if start.inference and (start.force or start.loggers):
        yield "--force and --loggers have no effect with --inference, which writes nothing."
    if start.inference and any(b.early_stopping for b in settings.every_behavior() if not b.auto):
        yield "early_stopping and --minutes have no effect with --inference. Ctrl+C ends it."
    for group, ours in (("stats_writer", "loggers"), ("trainer_type", "algorithms")):
        for entry in entry_points(group=f"mlagents.{group}"):
            if not entry.module.startswith("mlagents."):
                yield (
                    f"The plug-in '{entry.name}' of mlagents.{group} is not used. Tiltyard's entry "
                    f"point for that is tiltyard.{ours}."
                )
