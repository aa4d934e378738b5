"""Finding, wrapping and stepping a Gymnasium environment, however it is written."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st

from envs_api.adapters.spaces import Entry, SpaceAdapter
from envs_api.adapters.workers import InWorkers
from envs_api.importing import import_named
from envs_api.specs import ImageLayout
from tests.helpers import eventually, only_learner, read_until, small, start, train, write_config
from tiltyard import Actions, TiltyardError
from trainers.cli.main import learn
from trainers.rollout.games import open_games
from trainers.settings.loading import load_settings, to_yaml


def opened(path, source=None, **env):
    settings = load_settings([{"env_settings": {"env_path": path, **env}}])
    return open_games(settings.with_env(env_object=source), 3, None)


def exchanges(pool, count, choose=Actions.idle):
    seen = []
    with pool:
        while len(seen) < count:
            for exchange in pool.receive():
                seen.append(exchange)
                pool.send(0, {name: choose(s.deciding) for name, s in exchange.steps.items()})
    return seen


def rows(pool, count, choose=Actions.idle):
    """Each agent's (observation, reward, terminated, truncated, mask), in order."""
    by_agent = {}
    for steps in (s for e in exchanges(pool, count, choose) for s in e.steps.values()):
        masks = steps.action_mask | steps.ends[:, None]
        columns = steps.observations[0], steps.reward, steps.terminated, steps.truncated, masks
        for agent, *row in zip(steps.agent_id, *(c.tolist() for c in columns), strict=True):
            by_agent.setdefault(int(agent), []).append(tuple(row))
    return by_agent


@pytest.mark.parametrize("name", ["mine:Dial", "mine:make_dial", "mine.py:Dial"])
def test_a_class_or_function_in_the_current_folder_and_text_is_left_out(name, caplog):
    first, second = exchanges(opened(f"gym:{name}", env_args={"pay": 30}), 2)
    assert [s.name for s in first.steps["Dial?team=0"].spec.observations] == ["lamp", "noise"]
    assert abs(second.steps["Dial?team=0"].reward[0]) < 1e-5  # 15 misses either by 3
    assert caplog.text.count("Leaving out the observation 'note'") == 1


