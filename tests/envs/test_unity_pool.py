"""The Editor, played by a scripted client, and real player processes."""

import socket
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from envs_api.parameters import Distribution, Sampler
from envs_api.unity import launcher, protocol, side_channels
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions, UnityPool
from envs_api.unity.protocol import plain
from tests.envs.unity_messages import NAME, Game, brain, entry, greeting, message, request
from tests.helpers import TILTYARD, eventually, free_port, open_game, random_actions
from tiltyard import Actions, TiltyardError

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses a script as a player")


def editor_pool(**options):
    port = free_port()
    return UnityPool(LaunchOptions(editor_port=port, **options), GameOptions()), port


def players(*arguments, **options):
    launch = LaunchOptions(TILTYARD, ["scene", *arguments], log_folder=Path.cwd(), **options)
    return UnityPool(launch, GameOptions(seed=123))


def answer(pool):
    exchanges = pool.receive()
    for exchange in exchanges:
        pool.send(exchange.worker, {n: Actions.idle(s.deciding) for n, s in exchange.steps.items()})
    return exchanges


def run_until(pool, condition):
    return eventually(lambda: next(filter(condition, answer(pool)), None))


def keep_playing(pool):
    while True:
        answer(pool)


def player_processes():
    children = psutil.Process().children()
    return [
        p
        for p in children
        if p.status() != psutil.STATUS_ZOMBIE and "--mlagents-port" in p.cmdline()
    ]


@pytest.mark.parametrize("use_grpcio", [False, True])
def test_the_editor_is_configured_played_and_told_goodbye(use_grpcio):
    pool, port = editor_pool(use_grpcio=use_grpcio)
    big = {"shape": [3_000_000], "float_data": {"data": [0.5] * 3_000_000}}
    with Game(port) as game:
        with pool:
            pool.set_parameters({"mass": Sampler(Distribution.CONSTANT, (2.0,))})
            second, third = game.shake_hands(), game.send(request([entry(0, big)], [brain()]))
            assert run_until(pool, lambda e: e.steps).steps[NAME].observations[0].sum() == 1_500_000
            frames = list(
                side_channels.split_frames(second.result().unity_input.rl_input.side_channel)
            )
            assert [c for c, _ in frames] == [side_channels.ENGINE] * 5 + [side_channels.PARAMETERS]
            fourth = game.send(request([]))
            assert eventually(pool.receive)
        assert len(third.result().unity_input.rl_input.agent_actions[NAME].value) == 1
        assert fourth.result().header.status == protocol.GOODBYE


@pytest.mark.parametrize("says_goodbye", [True, False])
def test_the_editor_may_pause_past_the_timeout_and_stop_or_crash_and_play_again(says_goodbye):
    pool, port = editor_pool(timeout=1, max_restarts=0)
    with pool:
        pool.set_parameters({"mass": Sampler(Distribution.CONSTANT, (2.0,))})
        for _ in range(2):
            with Game(port) as game:
                second = game.shake_hands()
                game.send(request([entry(0)], [brain()]))
                assert run_until(pool, lambda e: e.steps).fresh
                assert b"mass" in second.result().unity_input.rl_input.side_channel
                assert not eventually(pool.receive, patience=1.3)
                if says_goodbye:
                    game.send(plain.UnityMessageProto(header={"status": 400}))
                    assert run_until(pool, lambda e: e.stopped)


@pytest.mark.parametrize("use_grpcio", [False, True])
@pytest.mark.parametrize("says_goodbye", [True, False])
def test_a_game_may_greet_again_on_its_old_connection(says_goodbye, use_grpcio):
    pool, port = editor_pool(use_grpcio=use_grpcio)
    with Game(port) as game, pool:
        for agent in range(3):
            game.shake_hands()
            game.send(request([entry(agent)], [brain()]))
            assert run_until(pool, lambda e: e.steps).steps[NAME].agent_id.tolist() == [agent]
            if says_goodbye:
                game.send(plain.UnityMessageProto(header={"status": 400}))
                assert run_until(pool, lambda e: e.stopped)


@pytest.mark.parametrize(("package", "expected"), [("2.0.1", True), ("3.0.0", False)])
def test_a_variable_length_sensor_knows_its_package(package, expected):
    pool, port = editor_pool()
    rows = {"shape": [2, 3], "dimension_properties": [4, 1], "float_data": {"data": [0.5] * 6}}
    with Game(port) as game, pool:
        for each in (greeting(package=package), message(), request([entry(0, rows)], [brain()])):
            game.send(each)
        (sensor,) = run_until(pool, lambda e: e.steps).steps[NAME].spec.observations
    assert sensor.for_barracuda == expected


def test_an_editor_without_agents_gets_a_warning_and_more_time(caplog):
    pool, port = editor_pool(timeout=2)
    with Game(port) as game, pool:
        game.shake_hands()
        assert eventually(lambda: pool.receive() or "no agent asked for a decision" in caplog.text)
        game.send(request([entry(0)], [brain()]))
        assert run_until(pool, lambda e: e.steps)


@pytest.mark.parametrize("use_grpcio", [False, True])
def test_a_second_game_on_the_port_replaces_the_first_rather_than_mixing_with_it(use_grpcio):
    pool, port = editor_pool(use_grpcio=use_grpcio)
    with Game(port) as first, Game(port) as second, pool:
        for game in (first, second):
            game.shake_hands()
            game.send(request([entry(0)], [brain()]))
            assert run_until(pool, lambda e: e.steps).fresh
        late = first.send(request([entry(5)]))
        second.send(request([entry(6)]))
        assert run_until(pool, lambda e: e.steps).steps[NAME].agent_id.tolist() == [6]
        assert eventually(lambda: not pool.receive() and late.done())
        assert late.result().header.status == protocol.GOODBYE


