import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tiltyard import ActionSpec, BehaviorSpec, ObservationSpec, Steps
from trainers.engine.step import Compute, Step
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.collector import Collector
from trainers.experience.device import CPU
from trainers.experience.groups import Groups
from trainers.experience.priorities import PrioritizedReplay
from trainers.experience.slots import AgentSlots
from trainers.experience.trajectory import EpisodeTotals, Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.storage.replay import ReplayStore

OBS, NEXT = keys.observation(0), keys.following(keys.observation(0))
SPEC = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1))


def counting(*lengths, start=1):
    """Trajectories whose observations count upwards through every row, closing ones too."""
    rows = sum(lengths) + len(lengths)
    closing = np.isin(np.arange(rows), np.cumsum(np.add(lengths, 1)) - 1)
    columns = {OBS: start + np.arange(rows), keys.ACTION_MASK: np.zeros((rows, 2), bool)}
    return Trajectories(AgentBuffer({**columns, keys.CLOSING: closing}))


def everything(buffer):
    return buffer.batch(np.arange(buffer.sequences))


def test_resequencing_pads_and_masks():
    buffer = UpdateBuffer(sequence_length=2)
    buffer.append(counting(9))
    buffer.append(counting(9, start=11))
    batch = everything(buffer)
    assert (len(buffer), buffer.steps) == (20, 18)
    assert batch[OBS].tolist() == [*range(1, 10), 0, *range(11, 20), 0]
    assert batch[NEXT].tolist() == [*range(2, 11), 0, *range(12, 21), 0]
    assert batch[keys.LOSS_MASK].tolist() == ([1] * 9 + [0]) * 2
    assert batch[keys.ACTION_MASK].all(axis=1).tolist() == ([False] * 9 + [True]) * 2
    assert batch[keys.at_start(OBS)].tolist() == [1, 3, 5, 7, 9, 11, 13, 15, 17, 19]


@pytest.mark.parametrize("recency", [0, 1, 2])
def test_recency_favours_the_newest_steps_also_once_the_ring_has_turned(recency):
    buffer = UpdateBuffer(1, 101)
    buffer.append(counting(60))
    buffer.append(counting(100, start=101))
    drawn = buffer.sample(40_000, recency)[OBS].numpy()
    assert drawn.min() >= 101 and drawn.max() == 200
    assert (drawn <= 150).mean() == pytest.approx(0.5 ** (1 + recency), abs=0.01)


def test_minibatches_are_full_shuffled_and_keep_sequences_whole():
    buffer = UpdateBuffer.holding(counting(21), sequence_length=3)
    batches = [
        batch[OBS].numpy().reshape(-1, 3)
        for batch in buffer.minibatches(7, np.random.default_rng(0))
    ]
    sequences = np.concatenate(batches)
    assert [batch.shape for batch in batches] == [(2, 3)] * 3
    assert (np.diff(sequences) == 1).all() and len(set(sequences[:, 0])) == 6
    assert sequences[:, 0].tolist() != sorted(sequences[:, 0])


def test_groupmate_columns_widen_and_other_columns_keep_their_length():
    buffer, mates = AgentBuffer(length=3), keys.mates(OBS)
    for row, values in enumerate([[1], [2, 3], []]):
        buffer.put(np.array([row]), {mates: np.array([values], float)})
    assert buffer[mates].tolist() == [[1, 0], [2, 3], [0, 0]]
    with pytest.raises(ValueError, match="has 2 rows"):
        buffer[OBS] = np.zeros(2)