def test_wrappers_keys_and_arguments_are_read_and_written_back():
    Path("c.yaml").write_text("""
env_settings:
  env_path: gym:mine:Dial
  env_args: {pay: 3e-1}
  observation_keys: [noise]
  wrappers:
    - FilterObservation: {filter_keys: [lamp, noise]}
    - FrameStackObservation: {stack_size: 3}
    - mine:Doubled
""")
    settings = load_settings([Path("c.yaml")])
    Path("again.yaml").write_text(to_yaml(settings))
    assert load_settings([Path("again.yaml")]).env_settings == settings.env_settings
    pool = open_games(settings, 0, None)
    _, after = exchanges(pool, 2, lambda steps: Actions(np.full((1, 1), 0.6), np.zeros((1, 0))))
    steps = after.steps["Dial?team=0"]
    assert [s.shape for s in steps.spec.observations] == [(6,)]
    assert abs(steps.reward[0]) == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("path", "settings", "cause"),
    [
        ("gym:mine:Dail", {}, "Did you mean 'Dial'"),
        ("gym:mine:Dial", {"env_args": {"pai": 1}}, "unexpected keyword argument 'pai'"),
        ("gym:mine:Dial", {"observation_keys": ["lam"]}, "Did you mean 'lamp'"),
        ("gym:mine:Dial", {"observation_keys": ["note"]}, "Text.*not supported"),
        ("gym:mine:Dial", {"wrappers": ["FrameStack"]}, "Did you mean 'FrameStackObservation'"),
        ("gym:mine:Dial", {"wrappers": ["FrameStackObservation"]}, "missing.*stack_size"),
        ("gym:mine:Dial", {"wrappers": [{"A": {}, "B": {}}]}, "Write each as"),
        ("gym:mine:Dial", {"teams": [["a"], ["b"]]}, "one agent"),
        ("gym:mine:Path", {}, "has no reset"),
        ("scene:balance", {"wrappers": ["ClipAction"]}, "only for gym"),
    ],
)
def test_mistakes_are_named(path, settings, cause):
    with pytest.raises(TiltyardError, match=cause):
        opened(path, **settings)


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [
        ("ALE/Nothing-v5", "ale_py", "ale-py"),
        ("MiniGrid-Nothing-v0", "minigrid", "minigrid"),
        ("MinAtar/Nothing-v1", "minatar.gym", "minatar"),
    ],
)
def test_a_missing_suite_names_its_package(name, module, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(TiltyardError, match=f"pip install {package}"):
        opened(f"gym:{name}")


@pytest.mark.parametrize("name", ["mine:Old", "mine:Old-v0"])
@pytest.mark.parametrize("action", [0, 1])
def test_the_old_api(name, action):
    played = rows(
        opened(f"gym:{name}"), 3, lambda _: Actions(np.zeros((1, 0)), np.array([[action]]))
    )
    expected = [([3], 0, False, False), ([1], 1, False, False), ([2], 1, not action, bool(action))]
    assert [row[:4] for row in played[0][:3]] == expected


PIXELS = spaces.Box(0, 255, (2, 3), np.uint8)


@pytest.mark.parametrize(
    ("space", "good", "bad", "shown"),
    [
        (spaces.Box(0, 1, (2,)), [0, 0], [1, 1, 1], r"shape \(3,\).*\[1, 1, 1\]"),
        (spaces.Box(0, 1, (2, 3)), np.zeros((2, 3)), np.ones((3, 2)), r"shape \(3, 2\)"),
        (spaces.Box(0, 1, (1,)), [0], None, "numbers. It is None"),
        (spaces.Discrete(3), 0, -1, "It is -1"),
        (spaces.Discrete(3), 2.0, 1.5, "It is 1.5"),
        (spaces.MultiDiscrete([2, 3]), [1, 2], [2, 1], r"It is \[2, 1\]"),
        (PIXELS, np.zeros((2, 3)), np.full((2, 3), 0.5), "whole numbers.*0.5"),
        (spaces.Dict(a=spaces.Discrete(2)), {"a": 0}, {"b": 0}, r"no 'a'.*\['b'\]"),
    ],
)
def test_the_observation_that_does_not_fit_is_shown(space, good, bad, shown):
    adapter = SpaceAdapter(space, spaces.Discrete(2), ImageLayout.AUTO)
    with pytest.raises(TiltyardError, match=shown):
        adapter.steps([Entry(n, seen, {}) for n, seen in enumerate([good, bad, good])])


@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(-3, 3)), min_size=1, max_size=4),
    st.integers(0, 99),
)
def test_choices_are_one_hot_as_gymnasium_flattens_them(parts, seed):
    sizes, firsts = zip(*parts, strict=True)
    space = spaces.MultiDiscrete(sizes, start=firsts, seed=seed)
    seen = [space.sample() for _ in range(3)]
    steps = SpaceAdapter(space, space, ImageLayout.AUTO).steps([Entry(0, s, {}) for s in seen])
    assert steps.observations[0].tolist() == [spaces.flatten(space, s).tolist() for s in seen]


@pytest.mark.parametrize("shape", [(4, 6, 5, 3), (4, 3, 6, 5)])
def test_stacked_frames_are_one_image(shape):
    (space := spaces.Box(0, 255, shape, np.uint8)).seed(0)
    adapter, frames = SpaceAdapter(space, spaces.Discrete(2), ImageLayout.AUTO), space.sample()
    steps = adapter.steps([Entry(0, frames, {})])
    planes = [frame.transpose(2, 0, 1) if shape[3] == 3 else frame for frame in frames]
    np.testing.assert_equal(steps.observations[0][0], np.concatenate(planes))
    np.testing.assert_equal(adapter.observations(steps), [frames])


def test_huge_bounds_stand_for_none(caplog):
    most = np.finfo(np.float32).max
    box = spaces.Box(np.float32([-most, 0, -50]), np.float32([most, 1e10, 50]))
    adapter = SpaceAdapter(box, box, ImageLayout.AUTO)
    assert adapter.actions(Actions(np.full((1, 3), 0.5), np.zeros((1, 0))))[0].tolist() == [
        0.5,
        1.5,
        25,
    ]
    assert "unbounded" in caplog.text


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("copies", [1, 3])
def test_a_vector_environment_plays_the_episodes_of_its_copies(mode, copies):
    walk = import_named("mine:Walk")
    vector = SyncVectorEnv([walk] * copies, copy=False, autoreset_mode=mode)
    batched, apart = (
        rows(opened("gym:v", vector), 30),
        rows(opened("gym:mine:Walk", num_envs=copies), 30),
    )
    assert [batched[a][:25] for a in range(copies)] == [apart[a][:25] for a in range(copies)]
    assert all(
        mask == list(np.arange(3) != seen[0] % 3) for seen, _, over, _, mask in apart[0] if not over
    )


@pytest.mark.parametrize("fault", ["infos", "child"])
def test_workers_play_the_same_episodes_with_any_infos_and_children(fault):
    here, there = (
        rows(opened("gym:mine:Walk", num_envs=2, workers=workers, env_args={"fault": fault}), 20)
        for workers in ("none", "each")
    )
    assert here == there


