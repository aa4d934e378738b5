from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tiltyard as api
from envs_api.adapters.space_records import describe_leaf
from tests.helpers import CAMERA, ENTITIES, GOAL, Noise, random_steps, small, spec_of, train
from tests.training.tasks import MEMORY
from tiltyard import ActionSpec, ObservationSpec, Steps, TiltyardError
from trainers.experience import keys
from trainers.rollout.policies import OnnxPolicy
from trainers.storage.growth import Interface, growth_between


def vector(size, name="VectorSensor_size{}"):
    return ObservationSpec((size,), name.format(size))


def stacked(size):
    return ObservationSpec((2 * size,), f"StackingSensor_size2_VectorSensor_size{size}")


def run(spec, behavior, run_id, **start):
    settings = {"default_settings": behavior}
    return train(settings, game=Noise(spec), checkpoint_settings={"run_id": run_id, **start})


def grow(old, new, trainer="ppo", steps=0, **network):
    behavior = small(trainer, max_steps=200, network_settings={"normalize": True, **network})
    run(old, behavior, "old")
    return run(new, behavior | {"max_steps": steps}, "new", initialize_from="old", grow=True)


OLD = spec_of(stacked(2), vector(3), actions=ActionSpec(2, (3, 2)))
NEW = spec_of(
    vector(2, "Rays"), CAMERA, stacked(3), ENTITIES, vector(5), actions=ActionSpec(3, (4, 2, 3))
)


@pytest.mark.parametrize(
    ("trainer", "network"),
    [
        ("ppo", {}),
        ("ppo", {"autoregressive": True}),
        ("ppo", MEMORY),
        ("poca", {}),
        ("sac", {}),
        ("xqc", {}),
        ("xqc", MEMORY),
    ],
)
def test_a_grown_policy_acts_as_the_old_one_did(trainer, network, caplog, show_progress):
    grow(OLD, NEW, trainer, **network)
    before, after = (
        OnnxPolicy(Path(f"results/{name}/Noise.onnx"), deterministic=True)
        for name in ("old", "new")
    )
    steps = random_steps(NEW, range(64), random := np.random.default_rng(0), action_mask=None)
    seen = [steps.observations[2][:, [0, 1, 3, 4]], steps.observations[4][:, :3]]
    memory = random.normal(size=(64, before.memory_size)).astype(np.float32)
    old, new = before(Steps.of(OLD, range(64), seen), memory), after(steps, memory)
    zeros = np.zeros(64)
    np.testing.assert_allclose(new[keys.CONTINUOUS], np.c_[old[keys.CONTINUOUS], zeros], atol=1e-4)
    np.testing.assert_array_equal(new[keys.DISCRETE], np.c_[old[keys.DISCRETE], zeros])
    assert (
        "sensor 4 ('VectorSensor_size5') was sensor 1 ('VectorSensor_size3'), with 2 more"
        in caplog.text
    )
    assert ("does not fit" in caplog.text) == (trainer in ("poca", "sac"))  # of their critics


@pytest.mark.parametrize("trainer", ["ppo", "xqc"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (spec_of(actions=ActionSpec(2)), spec_of(actions=ActionSpec(2, (3, 2)))),
        (spec_of(actions=ActionSpec(0, (3,))), spec_of(actions=ActionSpec(1, (3,)))),
        (
            spec_of(ENTITIES, GOAL, vector(2)),
            spec_of(ENTITIES, ObservationSpec((3,), "goal", goal=True), vector(4)),
        ),
    ],
)
def test_it_trains_on_with_all_of_its_networks(trainer, old, new, caplog):
    assert grow(old, new, trainer, 200).behaviors["Noise"].learner.step >= 200
    assert "does not fit" not in caplog.text and "not finite" not in caplog.text


