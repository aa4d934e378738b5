"""Two of XQC's steps for the critics and for the actor, against its formulas."""

import math

import pytest
import torch

from tests.formulas.literal import (
    LAST_STEP,
    LENGTH,
    MEMORY,
    STEP,
    TWO_SIGNALS,
    draws,
    entropy_of,
    log_normal,
    mean,
    normal_noise,
    prepare,
    sequences_of,
    trajectories_of,
    uniform_noise,
)
from tests.formulas.test_off_policy import TAU, take_two_steps

ATOMS = torch.linspace(-5, 5, 11).double()


def normed(literal, stack, rows, *, by_batch):
    """Of [rows, inputs]. Statistics of the batch move the running ones."""
    w = literal.weights

    def norm(name, x):
        centre, variance = w[f"{name}.mean"].detach(), w[f"{name}.variance"].detach()
        if by_batch:
            w[f"{name}.mean"] = centre + 0.03 * (x.mean(0) - centre)
            w[f"{name}.variance"] = variance + 0.03 * (x.var(0) - variance)
            centre, variance = x.mean(0), x.var(0, correction=0)
        return (x - centre) / (variance + 1e-3).sqrt() * w[f"{name}.weight"] + w.get(
            f"{name}.bias", 0
        )

    return norm(f"{stack}.2", norm(f"{stack}.0", rows) @ w[f"{stack}.1.weight"].T).relu()


def to_unit_length(literal, *prefixes):
    for name in literal.trainable:
        if name.startswith(prefixes) and (weight := literal.weights[name]).dim() == 2:
            weight.data /= weight.data.norm(dim=1, keepdim=True)


def return_scales(literal, trajectories):
    sums, values, running, weights = [], [], {}, {}
    for step in (step for steps in trajectories for step in steps):
        agent, kept = int(step.agent), literal.discounts(step.first)
        running[agent] = literal.rewards(step) + kept * running.get(agent, 0)
        weights[agent] = 1 - literal.discounts(False) + kept * weights.get(agent, 0)
        sums.append(running[agent])
        values.append(sums[-1] / weights[agent].clamp(min=0.1) if step.truncated else sums[-1])
    spread, largest = torch.stack(sums).std(0, correction=0), torch.stack(values).abs().amax(0)
    return torch.maximum(spread, largest / 5)


def act(literal, features, allowed):
    """A fresh continuous action, each branch's log-probabilities, and the entropies."""
    centre, log_std = (literal.dense(f"actor.{head}", features) for head in ("mean", "log_std"))
    raw, branches = (
        centre + log_std.clamp(max=2).exp() * normal_noise(2),
        literal.branches(features, allowed),
    )
    density = log_normal(raw, centre, log_std.clamp(max=2)) + 2 * raw.cosh().log()
    return raw.tanh(), branches, torch.stack([-density.sum(), *map(entropy_of, branches)])


def distribution(literal, critic, features, choices):
    """[signals, atoms] probabilities, for one choice in each branch."""
    logits = literal.heads(critic, features).view(2, 5, -1)
    return (logits[:, choices[0]] + logits[:, 3 + choices[1]]).softmax(1)


def of_each_choice(literal, critic, features, branches):
    """For each branch, a distribution for each of its choices, with the other branch's sampled."""
    drawn = [(branch - uniform_noise(len(branch)).log()).argmax() for branch in branches]
    return [
        [
            distribution(literal, critic, features, [*drawn[:b], choice, *drawn[b + 1 :]])
            for choice in range(len(branch))
        ]
        for b, branch in enumerate(branches)
    ]


def mixtures(literal, critic, features, branches):
    each = zip(branches, of_each_choice(literal, critic, features, branches), strict=True)
    return [sum(p * z for p, z in zip(branch.exp(), zs, strict=True)) for branch, zs in each]


def branch_gain(log_probs, values, allowed, alpha):
    """Its own choices get the whole gradient of their values, and the continuous action half."""
    chances, fixed = log_probs.exp()[allowed], values.detach()[allowed]
    best = (fixed / alpha).softmax(0)
    regret = ((best - chances) @ fixed).detach().clamp(min=0)
    own, shared = chances @ fixed, chances.detach() @ values[allowed] / 2
    return own - own.detach() + shared + 0.1 * regret * (best @ log_probs[allowed])


def projected(chances, values):
    target = torch.zeros(11).double()
    for chance, value in zip(chances, values.clamp(-5, 5), strict=True):
        target += chance * (1 - (ATOMS - value).abs()).clamp(min=0)
    return target


