"""How a run starts and refuses."""

import json
import re
import socket
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from tests.helpers import (
    CAMERA,
    TILTYARD,
    VECTOR,
    Noise,
    only_learner,
    small,
    spec_of,
    train,
    write_config,
    write_noise_demo,
)
from tests.runs import RUN, contents, noisy, same
from tiltyard import TiltyardError
from trainers.algorithms.ppo import PPO
from trainers.cli.main import tiltyard
from trainers.export.contract import contract_problems
from trainers.settings.loading import load_settings

pytestmark = pytest.mark.usefixtures("show_progress")


def test_a_replay_buffer_that_cannot_fit_is_refused_and_one_that_can_is_announced(caplog):
    with pytest.raises(TiltyardError, match=r"replay buffer needs [\d,]+ MiB.*Lower buffer_size"):
        noisy(small("sac", hyperparameters={"buffer_size": 10**11}))
    replay = only_learner(
        noisy(small("sac", max_steps=50), Noise(spec_of(CAMERA)))
    ).algorithm.replay
    announced = int(re.search(r"needs (\d+) MiB", caplog.text)[1]) * 2**20
    assert sum(column.nbytes for column in replay._columns.tensors.values()) == pytest.approx(
        announced, rel=0.02
    )


class Interrupted(Noise):
    def step(self, actions):
        if self.clock > 100:
            raise KeyboardInterrupt
        return super().step(actions)


def test_inference_needs_something_to_load_and_changes_nothing(caplog):
    with pytest.raises(TiltyardError, match="nothing to load"):
        noisy(inference=True)
    assert not Path("results").exists()
    trained, before = only_learner(noisy(small("sac"))), contents("results")
    for start in (
        {},
        {"resume": True},
        {"force": True},
        {"run_id": "other", "initialize_from": "ppo"},
    ):
        playing = only_learner(
            noisy(
                small("sac", checkpoint_interval=50),
                Interrupted(spec_of()),
                inference=True,
                **start,
            )
        )
        same(playing.policy.actor.state_dict(), trained.policy.actor.state_dict())
    assert contents("results") == before and "Not Training" in caplog.text


def test_weights_that_are_not_finite_reach_neither_the_game_nor_a_checkpoint(monkeypatch):
    noisy()
    before = contents(RUN / "Noise")

    def ruin(self, step):
        self.actor.mean.bias.detach().fill_(torch.nan)
        yield

    class Watchful(Noise):
        def step(self, actions):
            assert all(np.isfinite(chosen.continuous).all() for chosen in actions.values())
            return super().step(actions)

    monkeypatch.setattr(PPO, "update", ruin)
    with pytest.raises(TiltyardError, match="not finite"):
        noisy(small(max_steps=900), Watchful(spec_of()), resume=True)
    assert {
        path: data for path, data in contents(RUN / "Noise").items() if "events" not in path.name
    }.items() <= before.items()


@pytest.mark.slow
def test_the_official_configurations_all_train_and_export(corpus, caplog):
    paths = sorted(corpus.glob("configs/official/*/*.yaml"))
    spec = spec_of(VECTOR, type(CAMERA)((3, 20, 20), dtype="uint8"))
    write_noise_demo("noise.demo", spec)
    for number, path in enumerate(paths):
        behaviors, changes = load_settings([path]).behaviors, {}
        for name, behavior in behaviors.items():
            # Only the amounts shrink, so that each makes a few updates in a moment.
            tuning = {"batch_size": 64, "buffer_size": 100} | (
                {"buffer_init_steps": 0} if behavior.trainer_type == "sac" else {}
            )
            changes[name] = {"max_steps": 330, "hyperparameters": tuning}
            changes[name] |= {"self_play": {"team_change": 150}} if behavior.self_play else {}
            changes[name] |= (
                {"behavioral_cloning": {"demo_path": "noise.demo"}}
                if behavior.behavioral_cloning
                else {}
            )
            changes[name] |= (
                {"reward_signals": {"gail": {"demo_path": "noise.demo"}}}
                if "gail" in behavior.reward_signals
                else {}
            )
        names = [f"{name}?team={team}" for team, name in enumerate(behaviors)]
        game = Noise(
            spec,
            names + [f"{name}?team=1" for name in behaviors if len(names) == 1],
            agents=2,
            length=28,
        )
        run = train(
            path, {"behaviors": changes}, game=game, checkpoint_settings={"run_id": str(number)}
        )
        for name in behaviors:
            assert run.behaviors[name].learner.policy_version >= 2, path
            assert contract_problems(onnx.load(f"results/{number}/{name}.onnx"), spec) == []
    assert len(paths) == 39 and "not finite" not in caplog.text and "fast path" not in caplog.text


def test_doctor_finds_what_is_wrong_and_writes_nothing(capsys):
    def findings(*arguments):
        status = tiltyard(["doctor", "--json", *arguments])
        found = {finding["subject"]: finding for finding in json.loads(capsys.readouterr().out)}
        assert status == any(not finding["ok"] for finding in found.values())
        return found

    write_config({"Balance": small()})
    healthy = findings("config.yaml", "--env", TILTYARD, "--env-args", "scene", "balance")
    assert (
        all(finding["ok"] for finding in healthy.values())
        and "[[8]]" in healthy["behavior Balance"]["detail"]
    )
    assert (
        "lists 'Balance'"
        in findings("config.yaml", "--env", "scene:maze")["behavior Maze"]["detail"]
    )
    assert not findings("missing.yaml")["configuration"]["ok"]
    with socket.create_server(("127.0.0.1", 0)) as busy:
        sick = findings("--editor-port", str(busy.getsockname()[1]), "--torch-device", "cuda:99")
    assert not (sick["ports"]["ok"] or sick["device"]["ok"] or Path("results").exists())
