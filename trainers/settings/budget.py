"""What ends a run, and what cannot work unless something will."""

from collections.abc import Iterator
from typing import Any

from trainers.settings.behavior import BehaviorSettings
from trainers.settings.fields import Schedule
from trainers.settings.hyperparameters import DQNHyperparameters
from trainers.settings.parameters import Measure
from trainers.settings.run import RunSettings
from trainers.settings.source import SettingsError
from trainers.settings.structure import unstructure

BUDGET_KEYS = "max_steps", "early_stopping"


def budget_of(behavior: BehaviorSettings) -> dict[str, Any]:
    """As plain data. With `auto`, only what is stated."""
    return {key: value for key, value in unstructure(behavior).items() if key in BUDGET_KEYS}


def require_budget(name: str, behavior: BehaviorSettings, run: RunSettings) -> None:
    stopping = behavior.early_stopping
    if behavior.max_steps is not None or (stopping and stopping.max_minutes is not None):
        return
    if behavior.trainer_type == "bc":
        raise SettingsError(f"{name}: bc needs a budget. State max_steps, or add --minutes.")
    if not (stopping and stopping.plateau) and (
        needy := list(_reading_progress(name, behavior, run))
    ):
        raise SettingsError(
            f"{name} has no budget, so its progress stays at 0, and these would never move: "
            f"{', '.join(needy)}. State max_steps, add --minutes, or set "
            "`early_stopping: {plateau: true}`."
        )


def _reading_progress(name: str, behavior: BehaviorSettings, run: RunSettings) -> Iterator[str]:
    tuning = behavior.hyperparameters
    yield from (f"a linear {key}" for key, v in unstructure(tuning).items() if v == Schedule.LINEAR)
    if isinstance(tuning, DQNHyperparameters) and tuning.exploration_fraction:
        yield "exploration_fraction"
    if getattr(tuning, "priority_alpha", 0) and getattr(tuning, "priority_beta", 1) < 1:
        yield "priority_beta"
    if behavior.even_checkpoints:
        yield "even_checkpoints"
    if behavior.early_stopping and behavior.early_stopping.cooldown:
        yield "cooldown"
    for parameter, settings in (run.environment_parameters or {}).items():
        criteria = filter(None, (lesson.completion_criteria for lesson in settings.curriculum[:-1]))
        if any(each.measure is Measure.PROGRESS and each.behavior == name for each in criteria):
            yield f"the curriculum of '{parameter}'"
