"""All that `auto` decides by the clock: copies, learning beside the game, and a missing budget."""

from typing import Any

from trainers.settings.behavior import BehaviorSettings
from trainers.settings.survey import Machine, Survey

_SLOW_STEP = 5e-4  # seconds. From here on, a game leaves time that is worth learning in
_OVERLAPPED_STEP = 1e-4  # seconds. From here on, learning beside a game's own process pays
_OWN_SECONDS = {"ppo": 1e-4, "xqc": 1.6e-3}  # that a trainer spends on a step, on a slow core
_COPIES = 16


def choose_copies(
    agents: int, step_seconds: float, machine: Machine, *, workers: bool = True
) -> int:
    """Of a Python environment. Copies share a policy call, and with `workers` slow ones get a
    process each. Beside a very slow step that call is nothing, and one for each core is enough.
    """
    most = _COPIES
    if workers and step_seconds >= _SLOW_STEP:
        most = (
            machine.cores if step_seconds >= 10 * _SLOW_STEP else max(machine.cores, _COPIES // 2)
        )
    return max(1, min(most, _COPIES // agents))


def affordable_steps(behavior: BehaviorSettings, survey: Survey, trainer: str) -> int | None:
    """The budget, or None if there is none."""
    if (steps := behavior.stated.get("max_steps")) is not None:
        return int(steps)
    if not behavior.early_stopping or (minutes := behavior.early_stopping.max_minutes) is None:
        return None
    return int(
        60 * minutes / (survey.step_seconds + _OWN_SECONDS.get(trainer, _OWN_SECONDS["ppo"]))
    )


def overlap(
    behavior: BehaviorSettings, survey: Survey, machine: Machine, trainer: str
) -> dict[str, Any]:
    """Whether to learn while the game plays."""
    if trainer in ("ppo", "poca"):
        return {"threaded": survey.step_seconds >= _SLOW_STEP}
    worthwhile = _OVERLAPPED_STEP if survey.in_own_process else _SLOW_STEP
    is_worthwhile = survey.step_seconds >= worthwhile and machine.cores > 1
    if trainer == "xqc" and behavior.stated.get("threaded", is_worthwhile):
        return {"threaded": True, "hyperparameters": {"fewest_steps_per_update": 0.5}}
    return {}
