"""Sensors that only the critics see."""

import gymnasium
import numpy as np
import onnx
import pytest
from gymnasium import spaces

import tiltyard
from envs_api.environment import Environment
from tests.helpers import only_learner, score, small, train
from tests.training.tasks import exported
from tiltyard import ActionSpec, BehaviorSpec, ObservationSpec, Steps, TiltyardError
from trainers.settings.loading import load_settings


class Windfall(Environment):
    """Repeating a cue pays 1. Each episode also brings a windfall of ±30 whatever the agent does,
    which drowns that unless the critic sees it coming.
    """

    name = "Windfall?team=0"
    spec = BehaviorSpec(
        (ObservationSpec((1,), "cue"), ObservationSpec((1,), "luck")), ActionSpec(0, (2,))
    )

    def __init__(self, size=30, shows_luck=True):
        super().__init__()
        self.size, self.shows_luck, self.ids = size, shows_luck, np.arange(32)
        self.random = np.random.default_rng(0)

    def reset(self):
        self.cues, self.luck = self.random.choice([-1.0, 1.0], (2, 32, 1))
        return {self.name: Steps.of(self.spec, self.ids, [self.cues, self.luck * self.shows_luck])}

    def step(self, actions):
        paid = (2 * actions[self.name].discrete - 1) * self.cues + self.size * self.luck
        ends = np.ones(32, bool)
        last = Steps.of(self.spec, self.ids, [self.cues] * 2, reward=paid[:, 0], terminated=ends)
        return {self.name: Steps.concatenate([last, self.reset()[self.name]])}


def behavior(trainer, names=("luck",), **changes):
    network = {"critic_observations": list(names)} | changes.pop("network_settings", {})
    return {"default_settings": small(trainer, network_settings=network, **changes)}


def test_a_task_that_critics_need_their_own_sensor_for_is_learned_in_fewer_steps():
    def earned(steps, seed, *, shows_luck):
        settings = behavior("ppo", max_steps=steps, hyperparameters={"normalize_returns": True})
        start = {"force": True}
        train(settings, game=Windfall(shows_luck=shows_luck), seed=seed, checkpoint_settings=start)
        return score(exported("Windfall"), Windfall(size=0), 1000)

    assert np.median([earned(3000, seed, shows_luck=True) for seed in (1, 2, 3)]) > 0.8
    assert np.median([earned(6000, seed, shows_luck=False) for seed in (1, 2, 3)]) < 0.7


@pytest.mark.parametrize(
    ("trainer", "changes"),
    [
        *((trainer, {}) for trainer in ("ppo", "poca", "impala", "sac", "xqc")),
        ("xqc", {"network_settings": {"memory": {"sequence_length": 2, "memory_size": 8}}}),
    ],
)
def test_the_critics_read_it_and_the_exported_model_does_not(trainer, changes):
    learner = only_learner(train(behavior(trainer, ["1"], **changes), game=Windfall()))
    encoders = [m for m in learner.algorithm.modules() if hasattr(m, "fixed")]
    assert learner.actor.body.encoder.fixed == [0] and any(1 in each.fixed for each in encoders)
    graph = exported("Windfall").model.graph
    assert "obs_1" in [each.name for each in graph.input]  # since Unity asks for it
    assert not any("obs_1" in node.input for node in graph.node)


class Privileged(gymnasium.Env):
    """Each step pays the last one's observation, which only the critics are shown again."""

    observation_space = spaces.Dict(policy=spaces.Box(-1, 1, (1,)), critic=spaces.Box(-1, 1, (1,)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = np.zeros(1, np.float32)
        return self.step(0)[0], {}

    def step(self, action):
        paid, self.last = float(getattr(self, "last", [0])[0]), self.shown
        self.shown = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        seen = {"policy": self.shown, "critic": self.last}
        return seen, paid, False, self.np_random.random() < 0.02, {}


def test_a_self_contained_model_has_no_input_for_it():
    run = tiltyard.train({"default_settings": small(max_steps=100)}, env=Privileged)
    tiltyard.export(run.folder, "own.onnx", Privileged, self_contained=True)
    assert [each.name for each in onnx.load("own.onnx").graph.input] == ["policy"]


def test_memory_is_needed_for_what_only_the_critics_see():
    def has_memory(run_id, **network):
        settings = {"max_steps": 20_000, "network_settings": network, "summary_freq": 10}
        run = tiltyard.train(
            {"default_settings": settings},
            auto=True,
            env=Privileged,
            run_id=run_id,
            callbacks=[lambda summary: False],
        )
        chosen = load_settings([run.folder / "configuration.yaml"]).behaviors["Privileged"]
        return bool(chosen.network_settings.memory)

    assert has_memory("hidden") and not has_memory("shown", critic_observations=[])


def test_a_run_that_starts_from_it_keeps_it_hidden():
    train(behavior("ppo"), game=Windfall())
    start = {"run_id": "next", "initialize_from": "ppo"}
    later = train({"default_settings": small()}, game=Windfall(), checkpoint_settings=start)
    assert only_learner(later).actor.body.encoder.fixed == [0]


@pytest.mark.parametrize(
    ("names", "message"), [(["lucky"], "Did you mean 'luck'"), (["cue", "luck"], "Leave some")]
)
def test_a_mistake_is_named(names, message):
    with pytest.raises(TiltyardError, match=message):
        train(behavior("ppo", names), game=Windfall())