@given(
    st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=3), min_size=1, max_size=12),
    st.integers(1, 4),
    st.none() | st.integers(10, 40),
)
def test_a_buffer_holds_the_newest_sequences_and_their_successors_and_survives_saving(
    arrivals, length, capacity
):
    buffer, expected, number = UpdateBuffer(length, capacity), [], 1
    for lengths in arrivals:
        buffer.append(counting(*lengths, start=number))
        for steps in lengths:
            rows = list(range(number, number + steps))
            expected += [
                (rows[i : i + length] + [0] * length)[:length] for i in range(0, steps, length)
            ]
            number += steps + 1
    expected = np.array([s for s in expected if capacity is None or s[0] >= number - capacity])
    restored = UpdateBuffer(length, capacity)
    with tempfile.TemporaryDirectory() as folder:
        store = ReplayStore(Path(folder), buffer, resuming=False)
        store.begin_saving()
        store.close()
        ReplayStore(Path(folder), restored, resuming=True)
    for each in (buffer, restored):
        assert each.steps == np.count_nonzero(expected)
        assert everything(each)[OBS].tolist() == expected.ravel().tolist()
        assert (
            everything(each)[NEXT].tolist() == np.where(expected, expected + 1, 0).ravel().tolist()
        )
    sampled = buffer.sample(5 * length)[OBS].reshape(5, length)
    assert all(sequence in expected.tolist() for sequence in sampled.tolist())


def stacked(frames, channels=4):
    """One trajectory, whose images are stacks of frames that are filled with these values."""
    stacks = np.lib.stride_tricks.sliding_window_view(np.array(frames, np.uint8), channels)
    trajectory = counting(len(stacks) - 1)
    trajectory.rows[OBS] = stacks[..., None, None] + np.zeros((32, 64), np.uint8)
    return trajectory


@given(st.lists(st.lists(st.integers(0, 255), min_size=5, max_size=20), min_size=1, max_size=12))
def test_a_ring_of_stacked_frames_reads_as_plain_rows_do(arrivals):
    ring, plain = UpdateBuffer(1, 24), []
    for frames in arrivals:
        ring.append(trajectory := stacked(frames))
        plain += trajectory.rows[OBS][:, :, 0, 0].tolist()
        held = ring.held
        assert ring.column(OBS, held)[:, :, 5, 7].tolist() == plain[held.start : held.stop]
    assert ring._columns.frames


