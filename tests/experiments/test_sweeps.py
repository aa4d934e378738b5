import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from envs_api.scenes import SCENES
from tests.helpers import (
    CONFIG,
    ROOT,
    TILTYARD,
    curve,
    eventually,
    free_port,
    read_until,
    small,
    start,
    write_config,
)
from trainers.cli.main import learn, tiltyard
from trainers.experiments.sweeps import population
from trainers.experiments.sweeps.importance import importances
from trainers.experiments.sweeps.sweep_state import State, SweepState
from trainers.settings.sweep import Range

RATE = "behaviors.Balance.hyperparameters.learning_rate"
POOR = [str(CONFIG / "sweeps/balance.yaml"), "--env", "scene:balance", "--run-id", "s"]
SOLVED = SCENES["balance"].solved


def sweep_state():
    return SweepState.load(Path("results/s"))


def sweep(section, *flags, game="scene:balance", **behavior):
    write_config({"Balance": small(**{"max_steps": 600, **behavior})}, sweep=section)
    return tiltyard(["sweep", "config.yaml", "--run-id", "s", "--env", game, *flags])


def kill_once(text, *arguments, then=lambda: True):
    process = start("sweep", *arguments)
    read_until(process, text)
    assert eventually(then)
    workers = psutil.Process(process.pid).children()
    process.kill()
    process.communicate()  # which ends only when its workers have gone too
    assert workers


@pytest.mark.slow
def test_a_search_from_poor_settings_survives_a_kill_and_its_best_file_solves_balance():
    kill_once(
        "Trial 3:",
        *POOR,
        then=lambda: sweep_state().trials[4:] and any(sweep_state().trials[4].curves),
    )
    before = sweep_state().trials
    assert (
        before[0].parameters[RATE] == 1e-5
        and before[0].value < 3
        and before[-1].state is State.RUNNING
    )
    assert tiltyard(["sweep", *POOR, "--resume"]) == 0
    after = sweep_state().trials
    assert after[:4] == before[:4] and after[4].parameters == before[4].parameters
    assert len(after) == 8 and {t.state for t in after} == {State.COMPLETE, State.PRUNED}
    assert "resumes at step" in Path("results/s/trial_004/run_logs/trial.log").read_text()
    doubled = sweep_state()
    assert doubled.best.value >= SOLVED and not importances(doubled)  # too few for two parameters
    doubled.trials *= 2
    assert sum(importances(doubled).values()) == pytest.approx(1)
    assert learn(["results/s/best.yaml", "--seed", "7"]) == 0
    assert max(curve("results/s-best/Balance")) >= SOLVED


@pytest.mark.slow
def test_a_population_does_the_same():
    changes = "method=pbt", "trials=5", "rounds=4"
    flags = [*POOR, *(f"--set=sweep.{change}" for change in changes)]
    kill_once("in round 2", *flags)
    assert tiltyard(["sweep", *flags, "--resume"]) == 0
    members = sweep_state().trials
    assert sweep_state().best.value >= SOLVED and all(
        m.curves[0][-1].step >= 18_000 for m in members
    )
    heirs = [m for m in members if m.history[0] != m.parameters and m.value >= SOLVED]
    assert heirs and all(len(m.history) == 3 for m in members)
    assert learn(["results/s/best.yaml", "--seed", "7"]) == 0
    assert max(curve("results/s-best/Balance")) >= SOLVED


def test_mutation_stays_in_range_and_leaves_the_networks_shape_alone():
    ranges = {
        "a.learning_rate": Range(log_uniform=(0.9, 1.1)),
        "a.batch_size": Range(choice=("32", "64")),
        "a.shared_critic": Range(choice=("true", "false")),
        "a.network_settings.hidden_units": Range(int_uniform=(8, 99)),
    }
    random, parent = (
        np.random.default_rng(0),
        dict(zip(ranges, (1.0, "32", "true", 50), strict=True)),
    )
    mutants = [population.mutated(parent, ranges, random) for _ in range(400)]
    rates, batches, shared, widths = ({m[key] for m in mutants} for key in ranges)
    assert (min(rates), max(rates), batches, shared, widths) == (
        0.9,
        1.1,
        {"32", "64"},
        {"true"},
        {50},
    )


