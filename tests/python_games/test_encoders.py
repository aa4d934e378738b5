"""One's own encoders, small grids, and stacks of frames."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import tiltyard
from tests.helpers import ENTITIES, Match, Noise, only_learner, score, small, spec_of, train
from tests.training.tasks import LEARNED, exported
from tiltyard import ActionSpec, ObservationSpec, TiltyardError
from trainers.cli.main import tiltyard as command
from trainers.experience import keys
from trainers.settings import own_encoders

CHOICE, RESUME = ActionSpec(0, (2,)), {"resume": True}
STACK = ObservationSpec((4, 48, 48), "stack", dtype="uint8")


@pytest.fixture(autouse=True)
def _nothing_given_yet(monkeypatch):
    monkeypatch.setattr(own_encoders, "_GIVEN", {})


def using(encoders, trainer="ppo", **changes):
    return {"default_settings": small(trainer, network_settings={"encoders": encoders}, **changes)}


def test_a_named_encoder_learns_and_is_exported():
    train(using({"0": "mine:narrow"}, max_steps=3000), game=Match(CHOICE))
    assert score(exported("Match"), Match(CHOICE)) > LEARNED


@pytest.mark.parametrize("trainer", ["ppo", "xqc"])
def test_one_with_no_export_learns_resumes_and_says_so(trainer, caplog):
    settings = using({0: "mine:odd"}, trainer, max_steps=3000)
    first = only_learner(train(using({0: "mine:odd"}, trainer, max_steps=0), game=Match(CHOICE)))
    assert "gets no .onnx" in caplog.text and "Softsign" in caplog.text
    learner = only_learner(train(settings, game=Match(CHOICE), checkpoint_settings=RESUME))
    assert score(learner.policy, Match(CHOICE)) > 0.8 and not list(Path().rglob("*.onnx"))
    before, after = (next(x.actor.body.encoder.parameters()) for x in (first, learner))
    assert torch.equal(before, after)


def test_a_variable_length_sensor_can_have_one():
    run = train(using({"entities": "mine:narrow"}), game=Noise(spec_of(ENTITIES)))
    assert only_learner(run).actor.body.encoder.size == 5 and exported("Noise")


def test_a_module_from_python_is_copied_and_must_be_given_again():
    module = nn.Sequential(nn.Linear(1, 7), nn.ReLU())
    untouched = module[0].weight.clone()
    learner = only_learner(train(using({"0": module}), game=Match(CHOICE)))
    assert torch.equal(module[0].weight, untouched)
    assert not torch.equal(next(learner.actor.body.encoder.parameters()), untouched)
    own_encoders._GIVEN.clear()
    with pytest.raises(TiltyardError, match="Give it to Python again"):
        tiltyard.load_policy("results/ppo")
    assert tiltyard.load_policy("results/ppo", imports=[module]).act([[[1.0]]]).discrete.size == 1


def test_a_run_does_not_choose_the_code_to_load(capsys):
    auto = {"auto": True, "trainer_type": "ppo", "max_steps": 50}
    named = auto | {"network_settings": {"encoders": {"0": "mine:narrow"}}}
    train({"default_settings": named}, game="gym:CartPole-v1")
    del sys.modules["mine"]
    for start in RESUME, {"initialize_from": "ppo", "run_id": "next"}:
        with pytest.raises(TiltyardError, match="only if you name it"):
            train({"default_settings": auto}, game="gym:CartPole-v1", checkpoint_settings=start)
    for words in (
        ["eval", "ppo", "--episodes", "1"],
        ["export", "ppo"],
        ["demo", "record", "--from", "ppo", "--episodes", "1", "--out", "a.demo"],
    ):
        assert command(words) == 1 and "--import mine" in capsys.readouterr().err
        assert "mine" not in sys.modules and command([*words, "--import", "mine"]) == 0
        del sys.modules["mine"]


@pytest.mark.parametrize(
    ("encoders", "cause"),
    [
        ({"vectr": "mine:narrow"}, "Did you mean 'vector'"),
        ({"vector": "narrow"}, "must be `module:name`"),
        ({"vector": "mine:narow"}, "Did you mean 'narrow'"),
        ({"vector": "mine:make_dial"}, r"make one from \(shape, outputs\)"),
        ({"vector": lambda shape, outputs: 3}, "gave a int"),
        ({"vector": nn.Linear(9, 2)}, r"floats of shape \[agents, 4\]"),
        ({"vector": nn.GRU(4, 2)}, "one tensor"),
    ],
)
def test_a_wrong_encoder_is_named(encoders, cause):
    with pytest.raises(TiltyardError, match=cause):
        train(using(encoders), game=Noise(spec_of()))


def test_auto_reads_a_grid_of_small_codes_stored_as_bytes():
    def codes(cues):
        grid = np.ones((len(cues), 2, 6, 6), np.uint8)
        grid[:, 1, 2, 3] += cues > 0
        return [grid]

    def game():
        return Match(CHOICE, (ObservationSpec((2, 6, 6), dtype="uint8"),), codes)

    auto = {"auto": True, "trainer_type": "ppo", "max_steps": 6000, "threaded": False}
    train({"default_settings": auto}, game=game())
    assert score(exported("Match"), game()) > LEARNED


class Film(Noise):
    def _steps(self, **columns):
        steps = super()._steps(**columns)
        (images,) = steps.observations
        images[:, :-1] = getattr(self, "last", images)[:, 1:]
        self.last = images
        return steps


def test_replay_keeps_each_frame_once_and_is_saved_whole():
    def replay(steps, **sections):
        tuning = {"save_replay_buffer": True, "buffer_size": 300, "steps_per_update": 100}
        settings = {"default_settings": small("dqn", hyperparameters=tuning, max_steps=steps)}
        game = Film(spec_of(STACK, actions=CHOICE))
        return only_learner(train(settings, game=game, **sections)).algorithm.replay

    first = replay(500)
    assert first._columns.frames[keys.observation(0)]._written < 1.1 * first._written
    second = replay(500, checkpoint_settings=RESUME)
    saved, loaded = (b.batch(np.arange(200))[keys.observation(0)] for b in (first, second))
    assert saved.shape == (200, *STACK.shape) and np.array_equal(saved, loaded)
