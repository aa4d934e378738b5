"""One's own environment from Python, and playing it again as the run did."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import tiltyard
from envs_api.adapters.folding import Folded
from envs_api.adapters.spaces import Entry, SpaceAdapter
from envs_api.importing import import_named
from envs_api.specs import ImageLayout
from tests.envs.test_adapters import NESTED
from tests.helpers import small
from tests.training.tasks import LEARNED
from tiltyard import TiltyardError
from tiltyard.demos import read_demo
from trainers.cli.main import learn
from trainers.cli.main import tiltyard as command
from trainers.engine.step import Compute
from trainers.export.self_contained import export_self_contained
from trainers.networks.actor import Actor
from trainers.rollout.policy import ActorPolicy
from trainers.settings.network import MemorySettings, NetworkSettings

SMALL = {"default_settings": small()}
PLAY_WITHOUT_US = """
import sys
sys.modules.update(dict.fromkeys(["tiltyard", "trainers", "envs_api", "torch"]))
import mine, numpy, onnxruntime
model, game, total = onnxruntime.InferenceSession("own.onnx"), mine.Dial(), 0
for seed in range(50):
    seen, _ = game.reset(seed=seed)
    (action,) = model.run(["action"], {key: numpy.array([seen[key]]) for key in ("lamp", "noise")})
    total += game.step(action[0])[1] / 50
