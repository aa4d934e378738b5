"""A second, slow implementation to hold the algorithms against: one step at a time, in doubles.

It shares no code with the product, and takes from it only the first weights, by their names in a
checkpoint, and the steps that were played.
"""

import math
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import layer_norm, silu

from tests.helpers import Noise, small, spec_of
from tests.training.variety import collect, learner_for
from tiltyard import Steps
from trainers.engine.step import Compute
from trainers.settings.source import merge

RATE, WIDTH, LENGTH = 0.02, 8, 3
STEP, LAST_STEP = 100, 400  # so linear schedules are a quarter of the way down
MEMORY = {"memory": {"sequence_length": LENGTH, "memory_size": 6}}
NETWORK = {"hidden_units": WIDTH, "num_layers": 1}
#: Of different strengths and discounts, and the second runs on past a termination.
TWO_SIGNALS = {
    "extrinsic": {"strength": 2, "gamma": 0.9},
    "rnd": {"strength": 0.1, "gamma": 0.7, "learning_rate": 0, "network_settings": NETWORK},
}


def normal_noise(size):
    return torch.arange(1, size + 1).sin()


def uniform_noise(size):
    return 0.5 + 0.4 * torch.arange(2, size + 2).sin()


def fix_the_noise(monkeypatch):
    """Every row gets the same, so that nothing depends on how rows are arranged."""
    monkeypatch.setattr(torch, "randn_like", lambda x: normal_noise(x.shape[-1]).expand_as(x))
    monkeypatch.setattr(torch, "rand_like", lambda x: uniform_noise(x.shape[-1]).expand_as(x))
    monkeypatch.setattr(torch, "rand", lambda size, **kind: torch.full((size,), 0.5, **kind))
    monkeypatch.setattr(torch.Tensor, "exponential_", lambda x: uniform_noise(x.shape[-1]))
    monkeypatch.setattr(torch, "randint", lambda top, size, device: torch.tensor(draws(top, *size)))


def draws(top, size):
    return (5 * np.arange(size) + 1) % top


class InOrder:
    """In place of the generator that shuffles and samples."""

    def permutation(self, items):
        return np.arange(items) if isinstance(items, int) else items

    def integers(self, top, size):
        return draws(top, size)


class Ragged(Noise):
    """Episodes that terminate or are cut short at random, each agent's by itself."""

    def step(self, actions):
        chance, ending = self.random.random(self.agents), self._steps()
        ending.terminated[:], ending.truncated[:] = chance < 0.15, chance > 0.9
        ending.group_reward[:] = 0.5
        return {self.names[0]: Steps.concatenate([ending[ending.ends], self._steps()])}


def prepare(trainer, monkeypatch, spec=None, *, fast_path=False, steps=40, **changes):
    """An algorithm whose weights have moved since it played, what it played, and its `Literal`."""
    base = {
        "hyperparameters": {"learning_rate": RATE, "learning_rate_schedule": "linear"},
        "network_settings": NETWORK,
        "time_horizon": 5,
        "max_steps": LAST_STEP,
    }
    behavior = merge(small(trainer, **base), changes)
    learner = learner_for(spec or spec_of(), behavior, Compute(fast_path=fast_path))
    played = collect(learner, steps, Ragged(learner.spec, agents=3))
    for parameter in (algorithm := learner.algorithm).parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    vars(algorithm.context)["random"] = InOrder()
    fix_the_noise(monkeypatch)
    return algorithm, played, Literal(algorithm)


def rows_of(*played):
    """Every row, with its columns as attributes and the next row as `after`."""
    rows = []
    for trajectories in played:
        for index in range(len(trajectories.rows)):
            columns = {key: torch.tensor(c[index]) for key, c in trajectories.rows.columns.items()}
            columns = {k: v.double() if v.is_floating_point() else v for k, v in columns.items()}
            rows.append(SimpleNamespace(**columns, seen=columns["observation:0"], columns=columns))
    for row, after in pairwise(rows):
        row.after = after
    return rows


def trajectories_of(*played):
    trajectories = [[]]
    for row in rows_of(*played):
        trajectories.append([]) if row.closing else trajectories[-1].append(row)
    return [steps for steps in trajectories if steps]


def sequences_of(trajectories, length=LENGTH):
    return [steps[i : i + length] for steps in trajectories for i in range(0, len(steps), length)]


def mean(values):
    return sum(values := list(values)) / len(values)


def linear(first, last):
    return first + (last - first) * STEP / LAST_STEP


def standardize(x):
    return layer_norm(x, x.shape, eps=1e-5)


def log_normal(x, centre, log_std):
    return -((x - centre) ** 2) / (2 * log_std.exp() ** 2) - log_std - math.log(2 * math.pi) / 2


def entropy_of(log_probs):
    return -sum(p.exp() * p for p in log_probs)


