"""Whether a task needs memory: does the recent past foretell what the present does not?

Small networks predict each step's reward and its change in the observation. One is given the
present observation and action, one the last few as well, and one the episode's first and mean
observations. They are compared on held-out steps.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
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
from trainers.rollout.policy import RandomPolicy

_HISTORY = 6  # steps
_FEWEST_SAMPLES, _FOLDS = 600, 3
_LEAST_VARIANCE = 0.5  # or a target that seldom changes would show a gain by chance
_WIDTH, _GRADIENT_STEPS, _BATCH = 64, 300, 128
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # whose multiples spread any series of ids evenly
_CLEAR_GAIN = 0.3  # of the variance. Fully observed tasks show under 0.1


def needing_memory(
    pool: Pool,
    behaviors: Mapping[str, Collection[int]],
    steps: int,
    share: float,
    should_stop: Callable[[], bool],
) -> set[str]:
    """Of the `behaviors`, each given with the sensors that its policy does not see, after this many
    random steps in all, of that `share` of the agents. The game then starts anew.
    """

    def rows(_name: str, _worker: int, seen: Steps) -> Array:
        return np.flatnonzero(seen.agent_id * _GOLDEN_RATIO % 1 < share)

    policy = RandomPolicy(0)
    playing: dict[AgentKey, list[Record]] = {}
    episodes: dict[str, list[list[Record]]] = defaultdict(list)
    with suppress(PlayInterruptedError):
        for record in islice(play(pool, lambda *_: policy, None, should_stop, rows=rows), steps):
            if record.first and (name := split_name(record.agent.name)[0]) in behaviors:
                playing[record.agent] = []
                episodes[name].append(playing[record.agent])
            playing.get(record.agent, []).append(record)
    pool.reset()
    return {
        name
        for name, own in episodes.items()
        if history_gain(_columns(episode, behaviors[name]) for episode in own) > _CLEAR_GAIN
    }


def _columns(episode: list[Record], unseen: Collection[int]) -> tuple[Array, Array, Array]:
    steps = Steps.concatenate([record.steps for record in episode])
    actions = Actions.concatenate([record.actions for record in episode])
    taken = previous.encode(steps.spec.actions, actions.continuous, actions.discrete, steps.reward)
    observations = np.hstack(
        [as_values(values) for i, values in enumerate(steps.observations) if i not in unseen]
    )
    return observations, taken[:, :-1], steps.reward + steps.group_reward


def history_gain(episodes: Iterable[tuple[Array, Array, Array]]) -> float:
    """Each has its observations, the actions taken on them, and the rewards that came with them."""
    described = [_describe(*episode) for episode in episodes]
    if sum(len(outcomes) for outcomes, *_ in described) < _FEWEST_SAMPLES:
        return 0.0
    outcomes, present, *histories = map(np.concatenate, zip(*described, strict=True))
    # By their ranks, or a few crashes would be all of the rewards' variance.
    ranked = np.sort(rewards := outcomes[:, 0])
    outcomes[:, 0] = ranked.searchsorted(rewards, "left") + ranked.searchsorted(rewards, "right")
    y = _standardized(outcomes)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        plain = _explained(_standardized(present), y)
        gains = [_explained(_standardized(np.c_[present, past]), y) - plain for past in histories]
    changing = max(int((y[:, 1:].std(dim=0) > 0).sum()), 1)
    return max(max(float(gain[0]), float(gain[1:].sum()) / changing) for gain in gains)


def _describe(observations: Array, actions: Array, rewards: Array) -> tuple[Array, ...]:
    """For each step: its outcome, the present, the recent past, and the episode so far."""
    seen, now = observations[:-1], np.arange(len(observations) - 1)
    changes = np.diff(observations, axis=0)
    steps = np.pad(np.c_[changes, actions[:-1]], ((_HISTORY, 0), (0, 0)))
    recent = np.hstack([steps[now + _HISTORY - k] for k in range(1, _HISTORY)])
    so_far = np.c_[observations[0 * now], seen.cumsum(axis=0) / (now[:, None] + 1)]
    # The present is told the time, or that would be a gain of any history.
    present = np.c_[seen, actions[:-1], np.minimum(now, _HISTORY), np.log1p(now)]
    return np.c_[rewards[1:], changes], present, recent, so_far


def _standardized(values: Array) -> Tensor:
    scaled = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-8)
    return torch.tensor(scaled.clip(-5, 5), dtype=torch.float32)


def _explained(x: Tensor, y: Tensor) -> Tensor:
    """The share of each target's variance, by cross-validation over stretches of the samples."""
    folds, errors = torch.arange(len(x)) * _FOLDS // len(x), torch.zeros_like(y)
    for is_held_out in (folds == fold for fold in range(_FOLDS)):
        inputs, targets = x[~is_held_out], y[~is_held_out]
        layers = nn.Linear(x.shape[1], _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, y.shape[1])
        optimizer = Adam((network := nn.Sequential(*layers)).parameters(), 1e-2)
        for rows in torch.randint(len(inputs), (_GRADIENT_STEPS, _BATCH)):
            optimizer.minimise((network(inputs[rows]) - targets[rows]).square().mean())
        errors[is_held_out] = (network(x[is_held_out]) - y[is_held_out]).detach().square()
    variance = y.var(dim=0)
    return (variance - errors.mean(dim=0)).clamp(min=0) / variance.clamp(min=_LEAST_VARIANCE)