@pytest.mark.parametrize("fast_path", [False, True], ids=["plain", "taped"])
@pytest.mark.parametrize("remembers", [False, True], ids=["normed actor", "memory"])
def test_xqc(monkeypatch, fast_path, remembers):
    tuning = {
        "tau": TAU,
        "n_step": 2,
        "atoms": 11,
        "batch_size": 24,
        "actor_interval": 1,
        "init_entcoef": 0.1,
        "recency": 0,
    }
    algorithm, played, literal = prepare(
        "xqc",
        monkeypatch,
        fast_path=fast_path,
        hyperparameters=tuning,
        network_settings=MEMORY if remembers else {"activation": "relu"},
        reward_signals=TWO_SIGNALS,
    )
    trajectories, length = trajectories_of(*played), LENGTH if remembers else 1
    take_two_steps(algorithm, played)
    sequences, scales = sequences_of(trajectories, length), return_scales(literal, trajectories)
    batch = [sequences[i] for i in draws(len(sequences), 24 // length)]
    steps = [step for sequence in batch for step in sequence]
    weights = torch.tensor([1, 0.3 * (1 - STEP / LAST_STEP / 0.7)]).double()

    def look(rows, *, by_batch=False):
        """What the actor's heads read, and what the critics do."""
        seen = torch.stack([row.seen for row in rows])
        if not remembers:
            return normed(literal, "actor.body.dense", seen, by_batch=by_batch), seen
        features = torch.stack(literal.acting_features(rows))
        return features, torch.cat([seen, features], dim=1)

    def q(chances):
        return chances @ ATOMS @ weights

    for _ in range(2):
        log_alphas, taken, later, ends = literal.weights["temperatures.logs"], [], [], []
        for sequence in batch:
            rows = list(sequence)
            for _ in range(2):
                rows += [] if rows[-1].closing else [rows[-1].after]
            features, states = look(rows)
            for place in range(length):  # padding repeats the sequence, for the statistics alone
                start = reached = place % len(sequence)
                total, factor = 0, 1
                while reached < start + 2 and not rows[reached].closing:
                    if reached > start and rows[reached].hold_begins and not remembers:
                        break
                    total = total + factor * literal.rewards(rows[reached]) / scales
                    factor, reached = (
                        factor * literal.discounts(rows[reached].terminated),
                        reached + 1,
                    )
                fresh, branches, entropies = act(
                    literal, features[reached], rows[reached].action_mask
                )
                taken.append(torch.cat([states[start], rows[start].continuous]))
                later.append(torch.cat([states[reached], fresh]).detach())
                bonus = entropies @ log_alphas.exp()
                moved = total[:, None] + factor[:, None] * (ATOMS + bonus)
                ends.append((rows[start], branches, moved) if place == start else None)
        now = torch.stack(taken)
        centre, spread = now.mean(0), (now.var(0, correction=0) + 1e-6).sqrt()
        now = (now - centre) / spread * spread.detach() + centre.detach()
        inputs = torch.cat([now, torch.stack(later)])
        names, errors = ("q1", "q2", "target1", "target2"), []
        hidden = {name: normed(literal, f"{name}.dense", inputs, by_batch=True) for name in names}
        for row, end in enumerate(ends):
            if end:
                step, branches, moved = end
                options = [
                    mean(mixtures(literal, t, hidden[t][24 + row], branches)) for t in names[2:]
                ]
                ahead = min(options, key=q)
                target = torch.stack(list(map(projected, ahead, moved))).detach()
                guesses = (
                    distribution(literal, c, hidden[c][row], step.discrete) for c in names[:2]
                )
                errors.append(sum(-(target * guess.log()).sum(1).mean() for guess in guesses))
        trained = ("q1.", "q2.", "actor.body.") if remembers else ("q1.", "q2.")
        literal.descend("critic_optimizer", literal.gradient(mean(errors), *trained))
        to_unit_length(literal, "q1.", "q2.")
        literal.follow("target1.", "q1.", TAU)
        literal.follow("target2.", "q2.", TAU)

        looks = [look(rows, by_batch=True) for rows in (batch if remembers else [steps])]
        gains, surpluses = [], []
        for step, x, state in zip(steps, *map(torch.cat, zip(*looks, strict=True)), strict=True):
            fresh, branches, entropies = act(literal, x, step.action_mask)
            values = []
            for critic in ("q1", "q2"):
                (y,) = normed(
                    literal,
                    f"{critic}.dense",
                    torch.cat([state.detach(), fresh])[None],
                    by_batch=False,
                )
                each = of_each_choice(literal, critic, y, branches)
                values.append(torch.stack([q(z) for zs in each for z in zs]))
            alphas = log_alphas.detach().exp()
            parts = (
                whole.split([3, 2]) for whole in (torch.minimum(*values), step.action_mask.bool())
            )
            gains.append(sum(map(branch_gain, branches, *parts, alphas[1:])) + entropies @ alphas)
            most = [0.2 * mask.sum().log() for mask in step.action_mask.split([3, 2])]
            std = 0.4 * (0.15 / 0.4) ** (STEP / LAST_STEP / 0.4)
            sought = torch.tensor([math.log(2 * math.pi * math.e * std**2), *most])
            surpluses.append(log_alphas @ (entropies.detach() - sought))
        literal.descend("policy_optimizer", literal.gradient(-mean(gains), "actor."))
        literal.descend(
            "temperature_optimizer", literal.gradient(mean(surpluses), "temperatures."), 3e-3
        )
        log_alphas.data.clamp_(
            max=math.log(0.1 * (2e-4 / 0.1) ** max((STEP / LAST_STEP - 0.4) / 0.5, 0))
        )
        to_unit_length(literal, *([] if remembers else ["actor."]))
        literal.report({"Losses/Value Loss": mean(errors), "Losses/Policy Loss": -mean(gains)})
    literal.assert_equal()