@pytest.mark.slow
def test_a_grid_of_players_in_parallel_with_seeds_and_a_failing_trial(capsys):
    parameters = {
        "behaviors.Balance.network_settings.hidden_units": {"choice": [8, [4, 4], 0]},
        "environment_parameters.gravity": {"int_uniform": [9, 10]},
    }
    section = {"method": "grid", "seeds": 2, "parallel": 2, "parameters": parameters}
    flags = ["--json", "--base-port", str(free_port()), "--env-args", "scene", "balance"]
    assert sweep(section, *flags, game=TILTYARD, max_steps=300) == 0
    trials, (out, err) = sweep_state().trials, capsys.readouterr()
    assert [t.state for t in trials] == [State.COMPLETE] * 4 + [State.FAILED] * 2
    assert "must be at least 1" in err and json.loads(out)["trial"] == sweep_state().best.number
    assert trials[0].curves[0] != trials[0].curves[1]
    assert trials[0].value == pytest.approx(np.mean([c[-1].score for c in trials[0].curves]))
    assert "- 4\n" in Path("results/s/trial_002_seed_1/configuration.yaml").read_text()


@pytest.mark.slow
def test_a_trial_that_kills_its_process_costs_only_itself():
    Path("crashing.py").write_text(
        "import os, gymnasium\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Crashing(CartPoleEnv):\n"
        "    def step(self, action):\n"
        "        return os._exit(9) if self.gravity == 1 else super().step(action)\n"
        "gymnasium.register('Balance', Crashing)\n"
    )
    section = {
        "method": "grid",
        "parameters": {"environment_parameters.gravity": {"choice": [1, 9]}},
    }
    write_config({"Balance": small()}, sweep=section)
    assert (
        start("sweep", "config.yaml", "--run-id", "s", "--env", "gym:crashing:Balance").wait() == 0
    )
    crashed, whole = sweep_state().trials
    assert "died, with code 9" in crashed.error and whole.state is State.COMPLETE


@pytest.mark.slow
def test_the_fewest_steps_to_a_target_win_and_laggards_are_pruned():
    section = {
        "method": "grid",
        "objective": "steps",
        "parameters": {RATE: {"choice": [0, 3e-3, 1e-6]}},
    }
    assert (
        sweep(section, max_steps=12_000, summary_freq=500, early_stopping={"target_reward": 3}) == 0
    )
    missed, reached, pruned = map(sweep_state().outcome, sweep_state().trials)
    assert (missed, pruned, sweep_state().best.number) == ("target missed", "pruned", 1)
    assert reached == f"{sweep_state().trials[1].curves[0][-1].step:,} steps"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("in_workers", [False, True])
def test_ctrl_c_saves_the_trial_in_hand(in_workers):
    section = {"parameters": {"default_settings.hyperparameters.learning_rate": SPAN}}
    write_config({}, default_settings=small(max_steps=10**9, summary_freq=200), sweep=section)
    slow = ["gym:tests.runtime.faulty_games:Faulty-v0", "--num-envs=2", "--env-args", "fault=slow"]
    game = ["--env", *(slow if in_workers else ["scene:balance"])]
    importable = os.environ | {"PYTHONPATH": str(ROOT)}
    process = start("sweep", "config.yaml", "--run-id", "s", *game, env=importable)
    assert eventually(
        lambda: (
            Path("results/s/sweep.json").exists()
            and any(any(t.curves) for t in sweep_state().trials)
        )
    )
    process.send_signal(signal.SIGINT)
    assert "Add --resume" in process.communicate()[0] and process.returncode == 0
    assert list(Path("results/s/trial_000").glob("*/*.safetensors"))
    assert (
        "gets a process" in Path("results/s/trial_000/run_logs/trial.log").read_text()
    ) == in_workers