@pytest.mark.parametrize("trainer", ["sac", "xqc"])
@pytest.mark.parametrize(
    ("actions", "places"), [(ActionSpec(2), [0]), (ActionSpec(0, (3, 2)), [1, 2])]
)
def test_entropy_coefficients_are_kept_and_new_ones_are_like_them(trainer, actions, places):
    behavior = small(trainer, max_steps=200)
    old = run(spec_of(actions=actions), behavior, "old")
    wider = spec_of(actions=ActionSpec(3, (4, 2, 3)))
    new = run(wider, behavior | {"max_steps": 0}, "new", initialize_from="old", grow=True)
    before, after = (
        each.behaviors["Noise"].learner.algorithm.temperatures.logs.tolist() for each in (old, new)
    )
    expected = np.full(4, np.mean(before))
    expected[places] = before
    assert after == pytest.approx(expected)


@pytest.mark.parametrize(
    ("new", "problem"),
    [
        (spec_of(stacked(2), vector(2), actions=OLD.actions), "size3'\\) has shrunk"),
        (spec_of(vector(3), actions=OLD.actions), "size2'\\) has gone"),
        (spec_of(*OLD.observations, actions=ActionSpec(1, (3, 2))), "continuous action has shrunk"),
        (spec_of(*OLD.observations, actions=ActionSpec(2, (2, 3))), "branch 0 has lost choices"),
    ],
)
def test_what_cannot_be_matched_is_refused(new, problem):
    with pytest.raises(TiltyardError, match=f"cannot grow.*{problem}"):
        grow(OLD, new)


def test_each_part_of_a_multi_discrete_grows_at_its_own_end():
    def interface(sizes, **found):
        sensors = [{"space": describe_leaf(spaces.MultiDiscrete(sizes))}]
        return Interface(spec_of(vector(sum(sizes), "seen")), {"sensors": sensors, **found})

    assert growth_between(interface([3, 2]), interface([4, 2, 2])).values == {0: [0, 1, 2, 4, 5]}
    with pytest.raises(TiltyardError, match="shrunk"):
        growth_between(interface([3, 2]), interface([2, 4]))
    with pytest.raises(TiltyardError, match="NormalizeObservation"):
        growth_between(interface([3], statistics=[{}]), interface([4]))


def test_without_the_flag_the_refusal_names_it():
    run(OLD, small(max_steps=0), "old")
    with pytest.raises(TiltyardError, match="add --grow"):
        run(NEW, small(), "new", initialize_from="old")


class Doors(gymnasium.Env):
    """A cue names one of two doors. When `grown`, an alarm sometimes calls for a third."""

    def __init__(self, grown=False, alarms=0.0):
        self.grown, self.alarms, cue = grown, alarms, spaces.Box(-1, 1, (1,))
        self.observation_space = (
            spaces.Dict(alarm=spaces.Box(0, 900, (2,)), cue=cue) if grown else spaces.Dict(cue=cue)
        )
        door = {"door": spaces.Discrete(2 + grown)}
        self.action_space = spaces.Dict(door | ({"bell": spaces.Discrete(2)} if grown else {}))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cue, alarm = self.np_random.integers(2), self.np_random.random() < self.alarms
        self.right = 2 if alarm else cue
        self.seen = {"cue": np.float32([2 * cue - 1]), "alarm": np.float32([800 + 100 * alarm, 0])}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action["door"] == self.right), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["ppo", "xqc"])
def test_it_keeps_its_score_and_then_learns_what_needs_the_new_parts(trainer):
    def trained(run_id, steps, alarms=0.0, **start):
        behavior = small(trainer, max_steps=steps, network_settings={"normalize": True})
        arguments = {"grown": bool(start), "alarms": alarms}
        api.train(
            {"default_settings": behavior},
            env=Doors,
            env_args=arguments,
            num_envs=8,
            seed=1,
            run_id=run_id,
            **start,
        )
        return api.evaluate(run_id, Doors, episodes=200)["Doors"]["mean"]

    assert trained("old", 1500) > 0.95
    assert trained("kept", 0, initialize_from="old", grow=True) > 0.95
    assert trained("new", 6000, 0.5, initialize_from="old", grow=True) > 0.95
