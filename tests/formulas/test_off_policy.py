"""Two gradient steps of each method that learns from replay, against its formulas."""

import math

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import silu

from tests.formulas.literal import (
    LENGTH,
    MEMORY,
    STEP,
    TWO_SIGNALS,
    draws,
    entropy_of,
    linear,
    log_normal,
    mean,
    normal_noise,
    prepare,
    rows_of,
    sequences_of,
    standardize,
    trajectories_of,
    uniform_noise,
)
from tests.helpers import DISCRETE, spec_of
from trainers.experience.priorities import PrioritizedReplay

TAU, N_STEP, SEQUENCES = 0.3, 2, 8
PRIORITIZED = {
    "tau": TAU,
    "n_step": N_STEP,
    "priority_alpha": 0.6,
    "batch_size": SEQUENCES * LENGTH,
}

pytestmark = pytest.mark.parametrize("fast_path", [False, True], ids=["plain", "taped"])


def take_two_steps(algorithm, played):
    for trajectories in played:
        algorithm.observe(trajectories, STEP)
    algorithm.pacer.state.owed, algorithm.pacer.state.owed_to_signals = 2, 0
    steps, replay = algorithm.update(STEP), algorithm.replay
    sums = vars(replay._masses).values() if isinstance(replay, PrioritizedReplay) else ()
    before = [tensor.clone() for tensor in sums]
    next(steps)
    for tensor, values in zip(sums, before, strict=True):  # so that both draw the same sequences
        tensor.copy_(values)
    list(steps)


def replayed(trainer, monkeypatch, fast_path, spec=None):
    """The `Literal`, and the sequences drawn by priority, each with its importance weight."""
    algorithm, played, literal = prepare(
        trainer,
        monkeypatch,
        spec,
        fast_path=fast_path,
        hyperparameters=PRIORITIZED | {"max_grad_norm": 1},
        network_settings=MEMORY,
        reward_signals=TWO_SIGNALS,
    )
    for trajectories in played:
        trajectories.rows["priority"] = 1.0 + np.arange(len(trajectories.rows)) % 5
    sequences = sequences_of(trajectories_of(*played))
    take_two_steps(algorithm, played)
    chances = np.array([steps[0].priority for steps in sequences])
    chances /= chances.sum()
    weights = (len(chances) * chances) ** -linear(0.4, 1)
    drawn = chances.cumsum().searchsorted((np.arange(SEQUENCES) + 0.5) / SEQUENCES, "right")
    return literal, [(sequences[i], weights[i] / weights.max()) for i in drawn]


def n_step_targets(literal, steps, values_along):
    """`values_along(rows)` values the sequence's rows, run on for as far as its returns reach."""
    rows = list(steps)
    for _ in range(N_STEP):
        rows += [] if rows[-1].closing else [rows[-1].after]
    values = values_along(rows)
    for start in range(len(steps)):
        total, factor, reached = 0, 1, start
        while reached < start + N_STEP and not rows[reached].closing:
            total = total + factor * literal.rewards(rows[reached])
            factor, reached = factor * literal.discounts(rows[reached].terminated), reached + 1
        yield (total + factor * values[reached]).detach()


