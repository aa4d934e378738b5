"""The worked example, found through the entry points that its own pyproject.toml declares."""

import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.helpers import (
    CAMERA,
    CONTINUOUS,
    ROOT,
    Match,
    only_behavior,
    only_learner,
    score,
    small,
    spec_of,
    train,
)
from tests.training.tasks import EYE, LEARNED, exported, lit_half
from tests.training.variety import collect, learn_from, learner_for
from tiltyard import ActionSpec, TiltyardError, load_policy
from tiltyard.extend import RewardSignal, SignalSettings, keys
from trainers.rewards.signals import SIGNALS
from trainers.settings.loading import load_settings
from trainers.settings.rewards import SIGNAL_SETTINGS

EXAMPLE = ROOT / "examples" / "plugin"


@pytest.fixture(autouse=True)
def _installed(tmp_path, monkeypatch):
    sys.modules.pop("tiltyard_example", None)
    groups = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    groups["tiltyard.algorithms"] |= {"broken": "no_such_module:Thing", "ppo": "os:getcwd"}
    (folder := tmp_path / "site" / "tiltyard_example-1.0.dist-info").mkdir(parents=True)
    (folder / "METADATA").write_text("Name: tiltyard-example\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
            for group, entries in groups.items()
        )
    )
    monkeypatch.syspath_prepend(folder.parent)
    monkeypatch.syspath_prepend(EXAMPLE)


def test_an_algorithm_and_an_encoder_learn_export_and_resume():
    def game():
        return Match(ActionSpec(0, (2,)), EYE, lit_half)

    behavior = small(
        "elite", hyperparameters={"passes": 3}, network_settings={"vis_encode_type": "pooled"}
    )
    train({"default_settings": behavior | {"max_steps": 1500}}, game=game())
    assert score(exported("Match"), game()) > LEARNED
    resumed = train(
        Path("results/ppo/configuration.yaml"), game=game(), checkpoint_settings={"resume": True}
    )
    assert only_learner(resumed).algorithm.tuning.passes == 3 and only_learner(resumed).step >= 1500


def test_a_reward_signal_changes_what_is_learned():
    signals = {"extrinsic": {}, "calm": {"strength": 5, "limit": 0.1}}
    train(
        {"default_settings": small(max_steps=5000, reward_signals=signals)}, game=Match(CONTINUOUS)
    )
    actions = load_policy("results/ppo").act([[[1.0]]]).continuous
    assert np.abs(actions).max() < 0.25  # the game alone pays most for 0.5 and over


@pytest.mark.parametrize(
    ("behavior", "message"),
    [
        ({"trainer_type": "elit"}, "Did you mean 'elite'"),
        ({"trainer_type": "elite", "hyperparameters": {"passes": 0}}, "must be at least 1"),
        ({"trainer_type": "broken"}, "plug-in 'broken' .* could not be loaded"),
    ],
)
def test_mistakes_are_explained(behavior, message):
    with pytest.raises(TiltyardError, match=message):
        load_settings([{"default_settings": behavior}])


class InNumPy(RewardSignal):
    """Pays as the game does, but only from its hundredth call on."""

    calls = 0

    def reward(self, batch):
        self.calls += 1
        right = (batch[keys.observation(0)].numpy()[:, 0] > 0) == batch[keys.DISCRETE].numpy()[:, 0]
        return torch.from_numpy((2 * right - 1).astype(np.float32)) * (self.calls > 100)


@pytest.mark.parametrize("trainer", ["sac", "dqn"])
def test_a_signal_that_computes_outside_torch_is_learned_from(trainer, monkeypatch, caplog):
    monkeypatch.setitem(SIGNALS.built_in, "numpy", InNumPy)
    monkeypatch.setitem(SIGNAL_SETTINGS.built_in, "numpy", SignalSettings)
    caplog.set_level("WARNING")
    behavior = small(trainer, max_steps=3000, reward_signals={"numpy": {}})
    trained = only_behavior(train({"default_settings": behavior}, game=Match(ActionSpec(0, (2,)))))
    assert trained.reporter.recent_reward > LEARNED and not caplog.text


class OwnFlatten(torch.nn.Flatten):
    def forward(self, image):
        return super().forward(image)


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("kind", ["signal", "encoder"])
def test_a_plug_in_is_recorded_only_if_it_says_that_it_can_be(kind, declared, monkeypatch):
    import tiltyard_example

    monkeypatch.setattr(tiltyard_example.Calm, "recordable", declared, raising=False)
    monkeypatch.setattr(OwnFlatten, "recordable", declared, raising=False)
    monkeypatch.setattr(torch.nn, "Flatten", OwnFlatten)
    changes = {
        "signal": {"reward_signals": {"calm": {}}},
        "encoder": {"network_settings": {"vis_encode_type": "pooled"}},
    }
    learner = learner_for(spec_of(CAMERA), small("sac", **changes[kind]))
    learn_from(learner, collect(learner, 40))
    assert learner.algorithm.gradient_step.is_taped == declared
