"""Minari's data sets and D4RL's arrays, which are in an environment's own units."""

import json
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from envs_api.adapters.spaces import Entry, SpaceAdapter
from envs_api.specs import ImageLayout
from tests.helpers import CAMERA, VECTOR, score, small, spec_of, train, write_noise_demo
from tests.training.tasks import exported
from tiltyard.demos import read_demo

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def _own_minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))


def collect(env_id, act, episodes):
    game = minari.DataCollector(gymnasium.make(env_id))
    for seed in range(episodes):
        (observation, _), over = game.reset(seed=seed), [False]
        while not any(over):
            observation, _, *over, _ = game.step(act(observation))
    return game.create_dataset("shown/play-v0")


def test_what_minaris_collector_made_trains_a_clone(demo):
    shown = collect("CartPole-v1", lambda o: int(o @ [0.1, 0.5, 10, 2] > 0), 3)
    demo("convert minari:shown/play-v0 --out a.demo")
    assert demo("info a.demo --json")["returns"] == [e.rewards.sum() for e in shown]
    cloning = {"behavioral_cloning": {"demo_path": "a.demo"}, "max_steps": 20_000}
    train(
        {"behaviors": {"CartPole-v1": small("bc", network_settings={"normalize": True}, **cloning)}}
    )
    assert score(exported("CartPole-v1"), "gym:CartPole-v1", 3) > 300  # 22 at random


def test_actions_come_from_the_games_units_and_return_to_them(demo):
    shown = collect("Pendulum-v1", lambda o: 2 * o[:1], 1)[0]
    demo("convert sets/shown/play-v0 --out a.demo")
    np.testing.assert_allclose(read_demo("a.demo").actions.continuous[:-1], shown.actions / 2)
    (replayed,) = demo("replay a.demo --json --env gym:Pendulum-v1 --seed 0")
    assert replayed["first_divergence"] is None
    demo("convert a.demo --env gym:Pendulum-v1 --out minari:back-v0")
    back = minari.load_dataset("back-v0")[0]
    for field in ("observations", "actions", "rewards", "terminations", "truncations"):
        np.testing.assert_allclose(getattr(back, field), getattr(shown, field), 1e-6)
    assert "not overwritten" in demo("convert a.demo --out minari:back-v0", status=1)
    assert len(minari.load_dataset("back-v0")) == 1


def test_cameras_hybrids_and_masks_go_there_and_back(demo):
    write_noise_demo("a.demo", spec_of(VECTOR, CAMERA))
    demo("convert a.demo --out minari:noise-v0")
    demo("convert minari:noise-v0 --out b.demo")
    before, after = read_demo("a.demo"), read_demo("b.demo")
    for field in ("observations", "terminated", "action_mask"):
        np.testing.assert_equal(getattr(after.records, field), getattr(before.records, field))
    np.testing.assert_equal(after.actions.discrete, before.actions.discrete)
    np.testing.assert_allclose(after.actions.continuous, before.actions.continuous, atol=1e-7)


def test_a_data_set_cannot_have_a_module_run(demo):
    collect("CartPole-v1", lambda o: 0, 1)
    metadata = json.loads((path := Path("sets/shown/play-v0/data/metadata.json")).read_text())
    del metadata["action_space"]
    metadata["env_spec"] = json.dumps(
        json.loads(metadata["env_spec"]) | {"entry_point": "planted:x"}
    )
    path.write_text(json.dumps(metadata))
    assert "does not state its spaces" in demo(
        "convert minari:shown/play-v0 --out a.demo", status=1
    )


@given(st.integers(0, 2**16))
def test_any_member_of_a_space_survives_the_round_trip(seed):
    choices = {"a": spaces.Discrete(3, start=-1), "b": spaces.MultiDiscrete([2, 4])}
    image = spaces.Box(0, 255, (5, 4, 3), np.uint8)
    seen = spaces.Dict(choices | {"c": spaces.Tuple([image, spaces.MultiBinary(2)])}, seed=seed)
    taken = spaces.Dict(choices | {"c": spaces.Box(0, 10, (2, 2))}, seed=seed)
    adapter = SpaceAdapter(seen, taken, ImageLayout.HWC)
    observation, action = seen.sample(), taken.sample()
    (again,) = adapter.observations(adapter.records([Entry(0, observation, {})]))
    np.testing.assert_equal(again, observation)
    (again,) = adapter.actions(
        adapter.action_parts.normalized(adapter.action_parts.flattened([action]))
    )
    np.testing.assert_allclose(*(spaces.flatten(taken, a) for a in (again, action)), atol=1e-5)


D4RL = {
    "observations": np.arange(5.0)[:, None].repeat(3, axis=1),
    "actions": np.array([[2], [-1], [0.5], [1], [0]]),
    "rewards": [1, 2, 3, 4, 5],
    "terminals": [0, 1, 0, 0, 0],
    "timeouts": [0, 0, 0, 1, 0],
    "infos": np.array([{}] * 5),
}


@pytest.mark.parametrize("has_next", [True, False])
def test_d4rls_arrays(has_next, demo):
    np.savez("d.npz", **D4RL, **{"next_observations": D4RL["observations"] + 1} if has_next else {})
    assert "actions up to 2" in demo("convert d.npz --out a.demo", status=1)
    demo("convert d.npz --env gym:Pendulum-v1 --out a.demo")
    episodes = read_demo("a.demo").episodes()
    assert [e.records.reward.tolist() for e in episodes] == [[0, 1, 2], [0, 3, 4], [0, 5]]
    assert [e.records.terminated[-1] for e in episodes] == [True, False, False]
    assert episodes[0].actions.continuous[:2, 0].tolist() == [1, -0.5]
    assert episodes[0].records.observations[0][:, 0].tolist() == [0, 1, 1 + has_next]


def test_a_table_is_in_the_games_units_unless_we_wrote_it(demo):
    Path("t.csv").write_text("obs_0_0,obs_0_1,obs_0_2,continuous_0\n0,0,0,1.5\n0,0,0,0\n")
    demo("convert t.csv --env gym:Pendulum-v1 --out ours.csv")
    demo("convert ours.csv --env gym:Pendulum-v1 --out a.demo")
    assert read_demo("a.demo").actions.continuous[0] == 0.75


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("d.npz --env gym:CartPole-v1", "actions[2, 0] is 0.5"),
        ("d.npz --env gym:MountainCarContinuous-v0", "does not fit its declared space"),
        ("d.npz --env scene:maze", "Write gym:ID"),
        ("d.hdf5", "Those are: .demo files, tables"),
        ("minari:absent-v0", "minari list local"),
    ],
)
def test_mistakes_are_named(line, cause, demo):
    np.savez("d.npz", **D4RL)
    Path("d.hdf5").touch()
    assert cause in demo(f"convert {line} --out a.demo", status=1)
    assert not Path("a.demo").exists()