def test_sac(monkeypatch, fast_path):
    literal, batch = replayed("sac", monkeypatch, fast_path)
    branch_sizes = literal.actions.branches

    def values_of(network, rows):
        return [literal.heads(network, x)[:, 0] for x in literal.unroll(f"{network}.body", rows)[0]]

    def q_of(network, steps, action, choices):
        """The mean over branches of the values of their choices, weighted by `choices`."""
        features = literal.unroll(f"{network}.body", steps, extra=lambda step: [action(step)])[0]
        pairs = zip(steps, features, strict=True)
        return [literal.heads(network, x) @ choices(step) / len(branch_sizes) for step, x in pairs]

    def taken(step):
        return literal.flat_action(step.continuous[:0], step.discrete)

    for _ in range(2):
        log_alphas, terms = literal.weights["temperatures.logs"], []
        alphas = log_alphas.detach().exp()
        for steps, importance in batch:
            for step, x in zip(steps, literal.acting_features(steps), strict=True):
                centre, log_std = literal.dense("actor.mean", x), literal.dense("actor.log_std", x)
                raw = centre + log_std.exp() * normal_noise(2)
                step.fresh, branches = raw.tanh(), literal.branches(x, step.action_mask)
                log_density = log_normal(raw, centre, log_std) - (1 - step.fresh**2).log()
                step.entropies = torch.stack([-log_density.sum(), *map(entropy_of, branches)])
                step.chances = torch.cat(branches).exp()
            columns = (
                n_step_targets(literal, steps, lambda rows: values_of("target", rows)),
                values_of("value", steps),
                *(q_of(q, steps, lambda s: s.continuous, taken) for q in ("q1", "q2")),
                *(q_of(q, steps, lambda s: s.fresh, lambda s: s.chances) for q in ("q1", "q2")),
            )
            for step, target, value, q1, q2, fresh1, fresh2 in zip(steps, *columns, strict=True):
                bonuses = alphas * step.entropies
                soft = (torch.minimum(fresh1, fresh2) + bonuses[0] + bonuses[1:].mean()).detach()
                sought = torch.tensor([-2, *(0.2 * math.log(size) for size in branch_sizes)])
                surplus = log_alphas * (step.entropies.detach() - sought)
                terms.append(
                    (
                        importance * ((q1 - target) ** 2).mean() / 2,
                        importance * ((q2 - target) ** 2).mean() / 2,
                        ((value - soft) ** 2).mean() / 2,
                        -len(branch_sizes) * fresh1.mean() - bonuses.sum(),
                        surplus[0] + surplus[1:].mean(),
                    )
                )
        q1, q2, value, policy, temperature = map(mean, zip(*terms, strict=True))
        gradients = {
            "policy_optimizer": literal.gradient(policy, "actor."),
            "critic_optimizer": literal.gradient(q1 + q2 + value, "q1.", "q2.", "value."),
            "temperature_optimizer": literal.gradient(temperature, "temperatures."),
        }
        norms = [literal.descend(name, parts, max_norm=1) for name, parts in gradients.items()]
        literal.follow("target.", "value.", TAU)
        losses = {"Q1": q1, "Q2": q2, "Value": value, "Policy": policy}
        literal.report({f"Losses/{name} Loss": loss for name, loss in losses.items()})
        literal.report({"Policy/Gradient Norm": norms[0]})
    literal.assert_equal()


def test_dqn(monkeypatch, fast_path):
    literal, batch = replayed("dqn", monkeypatch, fast_path, spec_of(actions=DISCRETE))

    def q_along(network, rows):
        """At each row, [signals, choices] for each branch. The actor holds the signals' sum."""
        actor = "actor" if network == "q" else "target.actor"
        for x in literal.acting_features(rows, actor):
            bonus = literal.dense(f"{network}.shares.rnd", x)
            advantages = torch.stack([literal.dense(f"{actor}.logits", x) - bonus, bonus])
            branches = advantages.split(DISCRETE.branches, dim=1)
            yield [literal.heads(network, x) + a - a.mean(1, keepdim=True) for a in branches]

    def double_q(rows):
        values = []
        for row, live, slow in zip(rows, q_along("q", rows), q_along("target", rows), strict=True):
            masks = row.action_mask.split(DISCRETE.branches)
            best = [
                q.sum(0).masked_fill(~m, -math.inf).argmax()
                for q, m in zip(live, masks, strict=True)
            ]
            values.append(mean(q[:, choice] for q, choice in zip(slow, best, strict=True)))
        return values

    for _ in range(2):
        losses, priorities = [], []
        for steps, importance in batch:
            targets, sizes = n_step_targets(literal, steps, double_q), []
            for step, target, branches in zip(steps, targets, q_along("q", steps), strict=True):
                pairs = zip(branches, step.discrete, strict=True)
                errors = torch.cat([q[:, choice] - target for q, choice in pairs]).abs()
                losses.append(
                    importance * torch.where(errors < 1, errors**2 / 2, errors - 0.5).mean()
                )
                sizes.append(errors.mean().item())
            priorities.append(max(sizes) ** 0.6)
        gradient = literal.gradient(mean(losses), "actor.", "q.shares.", "q.heads.")
        norm = literal.descend("optimizer", gradient, max_norm=1)
        for part, live in (("actor.", "actor."), ("shares.", "q.shares."), ("heads.", "q.heads.")):
            literal.follow(f"target.{part}", live, TAU)
        literal.report({"Losses/Value Loss": mean(losses), "Policy/Gradient Norm": norm})
    literal.assert_equal(but=["q.actor."])
    stored = literal.algorithm.replay.priorities()
    assert sorted(stored[stored % 1 != 0]) == pytest.approx(sorted(set(priorities)), rel=1e-3)


