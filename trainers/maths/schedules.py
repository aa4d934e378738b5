"""Values that change over a run."""

from trainers.settings.fields import Schedule

FLOORS = {"learning_rate": 1e-10, "epsilon": 0.1, "beta": 1e-5}


def scheduled(schedule: Schedule, start: float, floor: float, step: int, last_step: int) -> float:
    """A linear schedule runs from `start` to `floor`, even if that is upwards."""
    if schedule is Schedule.CONSTANT:
        return start
    remaining = 1 - step / last_step if step < last_step else 0.0
    return floor + (start - floor) * remaining
