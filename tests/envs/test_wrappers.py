import struct
import threading
import uuid

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from pettingzoo.test import parallel_api_test

from envs_api.scenes import SCENES
from envs_api.unity import protocol, side_channels
from envs_api.wrappers import spaces
from tests.envs.unity_messages import Game, brain, entry, request
from tests.helpers import HYBRID, TILTYARD, free_port
from tiltyard import Steps, TiltyardError
from tiltyard.wrappers import SideChannel, UnityEnv, UnityParallelEnv, UnityVectorEnv

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # unbounded Boxes, as Unity's are


def player(wrapper, *arguments, **options):
    return wrapper(TILTYARD, env_args=["scene", *arguments], **options)


def expert(scene, observations):
    rows = np.atleast_2d(observations)
    return SCENES[scene]().expert(Steps.of(SCENES[scene].spec, np.arange(len(rows)), [rows]))


def test_gymnasiums_checker_accepts_a_player():
    with player(UnityEnv, "balance", "--agents", "1") as env:
        check_env(env)


@pytest.mark.parametrize("scene", ["grid", "canvas", "hallway"])
def test_and_scenes_with_cameras_masks_and_several_sensors(scene):
    with UnityEnv(f"scene:{scene}", env_args=["--agents", "1"]) as env:
        check_env(env)


@pytest.mark.parametrize("scene", ["duel", "coop", "hallway"])
def test_pettingzoos_checker(scene):
    env = player(UnityParallelEnv, scene)
    parallel_api_test(env, num_cycles=100)
    assert len(env.possible_agents) == SCENES[scene].default_agents
    env.close()


def test_episodes_end_as_the_games_do_and_parameters_reach_it():
    def episode(env, **reset):
        (observation, _), total = env.reset(**reset), 0
        while True:
            observation, reward, terminated, truncated, _ = env.step(
                expert("balance", observation).continuous[0]
            )
            total += reward
            if terminated or truncated:
                return round(total), terminated

    with player(UnityEnv, "balance", "--agents", "1") as env:
        assert episode(env) == episode(env) == (20, False)
        assert episode(env, options={"gravity": -20})[1]


@pytest.mark.parametrize("ids", [[], ["--fresh-ids"]])
def test_each_agent_keeps_its_slot(ids):
    env = RecordEpisodeStatistics(player(UnityVectorEnv, "balance", "--agents", "4", *ids))
    (observations, _), ends = env.reset(seed=1), np.zeros((2, 4), int)
    for _ in range(200):
        actions = expert("balance", observations).continuous * [[1], [-1], [1], [-1]]
        observations, rewards, terminated, truncated, infos = env.step(actions)
        assert observations in env.observation_space and ((rewards == -1) == terminated).all()
        for slot in np.flatnonzero(terminated):
            assert (
                np.abs(infos["final_obs"][slot][2:4]).max()
                > 3
                > np.abs(observations[slot, 2:4]).max()
            )
        ends += [terminated, truncated]
    env.close()
    assert (ends[0] > 0).tolist() == [0, 1, 0, 1] and ends[1].tolist() == [1, 0, 1, 0]


def test_agents_that_decide_at_their_own_moments_get_their_own_actions():
    env, scene = UnityParallelEnv("scene:hallway"), SCENES["hallway"]()
    (observations, infos), totals = env.reset(), {}
    while env.agents:
        deciding = [agent for agent in env.agents if infos[agent]["deciding"]]
        ids = [int(agent.rpartition("=")[2]) for agent in deciding]
        views = np.reshape([observations[agent] for agent in deciding], (-1, 8))
        choices = scene.expert(Steps.of(scene.spec, ids, [views])).discrete[:, 0]
        observations, rewards, _, _, infos = env.step(dict(zip(deciding, choices, strict=True)))
        totals |= {agent: totals.get(agent, 0) + reward for agent, reward in rewards.items()}
    assert list(totals.values()) == pytest.approx([0.95] * 16)


def test_a_custom_side_channel_carries_bytes_both_ways():
    channel, port, heard = SideChannel(uuid.uuid4()), free_port(), []

    def play():
        with Game(port) as game:
            game.shake_hands()
            said = side_channels.frame(channel.channel_id, b"hello")
            reply = game.send(request([entry(0)], [brain()], side_channel=said)).result()
            heard.extend(side_channels.split_frames(reply.unity_input.rl_input.side_channel))
            game.send(request([entry(0)])).result()

    (thread := threading.Thread(target=play)).start()
    with UnityEnv(port=port, side_channels=[channel]) as env:
        env.reset()
        channel.send(struct.pack("<i", 7))
        env.step(env.action_space.sample())
    thread.join()
    assert channel.received == [b"hello"] and (channel.channel_id, b"\7\0\0\0") in heard


def test_endings_that_come_alone_and_mail_before_a_reset():
    channel, port, replies = SideChannel(uuid.uuid4()), free_port(), []
    ending = entry(0, done=True, reward=5)

    def play():
        with Game(port) as game:
            game.shake_hands()
            for entries in ([ending], [entry(0)], [ending], [entry(0)], [ending]):
                replies.append(game.send(request(entries, [brain()])).result().unity_input.rl_input)

    (thread := threading.Thread(target=play)).start()
    with UnityEnv(port=port, side_channels=[channel]) as env:
        channel.send(b"level 2")
        env.reset()
        assert env.step(env.action_space.sample())[1:3] == (5, True)
    thread.join()
    assert replies[1].command == protocol.RESET and b"level 2" in replies[1].side_channel


def test_hybrid_actions_and_wrong_ones():
    (space := spaces.action_space(HYBRID)).seed(0)
    actions = spaces.as_actions(action := space.sample(), HYBRID, 1)
    assert (actions.continuous[0] == action[0]).all() and (actions.discrete[0] == action[1]).all()
    for wrong in (0, ([0, 0], [3, 0]), ([np.nan, 0], [0, 0]), ([0], [0, 0])):
        with pytest.raises(TiltyardError):
            spaces.as_actions(wrong, HYBRID, 1)


@pytest.mark.parametrize(
    ("wrapper", "scene", "options", "message"),
    [
        (UnityEnv, "balance", {}, "has 12 agents.*UnityVectorEnv"),
        (UnityVectorEnv, "duel", {}, "Name one as `behavior`"),
        (UnityVectorEnv, "balance", {"behavior": "Ball"}, "No 'Ball' has appeared"),
        (UnityVectorEnv, "hallway", {}, "need UnityParallelEnv"),
    ],
)
def test_a_game_that_does_not_fit_says_which_wrapper_would(wrapper, scene, options, message):
    def play():
        env = wrapper(f"scene:{scene}", **options)
        env.reset()
        for _ in range(20):
            env.step(env.action_space.sample())

    with pytest.raises(TiltyardError, match=message):
        play()