@pytest.mark.parametrize("capacity", [None, 40])
def test_a_recorded_step_gathers_from_the_buffer_as_it_grows_or_turns(capacity):
    buffer = UpdateBuffer(2, capacity)

    def read(batch):
        return {"now": batch[OBS], "next": batch[NEXT], "mask": batch[keys.LOSS_MASK]}

    read.recordable, newest = True, []
    step = Step(read, Compute())
    for turn in range(30):
        buffer.append(counting(3, 4, start=100 * turn + 1))
        given = buffer.batch(np.arange(buffer.sequences)[-2:])
        assert step(given)["now"].tolist() == [100 * turn + n for n in (5, 6, 7, 8)]
        drawn = step(buffer.sample(400))
        assert torch.equal(drawn["next"], (drawn["now"] + 1) * drawn["mask"].long())
        assert set(drawn["now"].tolist()) <= set(everything(buffer)[OBS].tolist())
        newest.append(int(drawn["now"].max()) // 100)
    assert newest == list(range(30)) and all(step._recordings.values())


def test_a_recorded_step_sets_the_priorities_of_what_it_drew():
    replay = PrioritizedReplay(1, 20, CPU, alpha=1)
    replay.append(counting(10))

    def learn(batch):
        replay.report(batch[keys.ROW], batch[OBS].float())
        return {"seen": batch[OBS]}

    learn.recordable = True
    step = Step(learn, Compute())
    for _ in range(20):
        seen = step(replay.sample(550))["seen"]
    assert step.is_taped and seen.bincount().tolist() == list(range(0, 110, 10))


class Recorder:
    """A collector fed by hand. Every action is minus the observation that it answers."""

    def __init__(self, horizon, groups=None):
        self.slots, self.collector = AgentSlots(), Collector(horizon, groups)

    def feed(self, *entries, group=0):
        """Entries are (worker, id, observation, reward, ending), where ending is 0, 1 or "cut"."""
        workers, ids, seen, rewards, endings = zip(*entries, strict=True)
        flags = {
            "terminated": [e == 1 for e in endings],
            "truncated": [e == "cut" for e in endings],
        }
        steps = Steps.of(
            SPEC, ids, [np.c_[list(seen)]], reward=rewards, group_id=[group] * len(ids), **flags
        )
        ending, workers = steps.terminated | steps.truncated, np.array(workers)
        assignment = self.slots.assign(workers, steps.agent_id, ending)
        return self.collector.record(
            workers, steps, assignment, {keys.CONTINUOUS: -steps.observations[0][~ending]}
        )


AGENTS = st.tuples(st.integers(0, 1), st.sampled_from([0, 1, 2**31 - 1]))
EVENTS = st.sampled_from([[0], [0], [0], [1], ["cut"], [1, 0]])


@given(
    st.lists(st.dictionaries(AGENTS, EVENTS, min_size=1) | st.just("reset"), max_size=30),
    st.integers(1, 4),
)
def test_the_collector_agrees_with_a_list_for_each_agent(exchanges, horizon):
    recorder, totals, held, earned, clock = (
        Recorder(horizon),
        EpisodeTotals(),
        defaultdict(list),
        {},
        0,
    )
    for exchange in exchanges:
        if exchange == "reset":
            recorder.collector.discard(recorder.slots.release(0))
            held = defaultdict(list, {agent: seen for agent, seen in held.items() if agent[0] != 0})
            continue
        entries, expected = [], []
        for agent, endings in exchange.items():
            for ending in endings:
                entries.append((*agent, clock := clock + 1, 10 * clock, ending))
                earned[agent] = earned[agent] + 10 * clock if held[agent] else 0
                held[agent].append(clock)
                if len(held[agent]) > 1 and (ending or len(held[agent]) > horizon):
                    expected.append((held[agent], ending, earned[agent] if ending else None))
                    held[agent] = [clock]
                held[agent] = [] if ending else held[agent]
        cut = recorder.feed(*entries)
        assert (len(cut) if cut else 0) == len(expected)
        returns = (
            list(totals.add(cut.outline(), cut.sums(cut.rows[keys.REWARD][:, None]))) if cut else []
        )
        for index, (seen, ending, total) in enumerate(expected):
            rows = cut.rows.take(slice(cut.starts[index], cut.closings[index] + 1))
            assert rows[OBS][:, 0].tolist() == seen
            assert (-rows[keys.CONTINUOUS][:-1, 0]).tolist() == seen[:-1]
            assert (rows[keys.REWARD][:-1] / 10).tolist() == seen[1:]
            assert (rows[keys.TERMINATED][-2], rows[keys.TRUNCATED][-2]) == (
                ending == 1,
                ending == "cut",
            )
            assert returns[index] == total


def test_ids_without_bound_cost_no_memory():
    recorder = Recorder(horizon=1000)
    for agent in range(1, 2000):
        recorder.feed((0, agent - 1, 0, 0, 1), (0, agent, 0, 0, 0))
    assert recorder.slots.size == 2 and len(recorder.collector._pool) <= 4


def test_groupmates_through_a_death_and_a_restart():
    recorder = Recorder(10, Groups([OBS, keys.CONTINUOUS]))

    def mates_seen(rows):
        seen, present = rows[keys.mates(OBS)][..., 0], rows[keys.MATES_PRESENT]
        return [sorted(values[there].tolist()) for values, there in zip(seen, present, strict=True)]

    recorder.feed((0, 0, 1, 0, 0), (0, 1, 2, 0, 0), (0, 2, 3, 0, 0), (1, 0, 99, 0, 0), group=1)
    fallen = recorder.feed((0, 0, 4, -1, 1), (0, 1, 5, 2, 0), (0, 2, 6, 4, 0), group=1).rows
    assert mates_seen(fallen) == [
        [2, 3],
        [5, 6],
    ]  # its last view is of the survivors, as they are now
    assert sorted(fallen[keys.mates(keys.CONTINUOUS)][0, :, 0]) == [-3, -2]
    assert (fallen[keys.MATES_REWARD][0], fallen[keys.MATES_REMAIN][0]) == (6, True)
    assert fallen[keys.DEPARTED].tolist() == [False, True]

    ends, restarts = (
        [(0, 1, 7, 8, "cut"), (0, 2, 8, 16, "cut")],
        [(0, i, 50, 100, 0) for i in range(3)],
    )
    survivor = recorder.feed(*ends, *restarts, group=1).rows.take(slice(3))
    assert mates_seen(survivor) == [[1, 3], [6], [8]]
    assert survivor[keys.MATES_REWARD][:2].tolist() == [3, 16]
    assert survivor[keys.MATES_REMAIN][:2].tolist() == [True, False]
