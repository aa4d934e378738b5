"""Each learned signal's reward and gradient step, and cloning's, against their formulas."""

import pytest
import torch
from torch.nn.functional import logsigmoid, normalize, silu

from tests.formulas.literal import (
    LENGTH,
    MEMORY,
    NETWORK,
    RATE,
    STEP,
    draws,
    mean,
    normal_noise,
    prepare,
    rows_of,
    sequences_of,
    trajectories_of,
    uniform_noise,
)
from trainers.engine.step import Tensors
from trainers.experience.device import CPU
from trainers.experience.update_buffer import UpdateBuffer
from trainers.settings.rewards import DemonstrationSource

DEMO = {"demo_path": "noise.demo"}

pytestmark = pytest.mark.parametrize("fast_path", [False, True], ids=["plain", "taped"])


def shown(algorithm):
    return algorithm.context.demonstrations(DemonstrationSource(**DEMO))


def taught(name, monkeypatch, fast_path, **options):
    """After two steps on a padded batch: its rows, with None for padding, and what each is paid."""
    signals = {
        name: {"network_settings": NETWORK, "learning_rate": RATE, "strength": 0.5} | options
    }
    algorithm, played, literal = prepare(
        "ppo", monkeypatch, fast_path=fast_path, reward_signals=signals
    )
    buffer = UpdateBuffer(LENGTH)
    for trajectories in played:
        algorithm.signals.observe(trajectories)
        buffer.append(trajectories)
    (batch,) = buffer.minibatches(1000, algorithm.context.random)
    for _ in range(2):
        algorithm.signals.learn(batch)
    rows = [
        r for steps in sequences_of(trajectories_of(*played)) for r in [*steps, None, None][:LENGTH]
    ]
    paid = algorithm.signals.rewards(Tensors(batch, CPU))[[row is not None for row in rows], 0]
    return literal, rows, pytest.approx(paid.tolist(), rel=1e-3, abs=1e-5)


def test_rnd(monkeypatch, fast_path):
    literal, rows, paid = taught("rnd", monkeypatch, fast_path)
    for _ in range(2):
        loss = mean(map(literal.novelty, filter(None, rows)))
        literal.descend(
            "signals.rnd.optimizer", literal.gradient(loss, "signals.rnd.predictor"), RATE
        )
        literal.report({"Losses/RND Loss": loss})
    literal.assert_equal()
    assert [0.5 * literal.novelty(row).item() for row in filter(None, rows)] == paid


def test_curiosity(monkeypatch, fast_path):
    literal, rows, paid = taught("curiosity", monkeypatch, fast_path, strength=0.1)

    def dense(name, *inputs):
        return literal.dense(f"signals.curiosity.{name}", torch.cat(inputs))

    def errors(step):
        now, then = (literal.encode("signals.curiosity.body", r.seen) for r in (step, step.after))
        action = literal.flat_action(step.raw_continuous, step.discrete)
        predicted = dense("forward_model.2", silu(dense("forward_model.0", now, action)))
        x = silu(dense("inverse_model.0", now, then))
        branches = zip(
            dense("logits", x).split(literal.actions.branches), step.discrete, strict=True
        )
        inverse = ((dense("continuous", x) - step.raw_continuous) ** 2).sum()
        inverse = inverse - sum(logits.log_softmax(0)[choice] for logits, choice in branches)
        return ((predicted - then) ** 2).sum() / 2, inverse

    for _ in range(2):
        forward, inverse = map(mean, zip(*map(errors, filter(None, rows)), strict=True))
        gradient = literal.gradient(10 * (0.2 * forward + 0.8 * inverse), "signals.")
        literal.descend("signals.curiosity.optimizer", gradient, RATE)
        literal.report(
            {"Losses/Curiosity Forward Loss": forward, "Losses/Curiosity Inverse Loss": inverse}
        )
    literal.assert_equal()
    rewards = [min(0.1 * errors(row)[0].item(), 1) for row in filter(None, rows)]
    assert rewards == paid and min(rewards) < max(rewards) == 1


@pytest.mark.parametrize("form", ["positive", "unbiased"])
def test_gail(monkeypatch, fast_path, form):
    options = DEMO | {"use_actions": True, "use_vail": True, "reward_form": form}
    literal, rows, paid = taught("gail", monkeypatch, fast_path, **options)
    experts = [step for steps in trajectories_of(shown(literal.algorithm)) for step in steps]
    pairs = [
        (row, experts[i])
        for row, i in zip(rows, draws(len(experts), len(rows)), strict=True)
        if row
    ]
    std, multiplier = literal.weights["signals.gail.bottleneck.std"], 0

    def inputs(step):
        done = (step.terminated | step.truncated).double().view(1)
        return torch.cat([step.seen, literal.flat_action(step.continuous, step.discrete), done])

    def code(x):
        return literal.dense("signals.gail.bottleneck.mean", literal.encode("signals.gail.body", x))

    def judge(x, noise=1):
        noisy = code(x) + noise * std * normal_noise(128)
        return literal.dense("signals.gail.verdict", noisy)[0].sigmoid()

    for _ in range(2):
        terms = []
        for ours, theirs in (map(inputs, pair) for pair in pairs):
            shares = torch.cat([uniform_noise(size) for size in (4, 2, 3, 2, 1)])
            between = (ours + shares * (theirs - ours)).requires_grad_()
            (slope,) = torch.autograd.grad(judge(between), between, create_graph=True)
            divergence = std**2 - (std**2).log() - 1 + (code(ours) ** 2 + code(theirs) ** 2) / 2
            confusion = -(judge(theirs) + 1e-7).log() - (1 - judge(ours) + 1e-7).log()
            penalty = 10 * (((slope**2).sum() + 1e-7).sqrt() - 1) ** 2
            terms.append((confusion, penalty, divergence.sum()))
        confusion, penalty, divergence = map(mean, zip(*terms, strict=True))
        loss = confusion + penalty + multiplier * (divergence - 0.5)
        multiplier = max(multiplier + 5e-4 * (divergence.item() - 0.5), 0)
        literal.descend("signals.gail.optimizer", literal.gradient(loss, "signals."), RATE)
        literal.report({"Losses/GAIL Loss": confusion, "Policy/GAIL Grad Mag Loss": penalty})
    literal.assert_equal()
    chances = torch.stack([judge(inputs(row), noise=0) for row, _ in pairs])
    rewards = -(1 - chances).log() + (chances.log() if form == "unbiased" else 0)
    assert (0.5 * rewards).tolist() == paid


