import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths import distributions, losses
from trainers.maths.distributions import ActionDistribution, Gaussian
from trainers.maths.returns import Transitions, discounted_sum, lambda_returns
from trainers.maths.schedules import scheduled
from trainers.networks.attention import SelfAttention
from trainers.networks.memory import Memory, RecurrentState
from trainers.networks.preprocessing import Normalizer
from trainers.rewards.shaping import RunningSums
from trainers.runtime.snapshots import elo_change
from trainers.settings.fields import Schedule


def test_gae_matches_its_published_vector():
    values = torch.tensor([[0.183, -1.408], [-0.348, -1.938], [-0.878, -2.468]])
    half, rewards = torch.full((2, 2), 0.5), torch.tensor([[1, 1], [2, 1]])
    steps = Transitions.along(rewards, half, torch.ones(2, 2), values)
    advantages = lambda_returns(steps, 0.5) - values[:2]
    np.testing.assert_allclose(advantages, [[1.121, 1.865], [1.909, 1.704]], atol=2e-3)


@pytest.mark.parametrize(
    ("discount", "continues", "next_value", "returns"),
    [(0.5, 1, 4, [3.75, 5.5, 7]), (0, 0, 4, [2, 2, 7]), (0.5, 0, 6, [3.5, 5, 7])],
    ids=["no end", "terminated", "truncated"],
)
def test_lambda_1_gives_n_step_returns(discount, continues, next_value, returns):
    columns = [1, 2, 3], [0.5, discount, 0.5], [1, continues, 0], [1, 3, 4], [3, next_value, 8]
    steps = Transitions(*map(torch.tensor, columns), longest=3)
    assert lambda_returns(steps, lambd=1).tolist() == pytest.approx(returns)


@given(
    st.lists(
        st.tuples(st.floats(-9, 9), st.sampled_from([0, 0.5, 0.99, 1, 1])), min_size=1, max_size=70
    )
)
def test_the_doubling_scan_equals_the_plain_recursion(rows):
    expected = [0.0]
    for term, decay in reversed(rows):
        expected.insert(0, term + decay * expected[0])
    np.testing.assert_allclose(
        discounted_sum(*torch.tensor(rows, dtype=torch.float64).T, len(rows)),
        expected[:-1],
        atol=1e-9,
    )


def test_the_surrogate_and_its_gradient_are_those_of_the_paper():
    log_ratio, advantage = (0.3 * torch.randn(500, 3)).requires_grad_(), torch.randn(500, 1)
    ours = losses.clipped_surrogate(log_ratio, advantage, torch.tensor(0.2))
    paper = torch.minimum(log_ratio.exp() * advantage, log_ratio.exp().clamp(0.8, 1.2) * advantage)
    torch.testing.assert_close(ours, paper)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), log_ratio) for x in (ours, paper)))


def test_masked_means_and_value_clipping():
    assert (
        losses.masked_mean(torch.tensor([[1.0, 3], [50, 50], [4, 4]]), torch.tensor([1.0, 0, 1]))
        == 3
    )
    value, old, target = torch.tensor([[1.0, -1], [0, 0], [1, 1]])
    assert losses.clipped_squared_error(value, old, target, torch.tensor(0.5)).tolist() == [0.25, 4]


def test_entropy_is_a_mean_over_dimensions_and_a_sum_over_branches():
    uniform = [torch.full((1, 2), math.log(0.5))] * 3
    policy = ActionDistribution(Gaussian(torch.zeros(1, 2), torch.zeros(1, 2)), uniform)
    assert policy.entropy().item() == pytest.approx(1.4189 + 2.0794, abs=1e-4)
    log_probs = policy.log_probs(torch.zeros(1, 2), torch.tensor([[0, 1, 0]]))
    assert log_probs[0].tolist() == pytest.approx([-0.9189] * 2 + [-0.6931] * 3, abs=1e-4)


def test_gumbel_sampling():
    logits = torch.tensor([[0, math.log(3)]])
    assert distributions.gumbel_choice(logits, torch.tensor([[1.0, 2], [1, 4]])).tolist() == [
        [1],
        [0],
    ]
    assert ActionDistribution(None, [logits.expand(20_000, 2)]).choose(
        greedy=False
    ).float().mean() == pytest.approx(0.75, abs=0.01)
    assert (
        distributions.gumbel_choice(torch.tensor([[0, -1e8]]), torch.tensor([[9.0, 0]])).item() == 0
    )


def test_schedules_and_ratings():
    assert [scheduled(Schedule.LINEAR, 0.3, 0.1, s / 100) for s in (0, 50, 900)] == pytest.approx(
        [0.3, 0.2, 0.1]
    )
    assert scheduled(Schedule.LINEAR, 0.05, 0.1, 1) == 0.1
    assert scheduled(Schedule.CONSTANT, 0.3, 0.1, 1) == 0.3
    assert (elo_change(1200, 1200, 1), elo_change(1600, 1200, 0.5)) == pytest.approx(
        (0.5, 0.5 - 10 / 11)
    )


