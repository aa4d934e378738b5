"""The previous action and reward, as one input column for a recurrent policy."""

import numpy as np

from envs_api.specs import ActionSpec
from envs_api.steps import Array
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer


def width(spec: ActionSpec) -> int:
    """Continuous values, one-hot choices, and the reward. All are 0 as an episode begins."""
    return spec.flat_size + 1


def encode(
    spec: ActionSpec, continuous: Array | None, discrete: Array | None, reward: Array
) -> Array:
    previous = np.zeros((len(reward), width(spec)), np.float32)
    if continuous is not None:
        previous[:, : spec.continuous] = continuous
    if discrete is not None:
        firsts = np.array([spec.continuous + part.start for part in spec.branch_slices], np.int64)
        np.put_along_axis(previous, firsts + discrete, 1, axis=1)
    previous[:, -1] = reward.clip(-1, 1)
    return previous


def after(spec: ActionSpec, rows: AgentBuffer) -> Array:
    """What the row that follows each of these has as its PREVIOUS."""
    columns = rows.columns
    return encode(spec, columns.get(keys.CONTINUOUS), columns.get(keys.DISCRETE), rows[keys.REWARD])