def test_an_editor_that_never_comes_is_reported():
    with (
        editor_pool(timeout=0.1)[0] as pool,
        pytest.raises(TiltyardError, match="never connected.*Press Play"),
    ):
        keep_playing(pool)


def test_garbage_on_the_wire_is_reported():
    pool, port = editor_pool()
    with Game(port) as game, pool:
        game.send(b"\xff\xff\xff")
        with pytest.raises(TiltyardError, match="not a valid UnityMessageProto"):
            keep_playing(pool)


@pytest.mark.parametrize("scene", ["goal-grid", "hallway", "sorter", "coop", "duel", "limbs"])
def test_a_scene_is_the_same_over_the_wire_as_in_process(scene):
    random = np.random.default_rng(0)
    with (
        players(scene, "--package-version", "2.0.1") as remote,
        open_game(f"scene:{scene}") as local,
    ):
        for _ in range(45):
            (theirs,), (ours,) = eventually(remote.receive), local.receive()
            assert theirs.steps.keys() == ours.steps.keys()
            for name, steps in ours.steps.items():
                steps.action_mask[: steps.endings] = True
                np.testing.assert_equal(theirs.steps[name].observations, steps.observations)
                np.testing.assert_equal(theirs.steps[name]._other_columns(), steps._other_columns())
            actions = {name: random_actions(s.deciding, random) for name, s in ours.steps.items()}
            remote.send(0, actions)
            local.send(0, actions)
        (player,) = player_processes()
    assert not player.is_running()


def test_players_get_parameters_and_resets():
    with players("sorter", "--agents", "50") as pool:
        run_until(pool, lambda e: e.steps)
        pool.set_parameters({"tiles": Sampler(Distribution.CONSTANT, (6.0,))})
        pool.reset()
        steps = run_until(pool, lambda e: e.fresh).steps["Sorter?team=0"]
        assert steps.action_mask.sum(axis=1).max() == 6


@pytest.mark.parametrize(
    ("fault", "report"), [("kill", "exited with code"), ("suspend", "sent nothing for 3 s")]
)
def test_a_failed_player_is_restarted_alone_and_only_within_the_limits(fault, report, caplog):
    with players("balance", count=2, timeout=3 if fault == "suspend" else 60) as pool:
        for worker in (0, 1):
            run_until(pool, lambda e, worker=worker: e.worker == worker and not e.fresh)

        def break_player_1():
            getattr(
                next(p for p in player_processes() if "Player-1" in " ".join(p.cmdline())), fault
            )()

        break_player_1()
        assert run_until(pool, lambda e: e.fresh).worker == 1
        assert f"Player 1 {report}" in caplog.text
        break_player_1()
        with pytest.raises(TiltyardError, match="may not restart again: --restarts-rate-limit-n"):
            keep_playing(pool)
    assert not player_processes()


def test_a_player_that_fails_to_start_is_reported_with_its_log():
    expected = (
        r"(?s)never connected: it exited with code 1.*Player-0.log ends.*Did you mean 'balance'"
    )
    with players("balanse") as pool, pytest.raises(TiltyardError, match=expected):
        keep_playing(pool)


@posix_only
def test_a_player_without_agents_is_told_apart_from_one_that_never_connects():
    Path("idle.x86_64").write_text("#!/bin/sh\nsleep 60\n")
    Path("idle.x86_64").chmod(0o755)
    port = free_port()
    launch = LaunchOptions("idle.x86_64", base_port=port, timeout=1)
    with (
        UnityPool(launch, GameOptions()) as pool,
        pytest.raises(TiltyardError, match="never connected: it sent nothing"),
    ):
        keep_playing(pool)
    with Game(port) as game, UnityPool(launch, GameOptions()) as pool:
        game.shake_hands()
        with pytest.raises(TiltyardError, match="connected, but no agent asked for a decision"):
            keep_playing(pool)
    assert not player_processes()


def test_players_skip_busy_ports_unless_the_port_was_chosen(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with pytest.raises(TiltyardError, match=f"Port {port} is in use.*--base-port"):
            players("balance", base_port=port)
        monkeypatch.setattr(protocol, "BASE_PORT", port)
        with players("balance") as pool:
            assert run_until(pool, lambda e: e.steps)


@pytest.mark.parametrize(
    ("platform", "files", "given"),
    [
        ("linux", ["My.app.Game.x86_64", "My.app.Game.x86"], "My.app.Game"),
        ("linux", ["Game.x86_64"], " Game.exe "),
        ("darwin", ["Game.app/Contents/MacOS/Game", "Game.app/Contents/MacOS/Aaa"], "Game.app"),
        (
            "darwin",
            ["Game.app/Contents/MacOS/Product", "Game.app/Contents/MacOS/.DS_Store"],
            "Game",
        ),
        ("win32", ["Game.exe"], "Game"),
        ("win32", ["Game/Zoo.exe", "Game/UnityCrashHandler64.exe"], "Game"),
    ],
)
def test_executables_are_found_as_on_each_system(platform, files, given):
    for path in map(Path, files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o755)
    assert launcher.find_executable(given, platform) == Path(files[0]).absolute()
    with pytest.raises(TiltyardError, match="no player at 'Missing'"):
        launcher.find_executable("Missing", platform)


def test_player_arguments_are_in_unitys_order():
    log = Path("p.log")
    expected = [
        "-nographics",
        "-batchmode",
        "--mlagents-port",
        "7",
        "-logFile",
        str(log.absolute()),
        "x",
    ]
    assert launcher.player_arguments(7, headless=True, log_file=log, extra=["x"]) == expected
    own = launcher.player_arguments(7, headless=False, log_file=log, extra=["-LOGFILE", "-"])
    assert own == ["--mlagents-port", "7", "-LOGFILE", "-"]
