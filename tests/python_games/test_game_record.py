"""Every command plays the game that was trained."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tiltyard
from tests.helpers import only_behavior, only_learner, small, train
from tests.python_games import wrapped
from tests.python_games.wrapped import SENT, Field
from tiltyard import TiltyardError
from trainers.cli.main import learn
from trainers.cli.main import tiltyard as command
from trainers.rollout.games import open_games
from trainers.rollout.playing import episode_returns, play
from trainers.rollout.policy import ActorPolicy
from trainers.settings.loading import load_settings
from trainers.storage.checkpoints import read_checkpoint

MODULE = wrapped.__name__
FIELD, RUN, MODEL = f"gym:{MODULE}:Field", Path("results/ppo"), Path("results/ppo/Field.onnx")
RESCALED = {"RescaleAction": {"min_action": -3, "max_action": 3}}
CLIPPED_REWARD = {"ClipReward": {"min_reward": -1, "max_reward": 1}}
STACKED = {"FrameStackObservation": {"stack_size": 2}}


def own(name):
    return f"{MODULE}:{name}"


def trained(*wrappers, game=FIELD, arguments=None, resume=False, steps=40, **more):
    network = {"vis_encode_type": "fully_connected"}
    tuning = {"buffer_size": 32, "learning_rate": 0.03}
    behavior = small(max_steps=steps, network_settings=network, hyperparameters=tuning)
    env = {"wrappers": list(wrappers) or None, "env_args": arguments, **more}
    return train(
        {"default_settings": behavior, "env_settings": {k: v for k, v in env.items() if v}},
        game=game,
        checkpoint_settings={"resume" if resume else "force": True},
    )


def played(source, game=FIELD, **options):
    """The score of one deterministic episode, and the actions that the game received in it."""
    SENT.clear()
    (result,) = tiltyard.evaluate(source, game, episodes=1, deterministic=True, **options).values()
    return result["mean"], np.array(SENT[:6])


def by_hand(source, game, *, wraps):
    policy = tiltyard.load_policy(source, imports=[MODULE])
    act = policy.for_env(env := policy.wrap(game) if wraps else game)
    SENT.clear()
    (seen, info), reward = env.reset(seed=0), 0.0
    for _ in range(6):
        seen, reward, _, _, info = env.step(act(seen, info, reward))
    return np.array(SENT)


@st.composite
def stacks(draw):
    does = draw(st.sampled_from(["box", "choice", "keys"]))
    sees = draw(
        st.sampled_from(["vector", "choice", "board", "keys", *["masked"] * 2 * (does == "choice")])
    )
    flat = ["FlattenObservation", "NormalizeObservation"]
    reading = [[], [STACKED], flat[:1]] if sees != "choice" else [[], flat[:1]]
    reading += [flat, [*flat, own("clipped")], [STACKED, *flat]] * (sees != "choice")
    acting = [[]]
    if does == "box":
        acting += [[RESCALED], ["ClipAction"], [RESCALED, "ClipAction"], [own("Corners")]]
        acting += [[own("Smoothed")], [own("HalvedInStep"), RESCALED]]
    paying = [[], ["NormalizeReward"], [CLIPPED_REWARD]]
    groups = draw(
        st.permutations([draw(st.sampled_from(each)) for each in (reading, acting, paying)])
    )
    return {"sees": sees, "does": does}, [wrapper for group in groups for wrapper in group]


@settings(max_examples=30)
@given(stacks())
@example(({"sees": "masked", "does": "choice"}, [STACKED, "FlattenObservation"]))
@example(({"sees": "masked", "does": "choice"}, [STACKED]))
def test_every_way_of_playing_sends_the_same_actions_and_finds_the_same_score(stack):
    arguments, wrappers = stack
    run = trained(*wrappers, arguments=arguments)
    learner, live = only_learner(run), run.describe.__self__.environments[0].statistics.groups
    policy = ActorPolicy(learner.actor, learner.plan.acting, deterministic=True)
    with open_games(run.settings, 0, None) as pool:
        for (fresh,), (used,) in zip(pool.environments[0].statistics.groups, live, strict=True):
            fresh.obs_rms, fresh.update_running_mean = used.obs_rms, False
        SENT.clear()
        (score,), _ = episode_returns(
            lambda rows: play(pool, lambda *_: policy, rows=rows), bool, 1, 100
        )
    actions = np.array(SENT[:6])
    assert score == pytest.approx(12 + actions.sum(), abs=1e-3)

    newest = max(RUN.glob("Field/*.safetensors"), key=lambda path: path.stat().st_mtime)
    sources = [newest, shutil.copy(newest.with_suffix(".onnx"), "copied.onnx")]
    Path("alone.onnx").unlink(missing_ok=True)
    if unfoldable := {own("Smoothed"), own("HalvedInStep")} & set(map(str, wrappers)):
        with pytest.raises(TiltyardError, match=unfoldable.pop().rpartition(":")[2]):
            tiltyard.export_self_contained(newest, "alone.onnx", FIELD)
    else:
        tiltyard.export_self_contained(newest, "alone.onnx", FIELD)
        sources.append("alone.onnx")
    for source in sources:
        mean, sent = played(source)
        assert mean == pytest.approx(score, abs=0.01)
        for each in (sent, *(by_hand(source, Field(**arguments), wraps=w) for w in (False, True))):
            np.testing.assert_allclose(each, actions, atol=2e-3)


def test_a_self_contained_model_needs_neither_its_normaliser_nor_its_action_wrappers():
    trained("NormalizeObservation", own("clipped"), RESCALED)
    tiltyard.export_self_contained(RUN, "alone.onnx", FIELD)
    seen, _ = Field().reset(seed=0)
    (action,) = onnxruntime.InferenceSession("alone.onnx").run(
        ["action"], {"observation": seen[None]}
    )
    np.testing.assert_allclose(action[0], played(RUN)[1][0], atol=1e-3)


def test_sensors_and_actions_are_matched_by_name():
    trained(arguments={"sees": "keys", "does": "keys"})
    reordered = {"sees": "sorted", "does": "sorted"}
    for source in RUN, shutil.copy(MODEL, "copied.onnx"):
        np.testing.assert_allclose(played(source, env_args=reordered)[1], played(RUN)[1], atol=1e-4)
    resumed = only_learner(trained(arguments=reordered, resume=True, steps=80))
    assert [sensor.name for sensor in resumed.spec.observations] == ["b", "a"]


def test_a_policy_keeps_its_range_and_clip_action_does_not_shrink_it():
    trained("ClipAction")
    assert np.max(SENT[-40:]) > 5
    np.testing.assert_allclose(
        played(RUN, env_args={"does": "wider"})[1], played(RUN)[1], atol=1e-4
    )


def test_a_run_from_before_records_keeps_the_range_that_clip_action_left_it():
    trained("ClipAction")
    for path in RUN.rglob("*.safetensors"):
        del (checkpoint := read_checkpoint(path)).state["game_record"]
        path.write_bytes(checkpoint.to_bytes())
    assert abs(played(RUN)[1]).max() <= 1
    trained(resume=True, steps=80)
    assert abs(played(RUN)[1]).max() <= 1


def test_unbounded_actions_take_the_stated_bounds():
    trained(arguments={"does": "unbounded", "name": "any"}, action_bounds=[100, 200])
    assert ((sent := played(MODEL)[1]) >= 100).all() and (sent <= 200).all()


@pytest.mark.parametrize("maker", ["normalized", "normalized_vector", "vector_of_normalized"])
def test_running_statistics_are_shared_saved_resumed_and_frozen(maker):
    def statistics():
        facts = {fact.key: fact.value for fact in onnx.load(MODEL).metadata_props}
        (moments,) = json.loads(facts["tiltyard.game"])["statistics"]
        return moments

    game, copies = f"gym:{own(maker)}", 2 if maker == "normalized" else None
    steps = only_learner(trained(game=game, num_envs=copies)).step
    before = statistics()
    assert before["count"] >= steps and before["mean"] == pytest.approx([100] * 3, abs=3)
    trained(game=game, num_envs=copies, resume=True, steps=80)
    assert statistics()["count"] > before["count"] + 20
    tiltyard.export_self_contained(RUN, "alone.onnx", game)
    np.testing.assert_allclose(played("alone.onnx", game)[1], played(MODEL, game)[1], atol=1e-3)


@pytest.mark.parametrize(
    ("maker", "name"), [("normalized", "NormalizeObs"), ("smoothed", "Smoothed")]
)
def test_a_game_without_the_wrappers_of_the_users_own_function_is_refused(maker, name):
    trained(game=f"gym:{own(maker)}")
    with pytest.raises(TiltyardError, match=name):
        tiltyard.load_policy(RUN).for_env(Field())
    with pytest.raises(TiltyardError, match=name):
        played(RUN)


def test_statistics_cannot_be_split_over_processes():
    with pytest.raises(TiltyardError, match="normalize: true"):
        trained("NormalizeObservation", num_envs=2, workers="each")


@pytest.mark.parametrize("wrappers", [[own("Lives"), CLIPPED_REWARD], [own("Lives")]], ids=str)
def test_a_score_is_of_the_whole_game_and_its_own_reward(wrappers):
    run = trained(*wrappers, arguments={"does": "choice"})
    assert only_behavior(run).reporter.recent_reward >= 18
    mean, sent = played(RUN)
    assert mean == 12 + sent.sum()


def test_a_vectors_score_is_its_own_reward():
    def make():
        return gymnasium.vector.SyncVectorEnv([lambda: Field(does="choice")] * 2)

    layers = {
        "default_settings": small(max_steps=40),
        "env_settings": {"wrappers": [CLIPPED_REWARD]},
    }
    assert tiltyard.train(layers, env=make).rewards["Field"] >= 18


def test_a_wrapper_that_turns_costs_into_rewards_defines_the_score():
    trained(own("negated"), arguments={"does": "choice"})
    assert played(RUN)[0] <= -18


def test_a_resume_needs_only_the_runs_id():
    lessons = {"length": 0.7}
    game = {"env_args": {"sutton_barto_reward": True}, "wrappers": [STACKED]}
    first = {"default_settings": small(max_steps=40), "env_settings": game}
    train(first, game="gym:CartPole-v1", environment_parameters=lessons)
    before = load_settings([RUN / "configuration.yaml"])
    assert learn(["--resume", "--set=default_settings.max_steps=90"]) == 0
    after = load_settings([RUN / "configuration.yaml"])
    assert after.behaviors["CartPole-v1"].max_steps == 90 and after.environment_parameters
    for key in "env_path", "env_args", "wrappers":
        assert getattr(after.env_settings, key) == getattr(before.env_settings, key)
    assert not list(RUN.glob("run_logs/earlier*"))


def test_a_resume_asks_for_the_users_own_code_and_says_what_has_changed(capsys):
    trained(arguments={"name": "forest", "does": "choice"})
    assert learn(["--resume"]) == 1 and "--env" in capsys.readouterr().err
    words = ["--set=default_settings.max_steps=80", "--env", FIELD, "--env-args", "name=lake"]
    assert learn(["--resume", *words]) == 0
    assert "The game has changed: env_args" in capsys.readouterr().err
    earlier = json.loads((RUN / "run_logs/earlier_game_1.json").read_text())
    assert "name=forest" in earlier["records"][0]["env_settings"]["env_args"]
    assert "does=choice" in load_settings([RUN / "configuration.yaml"]).env_settings.env_args


def test_a_copied_model_plays_its_game_and_a_newer_record_is_refused(capsys):
    train(
        {"default_settings": small(max_steps=20), "env_settings": {"wrappers": [STACKED]}},
        game="gym:CartPole-v1",
    )
    model = onnx.load(shutil.move("results/ppo/CartPole-v1.onnx", "moved.onnx"))
    assert command(["eval", "moved.onnx", "--episodes", "1"]) == 0
    (fact,) = (fact for fact in model.metadata_props if fact.key == "tiltyard.game")
    fact.value = json.dumps(json.loads(fact.value) | {"version": 99})
    onnx.save(model, "moved.onnx")
    assert command(["eval", "moved.onnx"]) == 1 and "Upgrade" in capsys.readouterr().err


def first_allowed(observations, action_mask):
    return [action_mask.argmax()]


def test_a_script_gets_the_mask():
    arguments = {"sees": "masked", "does": "choice"}
    assert played(f"{__name__}:first_allowed", env_args=arguments)[0] > 18


@pytest.mark.parametrize(
    ("game", "name", "meant"),
    [("gym:CartPole-v1", "gravty", "gravity"), ("scene:sorter", "tile", "tiles")],
)
def test_a_misspelt_parameter_is_refused(game, name, meant):
    with pytest.raises(TiltyardError, match=f"Did you mean '{meant}'"):
        tiltyard.evaluate("random", game, parameters={name: 3})
    assert tiltyard.evaluate("random", game, episodes=1, parameters={meant: 3})


def test_a_parameter_that_reset_reads_is_taken():
    assert tiltyard.evaluate("random", "gym:CartPole-v1", episodes=1, parameters={"low": -0.01})
