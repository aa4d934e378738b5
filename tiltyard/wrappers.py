"""A Unity game as a Gymnasium or PettingZoo environment."""

from envs_api.unity.side_channels import FloatProperties, SideChannel
from envs_api.wrappers.parallel import UnityParallelEnv
from envs_api.wrappers.single import UnityEnv
from envs_api.wrappers.vector import UnityVectorEnv

__all__ = ["FloatProperties", "SideChannel", "UnityEnv", "UnityParallelEnv", "UnityVectorEnv"]