class WorldModel:
    """Dreamer's networks, on one state at a time."""

    def __init__(self, literal):
        self.literal, self.dense = literal, literal.dense
        half = torch.linspace(0, 12, 33).double().exp() - 1
        self.bins = torch.cat([-half[1:].flip(0), half])

    def block(self, name, *inputs):
        return silu(standardize(self.dense(f"{name}.0", torch.cat(inputs))))

    def head(self, name, *inputs):
        return self.dense(f"{name}.3", self.block(name, *inputs))

    def latents(self, name, *inputs):
        """[classes, latents]"""
        return 0.99 * self.head(name, *inputs).view(4, -1).softmax(0) + 0.01 / 4

    def sample(self, chances):
        classes = (chances.cumsum(0) <= uniform_noise(chances.shape[1])).sum(0)
        return (torch.eye(4)[:, classes] + chances - chances.detach()).flatten()

    def advance(self, memory, code, action):
        inputs = (
            self.block("actor.dynamics.of_code", code),
            self.block("actor.dynamics.of_action", action),
            memory,
        )
        gates = standardize(self.dense("actor.dynamics.gates.0", torch.cat(inputs)))
        reset, candidate, update = gates.chunk(3)
        share = (update - 1).sigmoid()
        return share * (reset.sigmoid() * candidate).tanh() + (1 - share) * memory

    def effect(self, state, action):
        """On the reward's logits, and on the discount's."""
        product = self.block("effect.of_state", state) * self.dense("effect.of_action", action)
        return self.head("effect.logits", product).split([65, 1])

    def predict(self, name, state, more=0):
        return ((self.head(f"{name}.layers", state) + more).softmax(0) @ self.bins).detach()

    def two_hot_error(self, name, state, target, more=0):
        above = int(torch.searchsorted(self.bins, target))
        share = (target - self.bins[above - 1]) / (self.bins[above] - self.bins[above - 1])
        log_probs = (self.head(f"{name}.layers", state) + more).log_softmax(0)
        return -share * log_probs[above] - (1 - share) * log_probs[above - 1]

    def critic_error(self, state, target):
        slow = self.predict("target", state)
        return sum(self.two_hot_error("critic", state, y) for y in (target, slow))

    def act(self, state):
        """An action, its log-probability and the policy's entropy."""
        x, allowed = self.block("actor.trunk", state), self.head("world.flags", state)[1:] > 0
        centre = self.dense("actor.mean", x).tanh()
        std = 0.1 + 0.9 * (self.dense("actor.log_std", x) + 2).sigmoid()
        raw, branches = (centre + std * normal_noise(2)).detach(), self.literal.branches(x, allowed)
        choices = [(b - uniform_noise(len(b)).log()).argmax() for b in branches]
        log_prob = log_normal(raw, centre, std.log()).sum()
        log_prob = log_prob + sum(b[c] for b, c in zip(branches, choices, strict=True))
        entropy = (2 * math.pi * math.e * std**2).log().mean() / 2 + sum(map(entropy_of, branches))
        return self.literal.flat_action(raw.clamp(-1, 1), choices), log_prob, entropy


def fit_the_model(literal, model, windows):
    """Returns the states of each window."""

    def divergence(q, p):
        return (q * (q / p).log()).sum().clamp(min=1)

    errors = {name: [] for name in ("Reconstruction", "Dynamics", "Reward", "Continue", "Mask")}
    states = [[] for _ in windows]
    for rows, found in zip(windows, states, strict=True):
        memory, previous = torch.zeros(6).double(), None
        for before, row in zip([None, *rows], rows, strict=False):
            seen = row.seen.sign() * (1 + row.seen.abs()).log()
            q = model.latents(
                "actor.dynamics.posterior", memory, literal.encode("actor.body", seen)
            )
            p, code = model.latents("world.prior", memory), model.sample(q)
            state = torch.cat([memory, code])
            guess = literal.dense("world.sensors.0", model.block("world.decoder", state))
            flags = model.head("world.flags", state)
            errors["Reconstruction"].append(((guess - seen) ** 2).sum())
            errors["Dynamics"].append(divergence(q.detach(), p) + 0.1 * divergence(q, p.detach()))
            if before and not before.closing:
                reward = before.reward + before.group_reward
                paying, ending = model.effect(*previous)
                errors["Reward"].append(model.two_hot_error("world.reward", state, reward, paying))
                errors["Continue"].append(
                    cross_entropy(flags[0] + ending[0], 0.9 * (~before.terminated).double())
                )
            action = literal.flat_action(row.continuous, row.discrete)
            previous = state, action
            memory = 0 * memory if row.closing else model.advance(memory, code, action)
            if not row.closing:
                errors["Mask"].append(
                    cross_entropy(flags[1:], row.action_mask.double(), reduction="sum")
                )
            found.append(state.detach())
    losses = {f"Losses/{name} Loss": mean(terms) for name, terms in errors.items()}
    gradient = literal.gradient(
        sum(losses.values()), "actor.body.", "actor.dynamics.", "world.", "effect."
    )
    literal.descend("model_optimizer", gradient, max_norm=100)
    literal.report(losses)
    return states


