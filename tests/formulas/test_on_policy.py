"""A whole update of each policy-gradient method, against its formulas."""

import copy
import math

import numpy as np
import pytest
import torch
from torch.nn.functional import logsigmoid, silu

from tests.formulas.literal import (
    LENGTH,
    MEMORY,
    STEP,
    TWO_SIGNALS,
    WIDTH,
    draws,
    entropy_of,
    linear,
    log_normal,
    mean,
    prepare,
    sequences_of,
    standardize,
    trajectories_of,
)

LAMBDA, BETA, EPSILON = 0.8, linear(0.1, 1e-5), linear(0.3, 0.1)
CLIPPING = {"epsilon": 0.3, "num_epoch": 2, "batch_size": 1000, "buffer_size": 1000}

pytestmark = pytest.mark.parametrize("fast_path", [False, True], ids=["plain", "taped"])


def updated(trainer, monkeypatch, fast_path, tuning, network=MEMORY):
    algorithm, played, literal = prepare(
        trainer,
        monkeypatch,
        fast_path=fast_path,
        hyperparameters={"lambd": LAMBDA, "beta": 0.1, "max_grad_norm": 2} | tuning,
        network_settings=network,
        reward_signals=TWO_SIGNALS,
    )
    algorithm.context.progress.state.updates = 5
    for trajectories in played:  # one step in four is five updates old
        trajectories.rows["policy_version"] = 5 * (np.arange(len(trajectories.rows)) % 4 != 1)
    trajectories = trajectories_of(*played)
    for part in played:
        algorithm.observe(part, STEP)
    list(algorithm.update(STEP))
    return literal, trajectories


def policy_at(literal, step, features):
    """The log-probability of each component of the step's action, and the policy's entropy."""
    log_std, branches = (
        literal.weights["actor.log_std"][0],
        literal.branches(features, step.action_mask),
    )
    chosen = [branch[choice] for branch, choice in zip(branches, step.discrete, strict=True)]
    densities = log_normal(step.raw_continuous, literal.dense("actor.mean", features), log_std)
    spread = (0.5 * torch.log(2 * math.pi * math.e * log_std.exp() ** 2)).mean()
    return torch.stack([*densities, *chosen]), spread + sum(map(entropy_of, branches))


@torch.no_grad()
def estimate_values(literal, trajectories, scale=(0, 1)):
    """The critic's memory follows each agent through its episode."""
    memories = {}
    for steps in trajectories:
        rows, agent = [*steps, steps[-1].after], int(steps[0].agent)
        first = torch.zeros(6).double() if steps[0].first else memories[agent]
        features, states = literal.unroll("critic.body", rows, first)
        for row, x, state in zip(rows, features, [first, *states], strict=False):
            row.value = literal.heads("critic", x)[:, 0] * scale[1] + scale[0]
            row.critic_memory = memories[agent] = state


def estimate_returns(literal, trajectories, ends=lambda step: step.terminated, mates=False):
    """G(t) = r + γ((1 - λ) V(t + 1) + λ G(t + 1)), and r + γ V(next) at a trajectory's end."""
    for steps in trajectories:
        later = steps[-1].after.value
        for step in reversed(steps):
            blend = (1 - LAMBDA) * step.after.value + LAMBDA * later
            rewards = literal.rewards(step, step.mates_reward if mates else 0)
            step.target = later = rewards + literal.discounts(ends(step)) * blend
            step.advantage = (step.target - getattr(step, "baseline", step.value)).mean()


def standardize_advantages(steps):
    advantages = torch.stack([step.advantage for step in steps])
    for step in steps:
        step.advantage = (step.advantage - advantages.mean()) / advantages.std(correction=0)


def standardize_targets(steps):
    targets = torch.stack([step.target for step in steps])
    centre, spread = targets.mean(0), targets.std(0, correction=0)
    for step in steps:
        step.target, step.value = (step.target - centre) / spread, (step.value - centre) / spread


