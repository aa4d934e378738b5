"""Train game and simulation agents from a YAML file."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from envs_api.errors import TiltyardError as TiltyardError
    from envs_api.specs import ActionSpec as ActionSpec
    from envs_api.specs import BehaviorSpec as BehaviorSpec
    from envs_api.specs import ObservationSpec as ObservationSpec
    from envs_api.steps import Actions as Actions
    from envs_api.steps import Steps as Steps
    from tiltyard.api.acting import Policy as Policy
    from tiltyard.api.acting import load_policy as load_policy
    from tiltyard.api.shipping import evaluate as evaluate
    from tiltyard.api.shipping import export as export
    from tiltyard.api.shipping import export_self_contained as export_self_contained
    from tiltyard.api.shipping import ladder as ladder
    from tiltyard.api.shipping import model_info as model_info
    from tiltyard.api.training import TrainingResult as TrainingResult
    from tiltyard.api.training import train as train
    from trainers.monitoring.statistics import Summary as Summary

_NAMES = {
    "envs_api.errors": ["TiltyardError"],
    "envs_api.specs": ["ActionSpec", "BehaviorSpec", "ObservationSpec"],
    "envs_api.steps": ["Actions", "Steps"],
    "tiltyard.api.acting": ["Policy", "load_policy"],
    "tiltyard.api.shipping": [
        "evaluate",
        "export",
        "export_self_contained",
        "ladder",
        "model_info",
    ],
    "tiltyard.api.training": ["TrainingResult", "train"],
    "trainers.monitoring.statistics": ["Summary"],
}
__all__ = [name for names in _NAMES.values() for name in names]


def __getattr__(name: str) -> Any:
    """Names load on first use, so that environments and demonstrations do without torch."""
    for module, names in _NAMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'tiltyard' has no attribute '{name}'")