@pytest.mark.parametrize(
    ("fault", "cause"), [("crash", "exit code 7"), ("hang", "no answer in 1 s")]
)
def test_a_lost_worker_is_named_and_restarted_within_the_limits(fault, cause, caplog, monkeypatch):
    def hurried(pool):
        """Only once it has started, which may take a busy machine longer than that."""
        copies = pool.environments[0]._copies
        assert isinstance(copies, InWorkers)
        while not (first := pool.receive()):
            pass
        pool.send(0, {name: Actions.idle(steps) for name, steps in first[0].steps.items()})
        object.__setattr__(copies._launch, "timeout", 1)
        start = copies._start
        monkeypatch.setattr(
            copies,
            "_start",
            lambda agent: object.__setattr__(copies._launch, "timeout", 60) or start(agent),
        )
        return pool

    settings = {"workers": "each", "env_args": {"fault": fault}}
    played = exchanges(hurried(opened("gym:mine:Walk", **settings)), 10)
    assert [e.fresh for e in played].index(True) == 4 and cause in caplog.text
    Path("struck").unlink()
    with pytest.raises(TiltyardError, match=f"Copy 0 .*{cause}.*max-lifetime-restarts is 0"):
        exchanges(hurried(opened("gym:mine:Walk", max_lifetime_restarts=0, **settings)), 10)


@pytest.mark.parametrize("workers", ["none", "each"])
def test_a_games_own_error_shows_its_lines_and_none_of_ours(workers, capsys):
    assert learn(f"--env gym:mine:Walk --workers {workers} --env-args fault=raise".split()) == 1
    said = capsys.readouterr().err
    assert 'raise KeyError("gears")' in said and "envs_api" not in said


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGTERM to catch")
def test_a_hung_worker_stops_neither_a_timed_checkpoint_nor_the_last():
    config = write_config(
        {"Walk": small(max_steps=10**6, time_horizon=1)},
        checkpoint_settings={"checkpoint_minutes": 0.02},
    )
    with start(
        "learn",
        config,
        *["--env", "gym:mine:Walk", "--workers", "each", "--env-args", "fault=hang"],
    ) as process:
        read_until(process, "hang")
        assert eventually(lambda: list(Path("results/ppo/Walk").glob("*.safetensors")))
        process.send_signal(signal.SIGTERM)
        assert "Exported" in process.stdout.read() and process.wait() == 0


@pytest.mark.skipif(sys.platform == "win32", reason="it has no process groups to signal")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_to_the_whole_group_is_no_crash_of_a_worker(name):
    config = write_config({"Walk": small(max_steps=10**6, time_horizon=1)})
    game = ["--env", "gym:mine:Walk", "--workers", "each", "--max-lifetime-restarts", 0]
    with start("learn", config, *game, "--env-args", "fault=hang", process_group=0) as process:
        read_until(process, "hang")
        os.killpg(process.pid, getattr(signal, name))
        said = process.stdout.read()
    assert "Exported" in said and "crashed" not in said and process.returncode == 0


def test_a_worker_killed_alone_is_restarted(caplog):
    with opened("gym:mine:Walk", workers="each") as pool:
        while not (first := pool.receive()):
            pass
        pool.send(0, {name: Actions.idle(steps) for name, steps in first[0].steps.items()})
        pool.environments[0]._copies._workers[0].process.kill()
        assert any(exchange.fresh for exchange in exchanges(pool, 3))
    assert "crashed" in caplog.text


def test_a_script_with_no_main_guard_can_use_workers_and_its_own_class():
    Path("script.py").write_text(f"""
import mine, tiltyard
print("once")
class Own(mine.Walk): pass
workers = {{"env_settings": {{"workers": "each"}}}}
print(tiltyard.train({{"default_settings": {small()}}}, workers, env=Own, num_envs=2).steps)
""")
    said = subprocess.check_output([sys.executable, "script.py"], text=True)
    assert said.count("once") == 1 and "'Own': 4" in said


class Stacked(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 255, (2, 4, 4, 3), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.reset()[0], 0, True, False, {}


def test_a_run_that_flattened_its_stack_as_0_1_did_still_resumes():
    game, flat = f"gym:{__name__}:Stacked", {"wrappers": ["FlattenObservation"]}
    train({"default_settings": small()}, game=game, env_settings=flat)
    longer = {"default_settings": small(max_steps=500)}
    learner = only_learner(train(longer, game=game, checkpoint_settings={"resume": True}))
    assert learner.first_step >= 400 and learner.spec.observations[0].shape == (96,)