def forward(literal, sequences):
    """Each step with its log-probabilities, its entropy and its values under today's weights."""
    for steps in sequences:
        judged = literal.unroll("critic.body", steps, steps[0].critic_memory)[0]
        for step, x, y in zip(steps, literal.acting_features(steps), judged, strict=True):
            yield step, *policy_at(literal, step, x), literal.heads("critic", y)[:, 0]


def ppo_gain(step, log_probs):
    ratios = (log_probs - step.log_probs).exp()
    clipped = ratios.clamp(1 - EPSILON, 1 + EPSILON)
    return torch.minimum(ratios * step.advantage, clipped * step.advantage).mean()


def clipped_error(value, old, target, reach):
    held = old + (value - old).clamp(-reach, reach)
    return torch.maximum((value - target) ** 2, (held - target) ** 2).mean()


def descend(literal, terms, value_weight=0.5, extra=0, trained=("actor.", "critic.")):
    gain, value_loss, entropy = map(mean, zip(*terms, strict=True))
    loss = -gain + value_weight * value_loss - BETA * entropy + extra
    norm = literal.descend("optimizer", literal.gradient(loss, *trained), max_norm=2)
    losses = {"Losses/Policy Loss": gain.abs(), "Losses/Value Loss": value_loss}
    literal.report(losses | {"Policy/Gradient Norm": norm})


def cpc_loss(literal, sequences):
    def gru(x, state):
        w = {
            n: literal.weights[f"cpc.cell.{n}"]
            for n in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        }
        new, old = (
            (w["weight_ih"] @ x + w["bias_ih"]).chunk(3),
            (w["weight_hh"] @ state + w["bias_hh"]).chunk(3),
        )
        reset, keep = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
        return keep * state + (1 - keep) * (new[2] + reset * old[2]).tanh()

    def score(state, row):
        inputs = torch.cat([state, literal.encode("actor.body", row.seen)])
        return literal.dense("cpc.score.2", silu(literal.dense("cpc.score.0", inputs)))[0]

    rows = [row for steps in sequences for row in [*steps, None, None][:LENGTH]]
    decoys, right, wrong = [rows[i] for i in draws(len(rows), len(rows))], [], []
    for number, steps in enumerate(sequences):
        for start, state in enumerate(literal.acting_features(steps)):
            for later in range(start + 1, len(steps)):
                action = literal.flat_action(steps[later - 1].continuous, steps[later - 1].discrete)
                state = gru(literal.dense("cpc.embed", action), state)
                right.append(-logsigmoid(score(state, steps[later])))
                if decoy := decoys[number * LENGTH + later]:
                    wrong.append(-logsigmoid(-score(state, decoy)))
    return mean(right) + mean(wrong)


def estimated_ppo(monkeypatch, fast_path, tuning):
    literal, trajectories = updated("ppo", monkeypatch, fast_path, CLIPPING | tuning)
    estimate_values(literal, trajectories)
    estimate_returns(literal, trajectories)
    standardize_advantages([step for steps in trajectories for step in steps])
    return literal, trajectories


def test_ppo(monkeypatch, fast_path):
    literal, trajectories = estimated_ppo(monkeypatch, fast_path, {"cpc_weight": 0.3})
    for _ in range(2):
        terms = [
            (ppo_gain(step, log_probs), ((values - step.target) ** 2).mean(), entropy)
            for step, log_probs, entropy, values in forward(literal, sequences_of(trajectories))
        ]
        cpc = cpc_loss(literal, sequences_of(trajectories))
        descend(literal, terms, extra=0.3 * cpc, trained=("actor.", "critic.", "cpc."))
        literal.report({"Losses/CPC Loss": cpc})
    literal.assert_equal()


