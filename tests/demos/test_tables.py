"""Tables as people save them read like clean ones, or are refused by line and column."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envs_api.demos.tables import read_text
from tests.demos.test_files import TINY, transitions
from tests.helpers import spec_of, write_noise_demo
from tiltyard import Actions, ObservationSpec, Steps, TiltyardError
from tiltyard.demos import DemoWriter, read_demo


def read(text, encoding="utf-8"):
    Path("t.csv").write_bytes(text.encode(encoding))
    recording = read_text(Path("t.csv"))
    return np.c_[recording.records.observations[0], recording.actions.continuous].tolist()


SAVED = {
    "pandas' index": ",obs_0_0,continuous_0\n0,1234.5,0.5\n1,2,-0.25\n",
    "and a blank last column": ",obs_0_0,continuous_0,\n0,1234.5,0.5,\n1,2,-0.25,\n",
    "saved twice": ",Unnamed: 0,obs_0_0,continuous_0\n0,0,1234.5,0.5\n1,1,2,-0.25\n",
    "sep line": "sep=;\r\nobs_0_0;continuous_0\r\n1234,5;0,5\r\n2;-0,25\r\n",
    "titles": "Run 1, obs_0_0 in m\n\nobs_0_0,continuous_0\n1234.5,0.5\n,\n2,-0.25\n",
    "notes": 'obs_0_0,,note,continuous_0\n1234.5,,"très, bien\nfait",0.5\n2,,,-0.25\n',
    "tabs": "obs_0_0\tcontinuous_0\n1234.5\t0.5\n2\t-0.25\n",
    "quoted commas": 'obs_0_0,continuous_0\n"1234,5","0,5"\n2,"-0,25"\n',
    "thousands": 'obs_0_0,continuous_0\n"1,234.5",0.5\n2,-0.25\n',
    "thousands by points": "obs_0_0;continuous_0\n1.234,5;0,5\n2;-0,25\n",
    "savetxt": "# obs_0_0 continuous_0\n1.2345e+03 5e-01\n2e+00 -2.5e-01\n",
    "savetxt with commas": "# obs_0_0 continuous_0\n1234.5,0.5\n2,-0.25\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("way", SAVED)
def test_ways_of_saving(way, encoding):
    assert read(SAVED[way], encoding) == [[1234.5, 0.5], [2, -0.25]]


@given(
    st.lists(
        st.tuples(*[st.floats(width=32, allow_nan=False, allow_infinity=False)] * 2), min_size=1
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
)
def test_numbers_come_back_exactly(rows, delimiter, decimal):
    lines = [[f'"{x:.9e}"'.replace(".", decimal) for x in row] for row in rows]
    text = "\n".join(map(delimiter.join, [["obs_0_0", "continuous_0"], *lines]))
    assert read(text) == list(map(list, rows))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('obs_0_0,continuous_0\n1,0\n"1,234",0', "line 3: obs_0_0 is '1,234', which may be"),
        ("obs_0_0;continuous_0\n1.234;0,5", "line 2: obs_0_0 is '1.234', which may be"),
        ("title\nobs_0_0,continuous_0\n1e39,0", "line 3: obs_0_0 is 1e.39"),
        ("obs_0_0,continuous_0\n1,\n2,0", "line 2: continuous_0 is empty"),
        ("obs_0_0,continuous_0\n1,5,0,5", "line 2: 4 cells under 2 headings"),
        ("obs_0_0,continuous_0,agent_id\n1,0,1e17", "line 2: agent_id is 1e.17"),
        ("obs_0_0,continuous_0,terminated\n1,0,2", "line 2: terminated is 2"),
        ("obs_0_0,continuous_0,rewards\n1,0,2", "Did you mean reward"),
        ("obs_0_0,continuous_0,done\n1,0,1", "Did you mean terminated"),
        ("obs_0_0,ob_0_1,continuous_0\n1,0,1", "'ob_0_1', which is unknown"),
        ("obs_0_0,obs_0_0,continuous_0\n1,0,1", "two columns headed obs_0_0"),
        ("obs_0_0,continuous_0\n", "needs rows"),
        ("1,2\n3,4", "no line of headings"),
    ],
)
def test_what_cannot_be_known_is_refused(text, cause):
    with pytest.raises(TiltyardError, match=cause):
        read(text)


def test_ids_of_any_size_keep_agents_apart_and_episodes_are_views():
    rows = [f"{step},0,{10**12 + agent}" for step in range(3) for agent in range(2)]
    assert [row[0] for row in read("\n".join(["obs_0_0,continuous_0,agent_id", *rows]))] == [
        0,
        1,
        2,
    ] * 2
    recording = read_text(Path("t.csv"))
    assert recording.records.agent_id.tolist() == [1, 1, 1, 2, 2, 2]
    recording.episodes()[1].records.reward[:] = 7
    assert recording.records.reward.tolist() == [0, 0, 0, 7, 7, 7]


def test_an_ending_needs_no_action():
    assert read("obs_0_0,continuous_0,terminated\n1,1,0\n2,,1") == [[1, 1], [2, 0]]


@pytest.mark.parametrize("source", ["two.csv", "two.npz", "two.demo"])
def test_interleaved_agents_stay_apart(source, demo):
    columns = {
        "obs_0": [1, 5, 2, 6, 3, 7, 8],
        "discrete": [1, 5, 2, 6, 0, 7, 0],
        "agent_id": [4, 9, 4, 9, 4, 9, 9],
        "reward": [0, 0, 1, 5, 1, 5, 0],
        "terminated": [0, 0, 0, 0, 0, 0, 1],
    }
    table = {name: np.array(values) for name, values in columns.items()}
    np.savez("two.npz", **table)
    np.savetxt("two.csv", np.c_[*table.values()], header=" ".join(table))
    with DemoWriter("two.demo", "Two", TINY) as writer:
        seen, taken = table.pop("obs_0")[:, None], table.pop("discrete")[:, None]
        writer.write(Steps.of(TINY, observations=[seen], **table), Actions(np.zeros((7, 0)), taken))
    demo(f"convert {source} --branches 9 --out one.demo")
    demo("merge two.demo --out merged.demo")
    for name in ("one.demo", "two.demo", "merged.demo"):
        assert demo(f"info {name} --json")["returns"] == [2, 10]
        assert [e.episode_return() for e in read_demo(name).episodes()] == [2, 10]
        assert [step[:4] for step in transitions(name)] == [
            [1, 1, 1, 2],
            [2, 2, 1, 3],
            [5, 5, 5, 6],
            [6, 6, 5, 7],
            [7, 7, 0, 8],
        ]
    demo("trim two.demo --min-return 5 --out best.demo")
    assert read_demo("best.demo").actions.discrete[:, 0].tolist() == [5, 6, 7, 0]


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_table_takes_a_small_multiple_of_its_numbers():
    numbers = np.random.default_rng(0).uniform(-1, 1, (8000, 51)).astype(np.float32)
    headings = [*(f"obs_0_{index}" for index in range(50)), "continuous_0"]
    np.savetxt("t.csv", numbers, "%.6f", header=" ".join(headings))
    assert peak_bytes(lambda: read_text(Path("t.csv"))) < 4 * numbers.nbytes


def test_trimming_holds_only_a_part_at_a_time(demo):
    wide = spec_of(ObservationSpec((20_000,)))
    write_noise_demo("a.demo", wide, episodes=12, length=50)
    peak = peak_bytes(lambda: demo("trim a.demo --episodes 1- --out b.demo"))
    assert peak < Path("b.demo").stat().st_size / 2
