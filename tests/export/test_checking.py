"""A model is written only if it acts as its policy does."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import tiltyard
from tests.helpers import small, spec_of
from trainers.export.layers import NotExportableError
from trainers.export.policy import export_policy
from trainers.networks.actor import Actor
from trainers.settings.network import NetworkSettings


def gentle(shape, outputs):
    return nn.Sequential(nn.Linear(shape[0], outputs), nn.ELU(alpha=0.2))


def weight_in_a_hook(shape, outputs):
    layer = nn.Linear(shape[0], outputs)
    return nn.utils.spectral_norm(layer)


def output_in_a_hook(shape, outputs):
    layer = nn.Linear(shape[0], outputs)
    layer.register_forward_hook(lambda _, given, output: 2 * output)
    return nn.Sequential(nn.Sequential(layer), nn.ReLU())


class Gated(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.dense, self.norm = nn.Linear(shape[0], outputs), nn.LayerNorm(outputs)

    def forward(self, values):
        return nn.functional.gelu(self.norm(self.dense(values))) * values[:, :1].sin()


def trained(encoder, **network):
    network["encoders"] = {"0": f"{__name__}:{encoder}"}
    behavior = small(max_steps=150, network_settings=network)
    return tiltyard.train({"default_settings": behavior}, env="gym:Pendulum-v1", seed=1)


def actions(source):
    seen = [np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)]
    return tiltyard.load_policy(source, imports=[__name__]).act(seen).continuous


@pytest.mark.parametrize("encoder", ["gentle", "weight_in_a_hook"])
def test_what_can_be_exported_acts_alike(encoder):
    np.testing.assert_allclose(
        actions(trained(encoder).models["Pendulum-v1"]), actions("results/ppo"), atol=1e-4
    )


@pytest.mark.parametrize(
    ("encoder", "layer"), [("output_in_a_hook", "Its Linear"), ("Gated", "Gated")]
)
def test_what_cannot_is_named_and_is_still_self_contained(encoder, layer, caplog):
    assert not trained(encoder, memory={"memory_size": 8, "sequence_length": 4}).models
    assert layer in caplog.text and not list(Path("results").rglob("*.onnx"))
    tiltyard.export_self_contained("results/ppo", "alone.onnx", imports=[__name__])
    np.testing.assert_allclose(actions("alone.onnx"), actions("results/ppo"), atol=1e-4)


def test_an_actor_that_acts_in_its_own_way_is_refused():
    class Contrary(Actor):
        def in_game_units(self, raw):
            return 0.5 - super().in_game_units(raw)

    torch.manual_seed(0)
    assert export_policy(Actor(spec_of(), NetworkSettings()))
    with pytest.raises(NotExportableError, match="would differ"):
        export_policy(Contrary(spec_of(), NetworkSettings()))
