"""Real Ray nodes, which talk to loopback only."""

import os
import re
import secrets
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import onnx
import psutil
import pytest

from envs_api.scenes import SCENES
from tests.helpers import CONFIG, TILTYARD, curve, free_port, read_until, small, start, write_config
from trainers.cli.main import learn
from trainers.experiments.sweeps.sweep_state import State, SweepState
from trainers.runtime.cluster.joining import private_environment
from trainers.storage.game_record import GameRecord

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Ray supports clusters on Linux")


class Nodes:
    def __init__(self, scratch):
        self.environment = os.environ | private_environment(Path(scratch))
        self.environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        self.environment["RAY_TMPDIR"] = scratch
        command = [sys.executable, Path(__file__).with_name("two_nodes.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.host = psutil.Popen(command, env=self.environment, text=True, **pipes)
        self.address, *raylets = read_until(self.host, "Ready:").split()[-3:]
        self.raylets = [psutil.Process(int(pid)) for pid in raylets]

    def run(self, command, *arguments):
        return start(command, "--cluster", self.address, *arguments, env=self.environment)


def family(process):
    return [process, *process.children(recursive=True)]


def kill(process):
    for member in family(process):
        with suppress(psutil.NoSuchProcess):
            member.kill()


@pytest.fixture
def nodes():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:  # short, for sockets
        yield (cluster := Nodes(scratch))
        kill(cluster.host)
        cluster.host.communicate()


def players(raylet):
    return [member for member in family(raylet) if "--mlagents-port" in member.cmdline()]


@pytest.mark.slow
def test_two_nodes_solve_balance_over_the_wire_though_one_is_killed(nodes):
    # It has no target to stop at, which a fast machine would reach before Ray notices the loss.
    changes = "max_steps=1000000", "summary_freq=3000"
    flags = [f"--set=behaviors.Balance.{change}" for change in changes]
    game = ["--num-envs", "2", "--env", TILTYARD, "--env-args", "scene", "balance"]
    trainer = nodes.run("learn", CONFIG / "ppo/balance.yaml", *flags, *game)
    read_until(trainer, "Step: 3000.")
    for _ in range(20):  # one node may have played these steps before the other's player started
        if all(map(players, nodes.raylets)):
            break
        read_until(trainer, "Mean Reward")
    assert [len(players(raylet)) for raylet in nodes.raylets] == [1, 1]
    sockets = [s for member in family(nodes.host) for s in member.net_connections()]
    assert {
        end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end
    } <= {"127.0.0.1", "::1"}
    kill(nodes.raylets[1])
    read_until(trainer, "was lost with its open episodes")
    reward = 0
    while reward < SCENES["balance"].solved:
        reward = float(re.findall(r"Mean Reward: (\S+)\. ", read_until(trainer, "Mean Reward"))[-1])
    trainer.terminate()
    assert "Exported" in trainer.communicate()[0] and trainer.returncode == 0
    assert curve("results/ppo/Balance")[0] < 3 and not players(nodes.raylets[0])


@pytest.mark.slow
def test_a_population_places_its_members_on_nodes_and_outlives_one(nodes):
    rate = {"behaviors.Balance.hyperparameters.learning_rate": {"log_uniform": [1e-4, 1e-2]}}
    section = {"method": "pbt", "trials": 2, "rounds": 3, "parallel": 2, "parameters": rate}
    write_config({"Balance": small(max_steps=3000, summary_freq=500)}, sweep=section)
    sweep = nodes.run("sweep", "config.yaml", "--run-id", "s", "--env", "scene:balance")
    read_until(sweep, "in round 1")
    kill(nodes.raylets[1])
    assert "was lost with its node" in sweep.communicate()[0] and sweep.returncode == 0
    assert [t.state for t in SweepState.load(Path("results/s")).trials] == [State.COMPLETE] * 2
    for member in Path("results/s").glob("trial_*"):
        assert len(curve(member / "Balance")) == 6 and (member / "Balance.onnx").exists()


@pytest.mark.slow
def test_a_local_cluster_runs_self_play_and_lessons():
    criteria = {"behavior": "Duel", "measure": "progress", "threshold": 0.3, "require_reset": True}
    lessons = [
        {"name": "A", "value": 0, "completion_criteria": criteria},
        {"name": "B", "value": 1},
    ]
    self_play = {"save_steps": 500, "team_change": 2000, "swap_steps": 300}
    behavior = small("poca", max_steps=6000, summary_freq=2000, self_play=self_play)
    write_config({"Duel": behavior}, environment_parameters={"x": {"curriculum": lessons}})
    trainer = start("learn", "config.yaml", "--cluster", "local", "--env", "scene:duel")
    output = trainer.communicate()[0]
    assert trainer.returncode == 0 and "Team 1 is learning" in output and "lesson 'B'" in output
    assert curve("results/ppo/Duel", "Self-play/ELO")[-1] != 1200


@pytest.mark.slow
def test_a_model_from_a_cluster_records_its_games_spaces():
    flags = ["--set=default_settings.max_steps=200", "--env", "gym:Pendulum-v1"]
    records = []
    for name, where in {"here": [], "there": ["--cluster", "local"]}.items():
        trainer = start("learn", "--run-id", name, *where, *flags)
        output = trainer.communicate()[0]
        assert trainer.returncode == 0, output
        path = Path("results", name, "Pendulum-v1.onnx")
        records.append(GameRecord.of_model(onnx.load(path), path).found)
    assert records[0]["actions"] and records[0] == records[1]


@pytest.mark.parametrize("address", ["127.0.0.1:{}", "no port"])
def test_a_cluster_that_is_not_there(address, capsys):
    assert learn(["--cluster", address.format(free_port()), "--env", "scene:balance"]) == 1
    assert "Could not join a Ray cluster" in capsys.readouterr().err


def test_without_ray_the_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert learn(["--cluster", "local", "--env", "scene:balance"]) == 1
    assert '".[ray]"' in capsys.readouterr().err


@pytest.mark.slow
def test_auto_surveys_the_game_here_and_xqc_learns_it_on_a_cluster():
    flags = ["--set=default_settings.early_stopping.target_reward=18", "--seed=1"]
    flags += ["--set=default_settings.max_steps=30000"]
    trainer = start("learn", "--auto", "--cluster", "local", *flags, "--env", "scene:balance")
    output = trainer.communicate()[0]
    assert trainer.returncode == 0 and "auto chose xqc" in output, output
    assert (rewards := curve("results/ppo/Balance"))[0] < 3 and rewards[-1] >= 18
