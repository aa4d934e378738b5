"""Train game and simulation agents from a YAML file."""

from typing import TYPE_CHECKING, Any

import trainers
from envs_api import Actions, ActionSpec, BehaviorSpec, ObservationSpec, Steps, TiltyardError

if TYPE_CHECKING:
    from trainers import (
        Policy,
        Summary,
        TrainingResult,
        evaluate,
        export_self_contained,
        load_policy,
        train,
    )

__all__ = [
    "ActionSpec",
    "Actions",
    "BehaviorSpec",
    "ObservationSpec",
    "Policy",
    "Steps",
    "Summary",
    "TiltyardError",
    "TrainingResult",
    "evaluate",
    "export_self_contained",
    "load_policy",
    "train",
]


def __getattr__(name: str) -> Any:
    """The names that load torch, which environments and demonstrations do without."""
    if name not in __all__:
        raise AttributeError(f"module 'tiltyard' has no attribute '{name}'")
    return getattr(trainers, name)
