"""The names of columns. A row holds one transition: observation, action and outcome."""

from enum import Enum, auto
from typing import NamedTuple, NewType

Key = NewType("Key", str)


def observation(sensor: int) -> Key:
    return Key(f"observation:{sensor}")


# Policy inputs, besides the observations.
ACTION_MASK = Key("action_mask")  # True is allowed
MEMORY = Key("memory")  # the actor's, before this step
PREVIOUS = Key("previous")  # the step before's action and reward, as inputs to the memory

# The action.
CONTINUOUS = Key("continuous")  # as the game received it, from -1 to 1
RAW_CONTINUOUS = Key("raw_continuous")  # in the policy's own units, before clipping
DISCRETE = Key("discrete")
LOG_PROBS = Key("log_probs")  # one for each continuous dimension and branch
ENTROPY = Key("entropy")  # of the distribution that the action came from
EXPLORING = Key("exploring")  # its episode may have random actions
POLICY_VERSION = Key("policy_version")  # how many updates the acting policy had had

# The outcome.
REWARD = Key("reward")
GROUP_REWARD = Key("group_reward")
TERMINATED = Key("terminated")
TRUNCATED = Key("truncated")
SCORE = Key("score")  # as in `Steps`, and only for reporting

# The row's place in its trajectory.
AGENT = Key("agent")  # tells agents apart; reused once an episode is over
WORKER = Key("worker")  # which copy of the game
FIRST = Key("first")  # the first step of an episode
CLOSING = Key("closing")  # not a step: the observation that followed a trajectory's last one
HOLD_BEGINS = Key("hold_begins")  # a random action, which may then be held
STEPS_LEFT = Key("steps_left")  # that a return may span, this one included
BURN_IN = Key("burn_in")  # repeated from the trajectory before, only to warm up memory
LOSS_MASK = Key("loss_mask")  # 1 for a step and 0 for padding

# The rest of its group.
MATES_REWARD = Key("mates_reward")  # the sum of their own rewards
MATES_REMAIN = Key("mates_remain")  # whether any of them is still active after this step
DEPARTED = Key("departed")  # on a closing row: the agent terminated before its group
MATES_PREFIX = "mates/"


def mates(key: Key) -> Key:
    """The groupmates' values of a column: [rows, mates, ...], padded with zeros."""
    return Key(MATES_PREFIX + key)


MATES_PRESENT = mates(Key("present"))

# Computed during an update.
ADVANTAGE = Key("advantage")
RETURNS = Key("returns")  # one for each reward signal
OLD_VALUES = Key("values")
CRITIC_MEMORY = Key("critic_memory")
FRESH_ENOUGH = Key("usable")  # 0 for a step that is burn-in, or too old
PRIORITY = Key("priority")  # of the sequence that starts here
DEMONSTRATED = Key("demonstrated")  # in a joined batch: 1 for a demonstration's row, or else 0
REPEATED = Key("repeated")  # in a demonstration: whether the action is the one before
ROW = Key("row")  # in a batch: where the row lies in its buffer


class Shift(Enum):
    FOLLOWING = auto()
    AT_START = auto()
    AHEAD = auto()
    EXTENDED = auto()


class Shifted(NamedTuple):
    """In a batch, a column as it is in other rows."""

    shift: Shift
    steps: int
    key: "Key | Shifted"


BatchKey = Key | Shifted


def following(key: BatchKey) -> Shifted:
    """One step later. It is read from the next row, never stored twice."""
    return Shifted(Shift.FOLLOWING, 1, key)


def at_start(key: BatchKey) -> Shifted:
    """At the first step of each sequence."""
    return Shifted(Shift.AT_START, 0, key)


def ahead(steps: int, key: BatchKey) -> Shifted:
    """This many steps later, or at the trajectory's last step if sooner."""
    return Shifted(Shift.AHEAD, steps, key)


def extended(steps: int, key: BatchKey) -> Shifted:
    """With each sequence run on for this many more rows."""
    return Shifted(Shift.EXTENDED, steps, key)