SPAN = {"log_uniform": [1e-4, 1e-2]}


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (None, "no `sweep` section"),
        ({"parameters": {}}, "is empty"),
        ({"parameters": {RATE + "s": SPAN}}, "Did you mean 'learning_rate'"),
        ({"parameters": {"behaviors.Balance.network_settings.units": SPAN}}, "not a setting"),
        ({"parameters": {"behaviors.Ball.max_steps": SPAN}}, "no behavior 'Ball'"),
        ({"parameters": {RATE: {"uniform": [2, 1]}}}, "low below high"),
        ({"parameters": {RATE: {"log_uniform": [0, 1]}}}, "must be at least"),
        ({"parameters": {RATE: SPAN | {"choice": [1]}}}, "exactly one of"),
        ({"parameters": {RATE: [1, 2]}}, "must be a section"),
        ({"parameters": {RATE: SPAN}, "method": "grid"}, "must be a choice"),
        ({"parameters": {RATE: SPAN}, "method": "pbt", "seeds": 2}, "ranks single runs"),
        ({"parameters": {RATE: SPAN}, "objective": "seconds"}, "early_stopping.target_reward"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(section, message, capsys):
    assert (
        sweep(section) == 1 and message in capsys.readouterr().err and not Path("results").exists()
    )


@pytest.mark.slow
def test_a_sweeps_folder_is_guarded(capsys):
    def refused(message, section, *flags, **options):
        return sweep(section, *flags, **options) == 1 and message in capsys.readouterr().err

    section = {"parameters": {RATE: SPAN}}
    assert refused("no sweep in", section, "--resume")
    assert (
        refused("There is no scene 'ball'", section, game="scene:ball")
        and len(sweep_state().trials) == 5
    )
    assert refused("exists already", section)
    assert refused("env_path has changed", section, "--resume")
    assert refused("holds the weights", section, "--force", "--initialize-from", "s/trial_000")
    assert refused("sweep.seeds has changed", section | {"seeds": 2}, "--resume")
    assert learn(["config.yaml", "--run-id", "s", "--force", "--env", "scene:balance"]) == 1
    assert "holds a sweep" in capsys.readouterr().err
    for text, message in (('{"version": 2}', "newer Tiltyard"), ("[1", "is damaged")):
        Path("results/s/sweep.json").write_text(text)
        assert refused(message, section, "--resume")
    Path("results/s/sweep.json").unlink()
    assert refused("is no sweep", section, "--force")


@pytest.mark.slow
def test_a_later_lesson_beats_a_higher_score_and_edits_in_mid_sweep_change_nothing():
    criteria = {"behavior": "Balance", "threshold": 3, "min_lesson_length": 5}
    lessons = [
        {"name": "A", "value": 9, "completion_criteria": criteria},
        {"name": "B", "value": 9000},
    ]
    section = {"method": "grid", "parameters": {RATE: {"choice": [0, 0.005]}}}
    write_config(
        {"Balance": small(max_steps=6000)},
        sweep=section,
        environment_parameters={"gravity": {"curriculum": lessons}},
    )
    process = start("sweep", "config.yaml", "--run-id", "s", "--env", "scene:balance")
    assert eventually(Path("results/s/sweep.json").exists)
    Path("config.yaml").write_text("ruined")
    assert "1 lessons short" in process.communicate()[0]
    stuck, advanced = (trial.curves[0][-1].score for trial in sweep_state().trials)
    assert stuck > advanced and sweep_state().best.number == 1


def test_a_population_that_could_never_update_is_refused(capsys):
    section = {"method": "pbt", "trials": 2, "parameters": {RATE: SPAN}}
    assert sweep(section) == 1 and "holds two buffers" in capsys.readouterr().err
    assert [member.runs_done for member in sweep_state().trials] == [0, 0]
