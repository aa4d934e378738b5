"""Games and simulations behind one columnar interface. NumPy only: never imports torch."""

from envs_api.errors import TiltyardError
from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec
from envs_api.steps import Actions, Steps

__all__ = ["ActionSpec", "Actions", "BehaviorSpec", "ObservationSpec", "Steps", "TiltyardError"]
