"""Whether a task needs memory: does the recent past foretell what the present does not?

Two small networks predict each step's reward and its change in the observation. One is given the
present observation and action, and the other the last few. They are compared on held-out steps.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from envs_api.pool import Pool
from envs_api.specs import split_name
from envs_api.steps import Actions, Array, Steps, as_values
from trainers.engine.adam import Adam
from trainers.experience import previous
from trainers.rollout.playing import AgentKey, PlayInterruptedError, Record, play
from trainers.rollout.policy import FunctionPolicy

_HISTORY = 6  # steps
_FEWEST_SAMPLES, _HELD_OUT = 600, 0.25
_LEAST_VARIANCE = 0.5  # or a target that seldom changes would show a gain by chance
_WIDTH, _GRADIENT_STEPS, _BATCH = 64, 400, 128
_CLEAR_GAIN = 0.3  # of the variance. Fully observed tasks show under 0.1


def needing_memory(
    pool: Pool, behaviors: Collection[str], steps: int, should_stop: Callable[[], bool]
) -> set[str]:
    """Of the `behaviors`, after this many random steps in all. The game then starts anew."""
    random = np.random.default_rng(0)
    policy = FunctionPolicy(lambda deciding: Actions.random(deciding, random))
    playing: dict[AgentKey, list[Record]] = {}
    episodes: dict[str, list[list[Record]]] = defaultdict(list)
    with suppress(PlayInterruptedError):
        for record in islice(play(pool, lambda *_: policy, None, should_stop), steps):
            if record.first and (name := split_name(record.agent.name)[0]) in behaviors:
                playing[record.agent] = []
                episodes[name].append(playing[record.agent])
            playing.get(record.agent, []).append(record)
    pool.reset()
    return {
        name for name, own in episodes.items() if history_gain(map(_columns, own)) > _CLEAR_GAIN
    }


def _columns(episode: list[Record]) -> tuple[Array, Array, Array]:
    steps = Steps.concatenate([record.steps for record in episode])
    actions = Actions.concatenate([record.actions for record in episode])
    taken = previous.encode(steps.spec.actions, actions.continuous, actions.discrete, steps.reward)
    observations = np.hstack([as_values(values) for values in steps.observations])
    return observations, taken[:, :-1], steps.reward + steps.group_reward


def history_gain(episodes: Iterable[tuple[Array, Array, Array]]) -> float:
    """Each has its observations, the actions taken on them, and the rewards that came with them."""
    inputs, targets = [], []
    for observations, actions, rewards in episodes:
        # An episode's first steps are left out, since their short history would tell the time.
        now = np.arange(_HISTORY - 1, len(observations) - 1)
        earlier = [
            np.c_[observations[now - k] - observations[now - k + 1], actions[now - k]]
            for k in range(1, _HISTORY)
        ]
        inputs.append(np.hstack([observations[now], actions[now], *earlier]))
        targets.append(np.c_[rewards[now + 1], observations[now + 1] - observations[now]])
    if sum(map(len, inputs)) < _FEWEST_SAMPLES:
        return 0.0
    outcomes = np.concatenate(targets)
    # By their ranks, or a few crashes would be all of the rewards' variance.
    outcomes[:, 0] = np.searchsorted(np.sort(outcomes[:, 0]), outcomes[:, 0])
    x, y = _standardized(np.concatenate(inputs)), _standardized(outcomes)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        present, whole = _explained(x[:, : x.shape[1] // _HISTORY], y), _explained(x, y)
    gains = (whole - present)[1:][y[:, 1:].std(dim=0) > 0]
    return max(float(whole[0] - present[0]), float(gains.mean()) if len(gains) else 0.0)


def _standardized(values: Array) -> Tensor:
    scaled = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-8)
    return torch.tensor(scaled.clip(-5, 5), dtype=torch.float32)


def _explained(x: Tensor, y: Tensor) -> Tensor:
    """The share of each target's variance, on the last of the samples."""
    split = round(len(x) * (1 - _HELD_OUT))
    network = nn.Sequential(nn.Linear(x.shape[1], _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, y.shape[1]))
    optimizer = Adam(network.parameters(), 3e-3)
    for rows in torch.randint(split, (_GRADIENT_STEPS, _BATCH)):
        optimizer.minimise((network(x[rows]) - y[rows]).square().mean())
    variance = y[split:].var(dim=0)
    errors: Tensor = (network(x[split:]) - y[split:]).detach().square().mean(dim=0)
    return (variance - errors).clamp(min=0) / variance.clamp(min=_LEAST_VARIANCE)