def test_the_normaliser_starts_from_one_sample_at_zero():
    normalizer = Normalizer(1)
    normalizer.update(np.float32([[2], [4]]))
    assert (normalizer.count, normalizer.mean, normalizer.squares) == (3, 2, 9)
    assert normalizer(torch.tensor([[5.0], [99]]))[:, 0].tolist() == pytest.approx([3**0.5, 5])


def test_the_normaliser_handles_far_off_and_constant_features_and_huge_counts():
    rows = np.float32([1e6, 7, 1e6] + np.random.default_rng(0).normal(size=(500, 3)) * [1, 0, 0])
    normalizer = Normalizer(3)
    normalizer.update(rows)
    standard = normalizer(torch.from_numpy(rows))
    assert standard[:, 0].std() == pytest.approx(1, abs=0.05) and standard[:, 1:].abs().max() < 0.1
    normalizer.count.fill_(2**32)
    normalizer.update(rows[:1])
    assert normalizer.count == 2**32 + 1


@pytest.mark.parametrize("length", [1, 5, 12])
def test_the_lstm_equals_torchs_at_any_length(length):
    memory, features, state = Memory(3, 8), torch.randn(2 * length, 3), torch.randn(2, 8)
    outputs, after = memory.lstm(
        features.view(2, length, 3), tuple(h.contiguous() for h in state[None].chunk(2, 2))
    )
    torch.testing.assert_close(
        memory(features, state), (outputs.flatten(0, 1), torch.cat(after, 2)[0])
    )


def test_a_critics_memory_follows_each_agent_across_trajectories_and_updates():
    memory = Memory(3, 8)
    carry, states = RecurrentState(memory, keys.MEMORY), {}
    for update in (
        [(0, True, 3), (1, True, 2), (0, False, 2)],
        [(1, False, 2), (0, True, 1), (0, False, 3)],
    ):
        rows = [
            (agent, first and t == 0, t == length)
            for agent, first, length in update
            for t in range(length + 1)
        ]
        columns = dict(
            zip(
                (keys.AGENT, keys.FIRST, keys.CLOSING),
                map(np.array, zip(*rows, strict=True)),
                strict=True,
            )
        )
        features = torch.randn(len(rows), 3)
        buffer = UpdateBuffer.holding(Trajectories(AgentBuffer(columns)))
        outputs = carry.fill(buffer, features)
        before = buffer.whole()[keys.MEMORY]
        for row, (agent, first, closing) in enumerate(rows):
            state = torch.zeros(1, 8) if first else states[agent]
            output, after = memory(features[row, None], state)
            torch.testing.assert_close((outputs[row], before[row]), (output[0], state[0]))
            states[agent] = state if closing else after


@pytest.mark.parametrize("absent", [0, 1, 9])
def test_attention_equals_torchs_among_few_and_many_and_ignores_absent_members(absent):
    attention, members = SelfAttention(8), torch.randn(5, 3 + absent, 8)
    seen = attention.standardize(members[:, :3])
    query, key, value = (
        layer(seen).view(5, 3, 4, 2).transpose(1, 2)
        for layer in (attention.query, attention.key, attention.value)
    )
    attended = torch.nn.functional.scaled_dot_product_attention(query, key, value, scale=8**-0.5)
    mixed = attention.standardize(attention.output(attended.transpose(1, 2).flatten(2)) + seen)
    present = (torch.arange(3 + absent) < 3).expand(5, -1)
    torch.testing.assert_close(attention(members, present), mixed.mean(dim=1))


def test_no_two_agents_share_a_running_sum():
    sums, agents = RunningSums(), np.array([0, 4096, 1 << 32])
    sums.add(torch.tensor([10.0]), agents[1:2], np.full(1, 0.5))
    found = sums.add(torch.tensor([1.0, 2, 3]), agents, np.full(3, 0.5))
    assert sorted(found.tolist()) == [1, 3, 7]


def test_the_divergence_of_two_policies_is_torchs():
    means, log_stds, logits = torch.randn(2, 5, 3), torch.randn(2, 5, 3), torch.randn(2, 5, 4)
    ours, theirs = (
        ActionDistribution(Gaussian(means[i], log_stds[i]), [logits[i].log_softmax(1)])
        for i in (0, 1)
    )
    kinds = torch.distributions
    normal = kinds.kl_divergence(*(kinds.Normal(means[i], log_stds[i].exp()) for i in (0, 1)))
    categorical = kinds.kl_divergence(*(kinds.Categorical(logits=each) for each in logits))
    torch.testing.assert_close(ours.divergence(theirs), normal.mean(1) + categorical)