def test_the_discriminator(monkeypatch, fast_path):
    options = {"examples_path": "noise.demo", "payment": "change"}
    literal, rows, paid = taught("discriminator", monkeypatch, fast_path, **options)
    weights, layers = (
        literal.weights,
        ["signals.discriminator.body.dense.0", "signals.discriminator.verdict"],
    )

    def endings(steps):
        return [step.after.seen for step in steps if step and (step.terminated or step.truncated)]

    def logit(x):
        for layer in layers:
            w, u, v = (
                weights[f"{layer}.parametrizations.weight.{n}"]
                for n in ("original", "0._u", "0._v")
            )
            x = w / (u @ w @ v) @ x + weights[f"{layer}.bias"]
            x = silu(x) if layer == layers[0] else x[0]
        return x

    wanted, produced = endings(rows_of(shown(literal.algorithm))), endings(rows)
    for _ in range(2):
        for name in (f"{layer}.parametrizations.weight" for layer in layers):  # a power iteration
            w = weights[f"{name}.original"].detach()
            weights[f"{name}.0._u"] = u = normalize(w @ weights[f"{name}.0._v"].detach(), dim=0)
            weights[f"{name}.0._v"] = normalize(w.T @ u, dim=0)
        loss = -mean(logsigmoid(logit(wanted[i % len(wanted)])) for i in draws(2**30, 32))
        loss = loss - mean(
            logsigmoid(-logit(produced[i % len(produced)])) for i in draws(2**30, 16)
        )
        gradient = literal.gradient(loss, "signals.")
        literal.descend("signals.discriminator.optimizer", gradient, RATE, momentum=0.5)
        literal.report({"Losses/Discriminator Loss": loss})
    literal.assert_equal()
    changes = (logit(r.after.seen).sigmoid() - logit(r.seen).sigmoid() for r in filter(None, rows))
    assert [0.5 * change.item() for change in changes] == paid


def imitation_loss(literal, sequences, actor, noise):
    errors = []
    for steps in sequences:
        for step, x in zip(steps, literal.acting_features(steps, actor), strict=True):
            spread = noise * literal.weights[f"{actor}.log_std"][0].exp() * normal_noise(2)
            action = (literal.dense(f"{actor}.mean", x) + spread) / 3
            branches = zip(literal.branches(x, step.action_mask, actor), step.discrete, strict=True)
            errors.append(
                ((action - step.continuous) ** 2).mean() - mean(b[c] for b, c in branches)
            )
    return mean(errors)


def test_cloning(monkeypatch, fast_path):
    cloning = DEMO | {"strength": 0.5, "num_epoch": 2, "batch_size": 1000, "steps": 200}
    algorithm, _, literal = prepare(
        "ppo", monkeypatch, fast_path=fast_path, behavioral_cloning=cloning, network_settings=MEMORY
    )
    algorithm.cloning.state.last_step = 50
    list(algorithm.cloning.update(STEP))
    for _ in range(2):
        loss = imitation_loss(literal, sequences_of(trajectories_of(shown(algorithm))), "actor", 1)
        literal.descend("cloning.optimizer", literal.gradient(loss, "actor."), 0.75 * 0.5 * RATE)
        literal.report({"Losses/Pretraining Loss": loss})
    literal.assert_equal()


def test_offline_cloning(monkeypatch, fast_path):
    tuning = {"batch_size": 1000, "validation_fraction": 0, "learning_rate_schedule": "constant"}
    algorithm, _, literal = prepare(
        "bc",
        monkeypatch,
        fast_path=fast_path,
        behavioral_cloning=DEMO,
        hyperparameters=tuning,
        network_settings=MEMORY,
    )
    algorithm.state.samples = 1
    trajectories = trajectories_of(shown(algorithm))
    for steps in trajectories:  # each sequence starts from the memory that its episode had built
        for step, state in zip(steps[1:], literal.unroll("live.body", steps)[1], strict=False):
            step.memory = state.detach()
    for _ in zip(range(2), algorithm.update(0), strict=False):
        loss = imitation_loss(literal, sequences_of(trajectories), "live", 0)
        literal.descend("optimizer", literal.gradient(loss, "live."), RATE)
        literal.report({"Losses/Pretraining Loss": loss})
    literal.assert_equal()