def test_ppo_with_clipped_values(monkeypatch, fast_path):
    literal, trajectories = estimated_ppo(monkeypatch, fast_path, {"value_clip": 0.02})
    for _ in range(2):
        terms = [
            (
                ppo_gain(step, log_probs),
                clipped_error(values, step.value, step.target, 0.02),
                entropy,
            )
            for step, log_probs, entropy, values in forward(literal, sequences_of(trajectories))
        ]
        descend(literal, terms)
    literal.assert_equal()


def test_a2c(monkeypatch, fast_path):
    literal, trajectories = updated("a2c", monkeypatch, fast_path, {})
    estimate_values(literal, trajectories)
    estimate_returns(literal, trajectories)
    terms = [
        (log_probs.sum() * step.advantage, ((values - step.target) ** 2).mean(), entropy)
        for step, log_probs, entropy, values in forward(literal, sequences_of(trajectories))
    ]
    descend(literal, terms)
    literal.assert_equal()


@torch.no_grad()
def estimate_vtrace(literal, trajectories, shared):
    for steps in trajectories:
        rows = [*steps, steps[-1].after]
        for row, x in zip(rows, literal.acting_features(rows), strict=True):
            row.value = literal.heads("critic", x)[:, 0] if shared else row.value
            row.ratio = (policy_at(literal, row, x)[0] - row.log_probs).sum().exp()
        later = rows[-1].value
        for step in reversed(steps):
            rewards, discounts = literal.rewards(step), literal.discounts(step.terminated)
            step.rho, trace = step.ratio.clamp(max=1.2), LAMBDA * step.ratio.clamp(max=0.9)
            step.advantage = (step.rho * (rewards + discounts * later - step.value)).mean()
            delta = step.rho * (rewards + discounts * step.after.value - step.value)
            step.target = later = (
                step.value + delta + discounts * trace * (later - step.after.value)
            )


@pytest.mark.parametrize("vtrace", [False, True])
def test_appo(monkeypatch, fast_path, vtrace):
    tuning = {
        "max_lag": 5,
        "value_clip": 0.02,
        "vtrace": vtrace,
        "vtrace_rho": 1.2,
        "vtrace_c": 0.9,
    }
    literal, trajectories = updated("appo", monkeypatch, fast_path, CLIPPING | tuning)
    estimate_values(literal, trajectories)
    if vtrace:
        estimate_vtrace(literal, trajectories, shared=False)
    else:
        estimate_returns(literal, trajectories)
    everything = [step for steps in trajectories for step in steps]
    standardize_targets(everything)
    standardize_advantages([step for step in everything if step.policy_version == 5])
    for _ in range(2):
        terms = []
        for step, log_probs, entropy, values in forward(literal, sequences_of(trajectories)):
            ratio = (log_probs - step.log_probs).sum().exp().clamp(0.05, 20)
            clipped = ratio.clamp(1 / (1 + EPSILON), 1 + EPSILON)
            gain = torch.minimum(ratio * step.advantage, clipped * step.advantage)
            if step.policy_version == 5:
                terms.append((gain, clipped_error(values, step.value, step.target, 0.02), entropy))
        descend(literal, terms)
    literal.assert_equal()


def test_impala(monkeypatch, fast_path):
    tuning = {"max_lag": 5, "vtrace_rho": 1.2, "vtrace_c": 0.9, "batch_size": 25, "burn_in": 1}
    literal, trajectories = updated("impala", monkeypatch, fast_path, tuning)
    unrolls, latest = [], {}
    for steps in trajectories:
        burn_in = [] if steps[0].first else [copy.copy(latest[int(steps[0].agent)])]
        for step in burn_in:
            step.after, step.policy_version = steps[0], None
        unrolls.append(burn_in + steps)
        latest[int(steps[0].agent)] = steps[-1]
    estimate_vtrace(literal, unrolls, shared=True)
    standardize_targets([step for steps in trajectories for step in steps])
    assert sum(map(len, unrolls)) // 25 == 2
    for share in np.array_split(np.arange(len(unrolls)), 2):
        terms = []
        for steps in (unrolls[number] for number in share):
            for step, x in zip(steps, literal.acting_features(steps), strict=True):
                log_probs, entropy = policy_at(literal, step, x)
                rho = (log_probs - step.log_probs).sum().exp().clamp(max=1.2).detach()
                gain = log_probs.sum() * step.advantage / step.rho * rho
                error = ((literal.heads("critic", x)[:, 0] - step.target) ** 2).mean()
                terms += [(gain, error, entropy)] if step.policy_version == 5 else []
        descend(literal, terms, value_weight=0.25, trained=("actor.", "critic.heads."))
    literal.assert_equal(but=["critic.body."])


