"""Figures worked out by hand, and the replay structures against plain versions."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from tests.experience.test_buffers import OBS, counting
from tests.helpers import CONTINUOUS, VECTOR, small, spec_of
from tests.training.variety import collect, learner_for
from tiltyard import ActionSpec, ObservationSpec
from trainers.algorithms.dqn import dueling
from trainers.algorithms.dreamer import divergence_loss
from trainers.engine.step import Tensors
from trainers.experience import keys, previous
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.device import CPU
from trainers.experience.priorities import PrioritizedReplay, PrioritySums
from trainers.experience.trajectory import Trajectories
from trainers.experience.unrolls import Overlap
from trainers.experience.update_buffer import UpdateBuffer
from trainers.experiments.sweeps import population
from trainers.maths import losses, returns, scales
from trainers.maths.distributions import ActionDistribution
from trainers.networks.autoregressive import AutoregressiveHead
from trainers.networks.cpc import ActionConditionalCPC
from trainers.networks.images import image_encoder
from trainers.networks.memory import Memory
from trainers.networks.moments import Moments
from trainers.networks.rssm import latent_code, latent_probabilities
from trainers.networks.world import BinnedHead
from trainers.rewards.shaping import Shaping
from trainers.settings.rewards import Scaling, SignalSettings


def near(values, expected, tolerance=1e-4):
    np.testing.assert_allclose(torch.as_tensor(values).detach(), expected, atol=tolerance)


def learner_of(behavior, spec):
    return learner_for(spec, behavior)


@pytest.mark.parametrize(
    ("left", "discounts", "totals", "factors"),
    [
        ([3, 2, 1], [0.5, 0.5, 0.5], [3, 4, 4], [0.125, 0.25, 0.5]),
        ([2, 1, 1], [0.5, 0, 0.5], [2, 2, 4], [0, 0, 0.5]),
        ([2, 1, 1], [0.5, 0.5, 0.5], [2, 2, 4], [0.25, 0.5, 0.5]),
    ],
    ids=["unbroken", "terminal", "truncated"],
)
def test_n_step_returns(left, discounts, totals, factors):
    shifts = [[tensor(c).roll(-k) for k in range(3)] for c in ([1.0, 2, 4], discounts)]
    near(torch.stack(returns.n_step_return(*shifts, tensor(left))), [totals, factors])


@given(st.lists(st.integers(1, 6), min_size=1, max_size=6), st.integers(1, 3), st.integers(1, 4))
def test_looking_ahead_stops_at_the_trajectorys_end_even_across_the_rings_seam(lengths, length, n):
    ring = UpdateBuffer(length, capacity=11)
    for turn, steps in enumerate(lengths):
        trajectories = counting(steps, start=100 * turn)
        trajectories.rows[keys.STEPS_LEFT] = trajectories.steps_left()
        ring.append(trajectories)
    batch = ring.batch(np.arange(ring.sequences))
    real, now = batch[keys.LOSS_MASK].numpy() > 0, batch[OBS].numpy().ravel()
    final = now // 100 * 100 + np.take(lengths, (now // 100).astype(int))
    reached = batch[keys.ahead(n - 1, keys.following(OBS))].numpy().ravel()
    assert (reached == np.minimum(now + n, final))[real].all()
    extended = batch[keys.extended(n, OBS)].numpy().reshape(-1, length + n)
    expected = np.minimum(now[::length, None] + np.arange(length + n), final[::length, None])
    assert (extended == expected).all()


def test_shares_leave_nothing_out_and_windows_reach_every_row_alike():
    buffer, random = UpdateBuffer.holding(counting(9, 28)), np.random.default_rng(0)
    seen = [b[OBS].ravel()[b[keys.LOSS_MASK] > 0] for b in buffer.shares(2, random)]
    rows = buffer.trajectories()
    assert sorted(np.concatenate(seen)) == sorted(rows.rows[OBS][rows.is_step].ravel())
    _, counts = np.unique(buffer.windows(20_000, 5, random)[OBS], return_counts=True)
    assert len(counts) == 39 and counts.min() > 0.9 * counts.max()


def test_a2c_has_the_gradient_of_one_fresh_ppo_step():
    gradients, spec = [], spec_of(actions=ActionSpec(0, (3,)))
    for trainer, more in (("a2c", {}), ("ppo", {"num_epoch": 1, "batch_size": 1000})):
        tuning = {"lambd": 1, "normalize_advantages": False, "max_grad_norm": None} | more
        learner = learner_of(small(trainer, hyperparameters=tuning), spec)
        for trajectories in collect(learner):
            learner.algorithm.observe(trajectories, 0)
        assert len(list(learner.algorithm.update(0))) == 1
        gradients.append(learner.algorithm.optimizer.first_moment)
    assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[0].norm()


def test_double_and_dueling_q():
    dqn = learner_of(small("dqn"), spec_of(actions=ActionSpec(0, (2,)))).algorithm
    live, target, allowed = tensor([[[1.0, 3]]]), tensor([[[5.0, 2]]]), tensor([[True, True]])
    near(1 + 0.5 * dqn.best(target, target, allowed), [[3.5]])
    near(1 + 0.5 * dqn.best(target, live, allowed), [[2]])
    near(dqn.best(target, live, tensor([[True, False]])), [[5]])
    near(dueling(tensor(1.0), tensor([1.0, 2, 6])), [-1, 0, 4])


def test_priorities_and_their_weights():
    replay = PrioritizedReplay(1, 9, CPU, alpha=0.5)
    replay.append(counting(4, start=0))
    replay.report(torch.arange(4), tensor([1.0, 4, 9, 16]))
    for beta, weights in ((1, [1, 1 / 2, 1 / 3, 1 / 4]), (0.5, [1, 0.7071, 0.5774, 0.5])):
        places = (batch := replay.sample(100))[keys.ROW]
        assert places.bincount().tolist() == [10, 20, 30, 40] and (batch[OBS] == places).all()
        near(replay.importance(places, tensor(beta)), np.take(weights, places))
    replay.report(torch.arange(1), tensor([16.0]))  # of a row that is about to be overwritten
    replay.append(counting(5, start=100))
    batch = replay.sample(270)
    values, counts = np.unique(batch[OBS], return_counts=True)
    assert values.tolist() == [2, 3, 100, 101, 102, 103, 104] and counts.tolist() == [30] + [40] * 6


@given(st.lists(st.sampled_from([0, 0, 1e-5, 1, 3, 1e6]), min_size=1, max_size=200).filter(any))
def test_blocked_sums_find_what_one_cumulative_sum_finds(weights):
    masses, fractions = PrioritySums(len(weights), CPU), np.random.default_rng(0).random(50)
    masses[torch.arange(len(weights))] = tensor(weights, dtype=torch.float64)
    plain = np.cumsum(weights).searchsorted(fractions * np.sum(weights), side="right")
    assert masses.find(tensor(fractions)).tolist() == plain.tolist()
    assert (masses[masses.find(tensor([0.0, 1.0]).double())] > 0).all()


def test_an_intrinsic_value_runs_on_past_a_termination():
    signals = {"extrinsic": {"strength": 2}, "rnd": {"gamma": 0.5}}
    ppo = learner_of(small(reward_signals=signals), spec_of()).algorithm
    discounts, values = ppo.signals.discounts(tensor([True])), tensor([[0.5, 1]])
    inputs = tensor([[1, 0.2]]), discounts, torch.zeros(1, 1), values, tensor([[9.0, 2]])
    advantages = returns.lambda_returns(returns.Transitions(*inputs, 1), 0.95) - values
    near(advantages, [[0.5, 0.2]])
    near(advantages @ tensor([2.0, 1]), [1.2])


def test_autoregressive_log_probability():
    chain = AutoregressiveHead(1, ActionSpec(0, (2, 2)))
    with torch.no_grad():
        for parameter in chain.parameters():
            parameter.zero_()
        chain.embeddings[0].weight[0, 1] = chain.mixers[0][0].weight[0, 1] = 1
        chain.mixers[0][2].weight[0, 0], chain.heads[1].weight[1, 0] = 1, math.log(4)
    choices = tensor([[1, 1], [0, 1]])
    branches = chain(
        torch.zeros(2, 1), torch.ones(2, 4, dtype=bool), lambda i, _: choices[:, i, None]
    )
    near(ActionDistribution(None, branches).log_probs(None, choices).sum(dim=1), [-0.9163, -1.3863])


def test_cpc_of_blank_scores_and_of_nothing_but_padding():
    cpc = ActionConditionalCPC(3, 4, CONTINUOUS, horizon=8)
    inputs = [torch.randn(12, size, requires_grad=True) for size in (3, 4, 2)]
    assert all(g.any() for g in torch.autograd.grad(cpc(*inputs, torch.ones(12), 4), inputs))
    assert cpc(*inputs, tensor([1.0, 0, 0, 0] * 3), 4) == 0
    torch.nn.init.zeros_(cpc.score[-1].weight)
    near(0.1 * cpc(*inputs, torch.ones(12), 4), 0.1386)


def test_appos_lag_limit_and_clipping():
    appo = learner_of(small("appo", hyperparameters={"max_lag": 3}), spec_of()).algorithm
    appo.context.progress.state.updates, trajectories = 10, counting(4)
    trajectories.rows[keys.POLICY_VERSION] = np.array([10, 8, 7, 6, 10])
    assert appo.lag_limit.fresh_enough(trajectories).tolist() == [1, 1, 0, 0, 0]
    ratios, advantages = tensor([2, 0.5, 1000, 0.5]), tensor([1.0, -1, -1, 1])
    near(
        losses.evenly_clipped_surrogate(ratios.log(), advantages, tensor(0.1)),
        [1.1, -0.9091, -20, 0.5],
    )


@pytest.mark.parametrize(
    ("case", "targets", "advantages"),
    [
        ("unbroken", [2.1875, 4.75, 5.5], [1.1875, 1.75, 1.5]),
        ("on-policy", [3.75, 5.5, 7], [2.75, 2.5, 3]),
        ("terminal", [1.5, 2, 5.5], [0.5, -1, 1.5]),
        ("truncated", [2.25, 5, 5.5], [1.25, 2, 1.5]),
        ("lost", [1.75, 3, 5.5], [0.75, 0, 1.5]),
    ],
)
def test_vtrace(case, targets, advantages):
    rewards, values = tensor([1.0, 2, 3]), tensor([1.0, 3, 4])
    discounts = tensor([0.5, 0 if case == "terminal" else 0.5, 0.5])
    continues = tensor([1, case in ("unbroken", "on-policy"), 0])
    following = tensor([3.0, 6 if case == "truncated" else 4, 8])
    lost = tensor([False, case == "lost", False])
    rewards, discounts = returns.bootstrap_from_own_value(rewards, discounts, values, lost)
    rho = tensor([1.0, 1, 1] if case == "on-policy" else [0.5, 2, 0.5]).clamp(max=1)
    steps = returns.Transitions(rewards, discounts, continues, values, following, 3)
    results = returns.vtrace(steps, rho, rho)
    near(torch.stack(results), [targets, advantages])


def test_reward_clipping_and_normalisation():
    near(scales.soft_asymmetric(tensor([5.0, 1, -5])), [3.8080, 0.9869, -1.1424])
    shaping, trajectories = Shaping(SignalSettings(normalize=Scaling.OVERALL)), counting(2)
    trajectories.rows[keys.WORKER] = np.zeros(3, int)
    shaping.observe(tensor([1.0, 5, 99]), trajectories)
    near(shaping(tensor([5.0]), None), [0.14107])
    moments = Moments(1, rate=0.1)
    for value in [0.0] * 10 + [1.0] * 5:
        moments.update(tensor([[value]]), torch.ones(1, 1))
    near(moments.mean, [1 - 0.9**5])


def test_returns_are_scaled_by_each_agents_running_sum_across_arrivals():
    shaping, sums, running = Shaping(SignalSettings(normalize=Scaling.RETURNS, gamma=0.5)), [], {}
    for agents in ([0, 1, 0], [1, 1, 2]):
        trajectories, rewards = counting(2, 2, 2), torch.rand(9)
        trajectories.rows[keys.AGENT], trajectories.rows[keys.WORKER] = (
            np.repeat(agents, 3),
            np.zeros(9, int),
        )
        shaping.observe(rewards, trajectories)
        for row in np.flatnonzero(trajectories.is_step):
            running[agent] = 0.5 * running.get(agent := agents[row // 3], 0) + rewards[row].item()
            sums.append(running[agent])
    near(shaping(tensor([1.0]), None), [1 / np.std(sums)])


def test_overlapping_unrolls():
    overlap, unrolls = Overlap(1), []
    for start, steps in ((0, 1), (1, 3), (4, 3), (7, 3)):
        trajectories = counting(steps, start=start)
        rows = trajectories.rows
        rows[keys.AGENT], rows[keys.FIRST] = np.zeros(steps + 1, int), rows[OBS].ravel() == 0
        rows[keys.TERMINATED] = rows[keys.TRUNCATED] = np.zeros(steps + 1, bool)
        unrolls.append(overlap(trajectories))
    assert [u.rows[OBS].ravel().tolist() for u in unrolls[1:]] == [
        [*range(s, s + 5)] for s in (0, 3, 6)
    ]
    assert unrolls[2].is_new.tolist() == [0, 1, 1, 1, 0]


def test_the_impala_network_and_one_pass_against_single_steps():
    assert image_encoder(ObservationSpec((3, 84, 84)), "impala", 256)[-2].in_features == 3872
    memory, features, trajectories = Memory(3, 8), torch.randn(17, 3), counting(11, 4)
    trajectories.rows[keys.MEMORY] = stored = torch.randn(17, 8).numpy()
    singles = []
    for row in range(17):
        if row in trajectories.starts:
            state = tensor(stored[row : row + 1])
        output, state = memory(features[row : row + 1], state)
        singles.append(output)
    near(memory.along(features, UpdateBuffer.holding(trajectories)), torch.cat(singles).detach())


def test_the_previous_action_and_reward_carry_across_cuts_and_are_zero_at_a_start():
    memory = {"sequence_length": 2, "previous_action": True}
    learner = learner_of(small(time_horizon=3, network_settings={"memory": memory}), spec_of())
    last = {}
    for trajectories in collect(learner, 60):
        rows, handed_on = trajectories.rows, previous.after(learner.spec.actions, trajectories.rows)
        assert not rows[keys.PREVIOUS][rows[keys.FIRST]].any()
        steps = np.flatnonzero(trajectories.is_step)
        near(rows[keys.PREVIOUS][steps + 1], handed_on[steps])
        for start, closing in zip(trajectories.starts, trajectories.closings, strict=True):
            if not rows[keys.FIRST][start]:
                near(rows[keys.PREVIOUS][start], last[rows[keys.AGENT][start]])
            last[rows[keys.AGENT][start]] = handed_on[closing - 1]


@pytest.mark.parametrize(
    ("payment", "paid"), [("episode_end", [0, 0, 0.7]), ("change", [0.2, -0.1, 0.5])]
)
def test_discriminator_payments(payment, paid):
    signals = {"discriminator": {"examples_path": "noise.demo", "payment": payment}}
    (signal,) = learner_of(
        small(reward_signals=signals), spec_of(VECTOR, actions=CONTINUOUS)
    ).algorithm.signals
    signal._logits = lambda observations: observations[0].logit()
    ends = {
        keys.TERMINATED: np.arange(4) == 2,
        keys.TRUNCATED: np.zeros(4, bool),
        keys.CLOSING: np.arange(4) == 3,
    }
    rows = AgentBuffer({OBS: np.array([0.1, 0.3, 0.2, 0.7], np.float32), **ends})
    near(
        signal.reward(Tensors(UpdateBuffer.holding(Trajectories(rows)).batch(np.arange(3)), CPU)),
        paid,
    )


def test_dreamers_parts():
    near(scales.symlog(tensor(math.e - 1)), 1)
    near(
        scales.two_hot(tensor([2.5, -4, 9]), tensor([0.0, 1, 3])),
        [[0, 0.25, 0.75], [1, 0, 0], [0, 0, 1]],
    )
    near(latent_probabilities(tensor([[99.0, 0, 0, 0]])).ravel(), [0.9925, 0.0025, 0.0025, 0.0025])
    q = latent_probabilities(logits := torch.randn(1, 128, requires_grad=True))
    near(loss := divergence_loss(q, q), [1.1])
    assert not torch.autograd.grad(loss, logits)[0].any()
    near(latent_code(q.detach().expand(20_000, -1, -1)).mean(dim=0), q.detach().ravel(), 0.02)
    head = BinnedHead(3, 8, 1)
    assert not head.mean(head(torch.randn(5, 3))).any()
    inputs = tensor([1.0, 2]), tensor([0.5, 0.5]), torch.ones(2), tensor([7.0, 4, 8])
    near(returns.lambda_returns(returns.Transitions.along(*inputs), 0.5), [3.5, 6])


def test_a_binned_value_is_free_of_rounding_and_keeps_small_rewards():
    head = BinnedHead(3, 8, 1)
    rounded = 1e-6 * torch.randn(100, len(head.bins), generator=torch.Generator().manual_seed(0))
    assert not head.mean(rounded.log_softmax(dim=1)).any()
    values = tensor([-900, -1e-6, 1e-6, 0.01, 900])
    torch.testing.assert_close(
        head.mean(scales.two_hot(values, head.bins).log()), values, rtol=0.1, atol=0
    )


def test_a_populations_rules():
    assert population.elite_size(8) == 3
    near([population.perturbed("a.gamma", 0.99, f) for f in (1.2, 1 / 1.2)], [0.988, 0.99167])
    assert (
        not population.trails(95, 100)
        and population.trails(89, 100)
        and population.trails(-12, -10)
    )
