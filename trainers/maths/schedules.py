"""Values that change over a run."""

from trainers.settings.fields import Schedule

FLOORS = {"learning_rate": 1e-10, "epsilon": 0.1, "beta": 1e-5}


def scheduled(schedule: Schedule, start: float, floor: float, progress: float) -> float:
    """A linear schedule runs from `start` to `floor`, even if that is upwards."""
    if schedule is Schedule.CONSTANT:
        return start
    return floor + (start - floor) * max(1 - progress, 0)
