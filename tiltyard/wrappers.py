"""A Unity game as a Gymnasium or PettingZoo environment."""

from envs_api.wrappers import *  # noqa: F403
from envs_api.wrappers import __all__ as __all__
