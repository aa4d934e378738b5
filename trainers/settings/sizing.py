"""Fitting a preset to the budget, to the machine's memory, and to what the user has stated."""

import math
from collections.abc import Mapping
from typing import Any

from trainers.settings.behavior import BehaviorSettings
from trainers.settings.source import merge
from trainers.settings.survey import Machine, Survey

_USUAL_STEPS = 100_000  # beyond which more updates pay less and less
_CLONING_PASSES, _CLONING_UPDATES = 100, (4000, 60_000)  # the fewest and the most

Settings = Mapping[str, Any]


def sized(
    preset: Settings,
    behavior: BehaviorSettings,
    survey: Survey,
    machine: Machine,
    steps: int | None,
) -> tuple[dict[str, Any], str]:
    """Also says when the run stops."""
    trainer, wanted = preset["trainer_type"], merge(preset, behavior.stated)
    length = (wanted["network_settings"].get("memory") or {}).get("sequence_length", 1)
    if trainer == "bc":
        sizes, ending = _offline(preset, behavior.stated, survey, length)
        return merge(preset, sizes), ending
    sizes, ending = _budget(behavior, trainer)
    if trainer == "xqc":
        sizes = merge(sizes, _replay(preset, behavior, survey, machine, steps, length))
    elif trainer in ("ppo", "poca"):
        sizes = merge(sizes, _on_policy(preset, behavior, survey, steps, length))
    if survey.has_rivals:
        sizes["self_play"] = _self_play(survey, steps, trainer)
    return merge(preset, sizes), ending


def is_endless(behavior: BehaviorSettings) -> bool:
    has_no_steps = behavior.stated.get("max_steps") is None
    return has_no_steps and "early_stopping" in behavior.stated and not behavior.early_stopping


def _budget(behavior: BehaviorSettings, trainer: str) -> tuple[dict[str, Any], str]:
    stopping, steps = behavior.early_stopping, behavior.stated.get("max_steps")
    minutes = stopping.max_minutes if stopping else None
    chosen: dict[str, Any] = {"summary_freq": 2000 if trainer == "xqc" else 4000}
    if steps is not None:
        return {"summary_freq": min(max(steps // 20, 1), 50_000)}, f"It stops at step {steps:,}"
    chosen |= {"max_steps": None, "hyperparameters": {"learning_rate_schedule": "constant"}}
    if minutes is not None:
        return chosen | {"early_stopping": {"cooldown": 0.5}}, f"It stops after {minutes:g} minutes"
    if is_endless(behavior):
        chosen["hyperparameters"]["beta_schedule"] = "constant"
        return chosen, "It goes on until you stop it"
    chosen["early_stopping"] = {"plateau": True, "cooldown": 0.2}
    return chosen, "With no budget, it stops once the score has stopped rising"


def _offline(
    preset: Settings, stated: Settings, survey: Survey, length: int
) -> tuple[dict[str, Any], str]:
    batch = max(preset["hyperparameters"]["batch_size"], 4 * length)
    batch = stated.get("hyperparameters", {}).get("batch_size", batch)
    fewest, most = _CLONING_UPDATES
    updates = min(max(_CLONING_PASSES * survey.demonstrated_steps // batch, fewest), most)
    if (steps := stated.get("max_steps")) is None:
        steps = updates * max(min(batch, survey.demonstrated_steps), 1)
    chosen = {"max_steps": steps, "summary_freq": max(steps // 8, 1)}
    ending = f"It stops after {steps / max(survey.demonstrated_steps, 1):,.0f} passes"
    return chosen | {"hyperparameters": {"batch_size": batch}}, ending


def _replay(
    preset: Settings,
    behavior: BehaviorSettings,
    survey: Survey,
    machine: Machine,
    steps: int | None,
    length: int,
) -> dict[str, Any]:
    usual, stated = preset["hyperparameters"], behavior.stated
    rarer = math.sqrt(min(max((steps or 0) / _USUAL_STEPS, 1), 16))
    row_bytes = sum(
        math.prod(s.shape) * (1 if s.dtype == "uint8" else 4) for s in survey.spec.observations
    )
    room = _power_of_two(machine.free_bytes / 4 / (row_bytes + 1000), 1024, 2**20)
    tuning = {
        "batch_size": max(usual["batch_size"], 4 * length),
        "buffer_size": min(room, max(stated.get("max_steps") or room, 1024)),
        "buffer_init_steps": min(usual["buffer_init_steps"], steps // 10 if steps else math.inf),
        "steps_per_update": round(usual["steps_per_update"] * rarer, 1),
        "n_step": min(usual["n_step"], behavior.time_horizon),
    }
    n_step = stated.get("hyperparameters", {}).get("n_step", 0)
    horizon = max(preset["time_horizon"], 2 * length, n_step)
    return {"hyperparameters": tuning, "time_horizon": horizon}


def _on_policy(
    preset: Settings, behavior: BehaviorSettings, survey: Survey, steps: int | None, length: int
) -> dict[str, Any]:
    usual, stated = preset["hyperparameters"], behavior.stated.get("hyperparameters", {})
    wanted = max((steps or 0) / 400, 64 * survey.spec.actions.continuous)
    buffer = _power_of_two(wanted, usual["buffer_size"], 8192)
    horizon = max(preset["time_horizon"] * min(buffer // usual["buffer_size"], 8), length)
    if buffer < 8 * survey.agents_at_once:  # or an update would follow each step or two
        horizon = max(min(horizon, 16), length)
        buffer = horizon * survey.agents_at_once
    batch = max(
        min(max(buffer // 16, usual["batch_size"]), stated.get("buffer_size", buffer)), length
    )
    tuning = {
        "batch_size": batch,
        "buffer_size": max(buffer, stated.get("batch_size", batch)),
        "learning_rate": usual["learning_rate"] / (2 if buffer > 1024 else 1),
    }
    if survey.has_rivals and usual["beta"]:  # or they would soon repeat a few games
        tuning["beta"] = max(round(_step_share(survey) / 3, 3), usual["beta"])
    return {"hyperparameters": tuning, "time_horizon": horizon}


def _step_share(survey: Survey) -> float:
    """Of an episode. A term of this weight counts as much over an episode as its result does."""
    return min(max(1 / max(survey.episode_steps, 1), 0.01), 0.2)


def _self_play(survey: Survey, steps: int | None, trainer: str) -> dict[str, float]:
    period = _power_of_two((steps or 400_000) / 100, 4096, 65536)
    chosen: dict[str, float] = {"save_steps": period, "swap_steps": period // 4}
    if trainer in ("ppo", "poca"):
        chosen |= {"magnet": round(1.5 * _step_share(survey), 3), "magnet_steps": 10 * period}
    # A change of sides abandons every open episode, so a turn must hold several for each agent.
    if survey.takes_turns and (turn := 4 * survey.agents * survey.episode_steps) < period:
        turn = max(int(turn), period // 4)
        chosen |= {"team_change": turn, "together_steps": 6 * turn}
    return chosen


def _power_of_two(value: float, least: int, most: int) -> int:
    return min(max(1 << max(int(value), 1).bit_length() - 1, least), most)
