"""What `auto` knows of a game and of the machine."""

import math

from attrs import frozen

from envs_api.specs import BehaviorSpec


@frozen
class Machine:
    cores: int
    free_bytes: int
    has_gpu: bool


@frozen
class Survey:
    """What a short trial of the game showed of one behavior."""

    spec: BehaviorSpec
    step_seconds: float = 0.0  # for each of its agents' steps
    in_groups: bool = False
    has_rivals: bool = False
    in_own_process: bool = False
    takes_turns: bool = False  # with its rivals
    episode_steps: float = math.inf  # on average, unless none ended
    agents: int = 1  # that were seen, in all copies
    agents_at_once: int = 1
    needs_memory: bool = False
    demonstrated_steps: int = 0  # in the demonstrations, if they are all that it learns from