print(total)
"""


def test_an_unregistered_class_trains_and_its_model_plays_without_us():
    assert (
        learn(
            [
                "--auto",
                "--env",
                "gym:mine:Dial",
                "--seed",
                "1",
                "--set",
                "default_settings.max_steps=2500",
            ]
        )
        == 0
    )
    assert (
        command(
            ["export", "ppo", "--self-contained", "--out", "own.onnx", "--env", "gym:mine:Dial"]
        )
        == 0
    )
    assert float(subprocess.check_output([sys.executable, "-c", PLAY_WITHOUT_US])) > LEARNED
    assert tiltyard.evaluate("own.onnx", "gym:mine:Dial")["Dial"]["mean"] > LEARNED


@pytest.mark.parametrize("kind", ["class", "function", "lambda", "instance", "vector"])
def test_every_way_to_give_an_environment(kind):
    dial = import_named("mine:Dial")
    env = {
        "class": dial,
        "function": import_named("mine:make_dial"),
        "lambda": lambda: dial(pay=2),
        "instance": dial(),
        "vector": SyncVectorEnv([dial] * 4),
    }[kind]
    result = tiltyard.train(SMALL, env=env, auto=True)
    assert [summary.step for summary in result.history] == [100, 200, 300, 400]
    assert tiltyard.evaluate(result.folder, env, episodes=5)["Dial"]["episodes"] == 5
    tiltyard.export_self_contained(result.folder, "own.onnx", env)
    if kind in ("instance", "vector"):
        assert not env.closed
        with pytest.raises(TiltyardError, match="cannot be copied"):
            tiltyard.train(SMALL, env=env, num_envs=2, force=True)


def test_a_callback_sees_each_summary_and_can_stop_the_run():
    seen = []
    result = tiltyard.train(
        SMALL, env="gym:mine:Dial", callbacks=[seen.append, lambda s: s.step < 200]
    )
    assert (
        seen == result.history
        and 200 <= result.steps["Dial"] < 210
        and result.models["Dial"].exists()
    )
    assert seen[1].reward == seen[1].statistics["Environment/Cumulative Reward"]


def test_commands_play_as_the_run_did(capsys):
    wrappers = [
        {"FrameStackObservation": {"stack_size": 3}},
        {"TimeLimit": {"max_episode_steps": 4}},
    ]
    tiltyard.train(SMALL, {"env_settings": {"wrappers": wrappers}}, env="gym:CartPole-v1")
    capsys.readouterr()
    for source in "ppo", "results/ppo/CartPole-v1.onnx":
        assert command(["eval", source, "--episodes", "3", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["CartPole-v1"]["length"] == 4
    assert command(["demo", "record", "--from", "ppo", "--episodes", "1", "--out", "a.demo"]) == 0
    assert read_demo("a.demo").records.observations[0].shape == (5, 12)


def test_for_env_stands_in_for_the_runs_wrappers():
    wrappers = [
        {"FrameStackObservation": {"stack_size": 3}},
        {"RescaleAction": {"min_action": 0, "max_action": 9}},
    ]
    result = tiltyard.train(SMALL, {"env_settings": {"wrappers": wrappers}}, env="gym:Pendulum-v1")
    policy, played = tiltyard.load_policy(result.folder), []
    for env in gymnasium.make("Pendulum-v1"), policy.wrap(gymnasium.make("Pendulum-v1")):
        act = policy.for_env(env)
        for seed in range(2):
            policy.reset()
            seen, _ = env.reset(seed=seed)
            for _ in range(5):
                seen, *_ = env.step(act(seen))
                played.append(env.unwrapped.last_u)
    np.testing.assert_allclose(played[:10], played[10:], atol=1e-5)
    assert np.ptp(played) > 0.01


def test_a_runs_folder_cannot_have_a_module_imported(capsys):
    Path("extra.py").write_text("from mine import Doubled\nopen('imported', 'w').close()")
    result = tiltyard.train(
        SMALL, {"env_settings": {"wrappers": ["extra:Doubled"]}}, env="gym:mine:Dial"
    )
    Path("imported").unlink()
    del sys.modules["extra"]
    for words, remedy in ("", "as --env"), ("--env gym:mine:Dial", "--import extra"):
        for start in "eval ppo", "export ppo --self-contained", "demo record --from ppo --out a":
            assert command(f"{start} {words}".split()) == 1 and remedy in capsys.readouterr().err
    with pytest.raises(TiltyardError, match="imports="):
        tiltyard.load_policy(result.folder).for_env(import_named("mine:Dial")())
    assert not Path("imported").exists()
    assert command(["eval", "ppo", "--env", "gym:mine:Dial", "--import", "extra"]) == 0
    assert Path("imported").exists() and sys.modules.pop("extra")


@pytest.mark.parametrize("memory", [None, MemorySettings(memory_size=4)])
def test_a_self_contained_model_acts_as_the_policy_does_in_any_spaces(memory):
    seen = spaces.Dict(
        a=NESTED,
        frames=spaces.Box(0, 255, (2, 5, 4, 3), np.uint8),
        action_mask=spaces.MultiBinary(13),
        seed=0,
    )
    taken = spaces.Dict(all=NESTED, whole=spaces.Box(-9, 9, (2, 1), np.int32))
    adapter, members = (
        SpaceAdapter(seen, taken, ImageLayout.AUTO),
        [seen.sample() for _ in range(8)],
    )
    for member in members:
        member["action_mask"][[1, 4, 7, 10, 11]] = 1
    steps = adapter.steps([Entry(0, member, {}) for member in members])
    torch.manual_seed(0)
    actor = Actor(adapter.spec, NetworkSettings(vis_encode_type="fully_connected", memory=memory))
    actor.mean.weight.data *= 30
    state = np.ones((8, actor.memory_size), np.float32)
    own = ActorPolicy(actor, Compute(), deterministic=True)(steps, state)
    expected = adapter.actions(tiltyard.Actions(own["continuous"], own["discrete"]))

    def leaf(member, name):
        for key in name.split("."):
            member = member[int(key) if key.isdigit() else key]
        return member

    model = onnxruntime.InferenceSession(
        export_self_contained(
            actor, adapter, Folded([], [], []), adapter.describe() | {"env_settings": {}}
        ).SerializeToString()
    )
    names = [given.name for given in model.get_inputs() if given.name != "recurrent_in"]
    inputs = {name: np.array([leaf(member, name) for member in members]) for name in names}
    wanted = [out.name for out in model.get_outputs() if out.name.startswith("action.")]
    results = model.run(wanted, inputs | ({"recurrent_in": state[:, None]} if memory else {}))
    assert len(wanted) == 5
    for name, values in zip(wanted, results, strict=True):
        truth = np.array([leaf(action, name.removeprefix("action.")) for action in expected])
        np.testing.assert_allclose(values, truth, atol=1e-4, strict=True)