def imagine(model, state):
    """Two steps, each with its state, log-probability, entropy, discount and λ-return."""
    steps, rewards = [], []
    for _ in range(2):
        action, log_prob, entropy = model.act(state)
        memory = model.advance(state[:6], state[6:], action)
        after = torch.cat([memory, model.sample(model.latents("world.prior", memory))]).detach()
        paying, ending = model.effect(state, action)
        discount = (model.head("world.flags", after)[0] + ending[0]).sigmoid().detach()
        steps.append([state, log_prob, entropy, discount, after])
        rewards.append(model.predict("world.reward", after, paying))
        state = after
    later = model.predict("critic", state)
    for step in reversed(steps):
        blend = 0.2 * model.predict("critic", step[4]) + 0.8 * later
        step[4] = later = rewards.pop() + step[3] * blend
    return steps


def fit_the_behaviour(literal, model, windows, states, percentiles):
    dreams = [[imagine(model, state) for state in found] for found in states]
    returns = sorted(step[4] for window in dreams for dream in window for step in dream)
    margin = len(returns) // 20
    percentiles += 0.01 * (torch.stack([returns[margin], returns[-1 - margin]]) - percentiles)
    spread, gains, errors, replayed_errors = max(percentiles[1] - percentiles[0], 1), [], [], []
    for rows, found, window in zip(windows, states, dreams, strict=True):
        for before, row, dream in zip([None, *rows], rows, window, strict=False):
            weight = 0 if row.closing and (before is None or before.terminated) else 1
            for state, log_prob, entropy, discount, target in dream:
                advantage = (target - model.predict("critic", state)) / spread
                gains.append(weight * (log_prob * advantage + 0.1 * entropy))
                errors.append(weight * model.critic_error(state, target))
                weight = weight * discount
        imagined = [dream[0][4] for dream in window]
        later = imagined[-1]
        for time in reversed(range(len(rows) - 1)):
            row, blend = rows[time], 0.2 * imagined[time + 1] + 0.8 * later
            target = row.reward + row.group_reward + 0.9 * (~row.terminated).double() * blend
            later = imagined[time] if row.closing else target
            replayed_errors += [] if row.closing else [model.critic_error(found[time], target)]
    loss = -mean(gains) + mean(errors) + 0.3 * mean(replayed_errors)
    trained = "actor.mean.", "actor.log_std.", "actor.logits.", "actor.trunk.", "critic."
    norm = literal.descend("behaviour_optimizer", literal.gradient(loss, *trained), max_norm=100)
    literal.follow("target.", "critic.", TAU)
    losses = {"Losses/Policy Loss": -mean(gains), "Losses/Value Loss": mean(errors)}
    literal.report(losses | {"Policy/Gradient Norm": norm})


def test_dreamer(monkeypatch, fast_path):
    tuning = {"batch_size": 8 * LENGTH, "imagination_horizon": 2, "lambd": 0.8, "beta": 0.1}
    algorithm, played, literal = prepare(
        "dreamer",
        monkeypatch,
        fast_path=fast_path,
        hyperparameters=tuning | {"tau": TAU},
        network_settings=MEMORY,
        reward_signals={"extrinsic": {"gamma": 0.9}},
    )
    model, rows, percentiles = WorldModel(literal), rows_of(*played), torch.zeros(2).double()
    for name in ("critic", "target", "world.reward"):  # or the far bins would swamp the rest
        for weights in (literal.weights, literal.before, algorithm.state_dict()):
            weights[f"{name}.layers.3.bias"].data -= 2 * model.bins.abs().log1p()
    algorithm.percentiles[1] = percentiles[1] = 3
    take_two_steps(algorithm, played)
    windows = [(2 * rows)[start : start + LENGTH] for start in draws(len(rows), 8)]
    for _ in range(2):
        states = fit_the_model(literal, model, windows)
        fit_the_behaviour(literal, model, windows, states, percentiles)
    literal.assert_equal()