def group_features(literal, row, *, mates_act):
    """Attention over the members, and how many they are. The agent's own action is never seen."""

    def embed(kind, *inputs):
        return standardize(silu(literal.dense(f"critic.{kind}.0", torch.cat(inputs))))

    members = [] if row.departed else [embed("observed", row.seen)]
    for mate in row.columns["mates/present"].nonzero()[:, 0]:
        keys = "observation:0", "raw_continuous", "discrete"
        seen, *action = (row.columns[f"mates/{key}"][mate] for key in keys)
        acted = embed("acted", seen, literal.flat_action(*action))
        members.append(acted if mates_act else embed("observed", seen))
    query, key, value = (
        torch.stack([literal.dense(f"critic.attention.{part}", m).view(4, -1) for m in members])
        for part in ("query", "key", "value")
    )
    mixed = []
    for member, asked in zip(members, query, strict=True):
        shares = ((asked * key).sum(2, keepdim=True) / math.sqrt(WIDTH)).softmax(0)
        attended = literal.dense("critic.attention.output", (shares * value).sum(0).flatten())
        mixed.append(standardize(attended + member))
    return literal.encode("critic", mean(mixed)), len(members)


def group_estimates(literal, rows, state, *, mates_act):
    for row in rows:
        features, members = group_features(literal, row, mates_act=mates_act)
        before, (x, state) = state, literal.lstm("critic.memory", features, state)
        yield (
            literal.heads("critic", torch.cat([x, torch.tensor([2 * members / 3 - 1])]))[:, 0],
            before,
        )


def test_poca(monkeypatch, fast_path):
    literal, trajectories = updated("poca", monkeypatch, fast_path, CLIPPING | {"num_epoch": 4})
    for name in ("value", "baseline"):
        memories = {}
        for steps in trajectories:
            rows, agent = [*steps, steps[-1].after], int(steps[0].agent)
            first = torch.zeros(6).double() if steps[0].first else memories[agent]
            estimates = group_estimates(literal, rows, first, mates_act=name == "baseline")
            for row, (estimate, memory) in zip(rows, estimates, strict=True):
                memories[agent] = memory.detach()
                vars(row).update({name: estimate.detach(), f"{name}_memory": memories[agent]})
    estimate_returns(literal, trajectories, lambda s: s.terminated and not s.mates_remain, True)
    standardize_advantages([step for steps in trajectories for step in steps])
    for _ in range(4):
        terms, baseline_errors = [], []
        for steps in sequences_of(trajectories):
            values = group_estimates(literal, steps, steps[0].value_memory, mates_act=False)
            baselines = group_estimates(literal, steps, steps[0].baseline_memory, mates_act=True)
            rows = zip(steps, literal.acting_features(steps), values, baselines, strict=True)
            for step, x, (value, _), (baseline, _) in rows:
                log_probs, entropy = policy_at(literal, step, x)
                error = ((value - step.target) ** 2).mean()
                terms.append((ppo_gain(step, log_probs), error, entropy))
                baseline_errors.append(clipped_error(baseline, step.baseline, step.target, EPSILON))
        descend(literal, terms, extra=0.25 * mean(baseline_errors))
        literal.report({"Losses/Baseline Loss": mean(baseline_errors)})
    literal.assert_equal(but=["critic.attention.key.bias"])  # its gradient is only rounding
