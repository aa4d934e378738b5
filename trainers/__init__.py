"""Train game and simulation agents from a YAML file."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainers.api import (
        Policy,
        Summary,
        TrainingResult,
        evaluate,
        export_self_contained,
        load_policy,
        train,
    )

__all__ = [
    "Policy",
    "Summary",
    "TrainingResult",
    "evaluate",
    "export_self_contained",
    "load_policy",
    "train",
]


def __getattr__(name: str) -> Any:
    """These load torch, which commands such as `learn --help` should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'trainers' has no attribute '{name}'")
    return getattr(importlib.import_module("trainers.api"), name)