class Literal:
    def __init__(self, algorithm):
        self.algorithm, self.actions = algorithm, algorithm.context.spec.actions
        self.before = {name: t.double() for name, t in algorithm.state_dict().items()}
        self.trainable = [name for name, p in algorithm.named_parameters(remove_duplicate=False)]
        self.weights = {name: t.clone().requires_grad_() for name, t in self.before.items()}
        self.optimizers, self.statistics = {}, {}

    def dense(self, name, x):
        return self.weights[f"{name}.weight"] @ x + self.weights[f"{name}.bias"]

    def encode(self, body, *inputs):
        return silu(self.dense(f"{body}.dense.0", torch.cat(inputs)))

    def lstm(self, name, x, state):
        w, (hidden, cell) = self.weights, state.chunk(2)
        gates = w[f"{name}.lstm.weight_ih_l0"] @ x + w[f"{name}.lstm.bias_ih_l0"]
        gates = gates + w[f"{name}.lstm.weight_hh_l0"] @ hidden + w[f"{name}.lstm.bias_hh_l0"]
        write, keep, candidate, show = gates.chunk(4)
        cell = keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
        return show.sigmoid() * cell.tanh(), torch.cat([show.sigmoid() * cell.tanh(), cell])

    def unroll(self, body, rows, state=None, extra=lambda row: ()):
        """The features at each row, and the memory after each."""
        features, states = [], []
        for row in rows:
            x = self.encode(body, row.seen, *extra(row))
            if f"{body}.memory.lstm.bias_ih_l0" in self.weights:
                state = torch.zeros(6).double() if state is None else state
                x, state = self.lstm(f"{body}.memory", x, state)
            features.append(x)
            states.append(state)
        return features, states

    def acting_features(self, rows, actor="actor"):
        return self.unroll(f"{actor}.body", rows, getattr(rows[0], "memory", None))[0]

    def heads(self, critic, features):
        """[signals, outputs]"""
        signals = self.algorithm.context.settings.reward_signals
        return torch.stack([self.dense(f"{critic}.heads.{name}", features) for name in signals])

    def branches(self, features, allowed, actor="actor"):
        """The log-probabilities of each branch's choices."""
        if not self.actions.branches:
            return []
        logits = self.dense(f"{actor}.logits", features).masked_fill(~allowed, -1e8)
        return [part.log_softmax(0) for part in logits.split(self.actions.branches)]

    def flat_action(self, continuous, discrete):
        choices = zip(self.actions.branches, discrete, strict=True)
        return torch.cat([continuous, *(torch.eye(n).double()[c] for n, c in choices)])

    def novelty(self, row):
        guess, truth = (self.encode(f"signals.rnd.{n}", row.seen) for n in ("predictor", "target"))
        return ((guess - truth.detach()) ** 2).sum()

    def rewards(self, row, from_mates=0):
        """Of TWO_SIGNALS, as are the discounts."""
        game = row.reward + row.group_reward + from_mates
        return torch.stack([2 * game, 0.1 * self.novelty(row)]).detach()

    def discounts(self, terminated):
        return torch.tensor([0.0 if terminated else 0.9, 0.7]).double()

    def gradient(self, loss, *prefixes):
        names = [name for start in prefixes for name in self.trainable if name.startswith(start)]
        tensors = [self.weights[name] for name in names]
        parts = torch.autograd.grad(loss, tensors, retain_graph=True, materialize_grads=True)
        return list(zip(tensors, parts, strict=True))

    def descend(self, name, gradient, rate=None, max_norm=math.inf, momentum=0.9):
        tensors = [tensor for tensor, _ in gradient]
        if name not in self.optimizers:
            rate = linear(RATE, 0) if rate is None else rate
            self.optimizers[name] = torch.optim.Adam(tensors, rate, (momentum, 0.999))
        for tensor, part in gradient:
            tensor.grad = part.clone()
        norm = torch.nn.utils.clip_grad_norm_(tensors, max_norm)
        self.optimizers[name].step()
        return norm

    def follow(self, target, live, tau):
        for name in self.trainable:
            if name.startswith(target):
                ahead = self.weights[live + name.removeprefix(target)]
                self.weights[name].data = (1 - tau) * self.weights[name].data + tau * ahead.data

    def report(self, statistics):
        for tag, value in statistics.items():
            self.statistics.setdefault(tag, []).append(value.item())

    def assert_equal(self, but=()):
        """Statistics, every optimiser's moments, and how every weight has changed."""
        reported, state = self.algorithm.context.metrics.take_means(), self.algorithm.state_dict()
        expected = {tag: mean(values) for tag, values in self.statistics.items()}
        assert {tag: reported[tag] for tag in expected} == pytest.approx(expected, 1e-3, 1e-5)
        for name, optimizer in self.optimizers.items():
            for ours, theirs in (("first_moment", "exp_avg"), ("second_moment", "exp_avg_sq")):
                moment = torch.cat([part[theirs].flatten() for part in optimizer.state.values()])
                assert (state[f"{name}.{ours}"] - moment).norm() < 1e-3 * moment.norm(), name
        names = [name for name in self.trainable if not name.startswith(tuple(but))]
        ours, theirs = (
            torch.cat([(after[name] - self.before[name]).flatten() for name in names])
            for after in (state, self.weights)
        )
        assert (ours - theirs).norm() < 3e-3 * theirs.norm()
