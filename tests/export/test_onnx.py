from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

from tests.helpers import (
    CAMERA,
    CONTINUOUS,
    DISCRETE,
    ENTITIES,
    GOAL,
    VECTOR,
    random_steps,
    spec_of,
)
from tests.training.variety import collect, learn_from, make_learner
from tiltyard import ActionSpec, ObservationSpec, TiltyardError
from trainers.engine.step import Compute
from trainers.experience import keys
from trainers.export.contract import contract_problems
from trainers.export.graph import Graph
from trainers.export.layers import emit
from trainers.export.policy import export_policy
from trainers.networks.actor import Actor
from trainers.rollout.policies import OnnxPolicy
from trainers.rollout.policy import ActorPolicy
from trainers.settings.network import Activation, NetworkSettings, VisualEncoder
from trainers.settings.structure import Structurer

#: Supported alike by Barracuda 2.0, Sentis 2.1 and Inference Engine 2.4.
SAFE_OPERATORS = frozenset(
    """Add ArgMax Cast Clip Concat Constant Conv Div Exp Gemm Identity LSTM LeakyRelu Less Log
    MatMul MaxPool Mul Multinomial Pow RandomNormalLike ReduceMean ReduceSum Relu Reshape Sigmoid
    Slice Softmax Sqrt Squeeze Sub Tanh Transpose Unsqueeze AveragePool""".split()  # noqa: SIM905
)
MEMORY = {"memory": {"memory_size": 12}}
OPTIONS = {
    "shrunk": (spec_of(ObservationSpec((3, 41, 67), dtype="uint8")), {"image_side": 24}),
    "continuous": (spec_of(actions=CONTINUOUS), {"normalize": True}),
    "discrete": (spec_of(actions=DISCRETE), {"num_layers": 0}),
    "one of each": (spec_of(actions=ActionSpec(1, (3,))), {"hidden_units": [8, 5, 7]}),
    "unused sensor": (spec_of(ObservationSpec((0,)), VECTOR), {"normalize": True}),
    "memory": (spec_of(), MEMORY),
    "entities alone": (spec_of(ENTITIES), {}),
    "goal": (spec_of(VECTOR, GOAL), {"num_layers": 1}),
    "goal unconditioned": (spec_of(VECTOR, GOAL), {"goal_conditioning_type": "none"}),
    "visual goal": (spec_of(VECTOR, ObservationSpec((1, 20, 20), goal=True)), {}),
    "everything": (
        spec_of(ENTITIES, CAMERA, VECTOR, ObservationSpec((2, 4)), GOAL),
        MEMORY | {"normalize": True},
    ),
    "autoregressive": (spec_of(actions=ActionSpec(1, (3, 2, 4))), {"autoregressive": True}),
    "state-dependent": (spec_of(), {"action_std": "state_dependent"}),
    "batch norm": (spec_of(), {"batch_norm": True, "activation": "relu"}),
    "batch norm, camera and goal": (spec_of(CAMERA, GOAL), {"batch_norm": True}),
    "another trainer's mean": (spec_of(), {"action_mean": "linear"}),
    "tanh mean": (spec_of(), {"action_mean": "tanh"}),
    "free": (spec_of(), {"action_std": "free"}),
    **{kind: (spec_of(CAMERA), {"vis_encode_type": kind}) for kind in VisualEncoder},
    **{kind: (spec_of(), {"activation": kind}) for kind in Activation},
}


def make_actor(spec, options, squashed=False):
    actor = Actor(
        spec,
        Structurer().structure({"hidden_units": 16, **options}, NetworkSettings),
        squashed=squashed,
    )
    with torch.no_grad():  # so that biases, scales and clipping all matter
        for name, tensor in actor.state_dict().items():
            tensor += torch.randn_like(tensor) * (
                0.5 if tensor.dim() < 2 or "mean" in name else 0.05
            )
            if name.endswith("variance"):
                tensor.abs_()
    return actor


def run_both(actor, steps, memory, *, deterministic):
    model = export_policy(actor)
    assert {node.op_type for node in model.graph.node} <= SAFE_OPERATORS
    assert (model.ir_version, model.opset_import[0].version) == (4, 9)
    Path("model.onnx").write_bytes(model.SerializeToString())
    exported = OnnxPolicy(Path("model.onnx"), deterministic=deterministic)
    return exported(steps, memory), ActorPolicy(actor, Compute(), deterministic=deterministic)(
        steps, memory
    )


@pytest.mark.parametrize("squashed", [False, True], ids=["ppo", "sac"])
@pytest.mark.parametrize("option", OPTIONS)
def test_onnxruntime_matches_the_policy_and_never_samples_a_masked_action(option, squashed):
    actor, random = make_actor(*OPTIONS[option], squashed), np.random.default_rng(0)
    steps = random_steps(actor.spec, range(64), random)
    memory = random.normal(size=(64, actor.memory_size)).astype(np.float32)
    exported, live = run_both(actor, steps, memory, deterministic=True)
    for name, values in exported.items():
        np.testing.assert_allclose(values, live[name], atol=2e-4, err_msg=name)
    for sampled in run_both(actor, steps, memory, deterministic=False):
        for branch, part in enumerate(actor.spec.actions.branch_slices):
            assert steps.action_mask[
                np.arange(64), part.start + sampled[keys.DISCRETE][:, branch]
            ].all()

    blank = steps[:1]  # as Unity runs it on loading
    for column in (*blank.observations, blank.action_mask):
        column[:] = 0
    assert all(
        np.isfinite(v).all()
        for v in OnnxPolicy(Path("model.onnx"), deterministic=False)(blank, memory[:1]).values()
    )


@pytest.mark.parametrize("case", ["dqn", "dreamer"])
def test_a_greedy_actors_model_gives_its_best_guess_from_either_output(case):
    learner, random = make_learner(case), np.random.default_rng(0)
    learn_from(learner, collect(learner, 60))
    steps = random_steps(learner.spec, range(64), random)
    memory = random.normal(size=(64, learner.actor.memory_size)).astype(np.float32)
    _, live = run_both(learner.actor, steps, memory, deterministic=True)
    for deterministic in (True, False):
        for name, values in run_both(learner.actor, steps, memory, deterministic=deterministic)[
            0
        ].items():
            np.testing.assert_allclose(values, live[name], atol=2e-4, err_msg=name)
    for branch, part in enumerate(learner.spec.actions.branch_slices):
        explored = learner.policy(steps, memory)[keys.DISCRETE][:, branch]
        assert steps.action_mask[np.arange(64), part.start + explored].all()


@pytest.mark.parametrize("squashed", [False, True], ids=["ppo", "sac"])
@pytest.mark.parametrize("option", ["autoregressive", "state-dependent", "free"])
def test_samples_have_the_policys_distribution(option, squashed):
    actor = make_actor(*OPTIONS[option], squashed)
    steps = random_steps(actor.spec, [0], np.random.default_rng(1))[np.zeros(20_000, int)]
    exported, live = run_both(actor, steps, np.zeros((20_000, 0)), deterministic=False)
    for name, values in exported.items():
        for moment in (np.mean, np.std):
            np.testing.assert_allclose(
                moment(values, axis=0), moment(live[name], axis=0), atol=0.03
            )


def without(name):
    def change(graph):
        for values in (graph.input, graph.output):
            for value in [value for value in values if value.name == name]:
                values.remove(value)

    return change


def setting(name, values):
    def change(graph):
        stored = next(tensor for tensor in graph.initializer if tensor.name.startswith(name))
        stored.CopyFrom(numpy_helper.from_array(np.float32(values), stored.name))

    return change


@pytest.mark.parametrize(
    ("rule", "changes"),
    [
        (1, [without("version_number")]),
        (2, [without("memory_size")]),
        (
            3,
            [
                without(f"{d}{kind}_actions")
                for d in ("", "deterministic_")
                for kind in ("continuous", "discrete")
            ],
        ),
        (4, [without("discrete_action_output_shape")]),
        (5, [setting("continuous_action_output_shape", [0])]),
        (6, [setting("version_number", [2])]),
        (7, [without("obs_0")]),
        (8, [without("recurrent_out")]),
        (9, [without("action_masks")]),
        (10, [lambda graph: setattr(graph.input[0].type.tensor_type.shape.dim[1], "dim_value", 9)]),
        (11, [lambda graph: graph.input.add(name="surprise")]),
        (12, [setting("continuous_action_output_shape", [5])]),
        (13, [setting("discrete_action_output_shape", [[2, 3]])]),
    ],
)
def test_the_checker_catches_each_of_unitys_rules(rule, changes):
    model = export_policy(make_actor(spec_of(), MEMORY))
    for change in changes:
        change(model.graph)
    (problem,) = contract_problems(model, spec_of())
    assert problem.startswith(f"check {rule}:")


def test_unitys_own_model_passes_the_checker_and_has_our_form(corpus):
    spec = spec_of(ObservationSpec((8,)), actions=CONTINUOUS)
    theirs, ours = onnx.load(corpus / "onnx/unity_3DBall.onnx"), export_policy(make_actor(spec, {}))
    assert contract_problems(theirs, spec) == []
    their_outputs = [output.name for output in theirs.graph.output]
    assert [output.name for output in ours.graph.output][: len(their_outputs)] == their_outputs


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (spec_of(ObservationSpec((1, 15, 15), "map")), "'map' is 15 by 15.*resnet or match3"),
        (spec_of(ObservationSpec((0,))), "observes nothing"),
        (spec_of(actions=ActionSpec()), "no actions"),
        (spec_of(ObservationSpec((2, 2), goal=True)), "goal_conditioning_type: none"),
    ],
)
def test_an_agent_that_cannot_be_built_is_refused(spec, cause):
    with pytest.raises(TiltyardError, match=cause):
        make_actor(spec, {})


class Doubled(torch.nn.Linear):
    def forward(self, values):
        return 2 * super().forward(values)


@pytest.mark.parametrize(
    "layer", [Doubled(2, 2), torch.nn.MaxPool2d(2, ceil_mode=True), torch.nn.GELU()]
)
def test_a_layer_that_would_come_out_wrong_is_refused(layer):
    with pytest.raises(TiltyardError, match="cannot be exported"):
        emit(layer, Graph(), "x")


@pytest.mark.parametrize("actions", [CONTINUOUS, DISCRETE, ActionSpec(0, (3,))])
def test_two_outputs_are_never_one_value(actions, monkeypatch):
    monkeypatch.setattr(Actor, "greedy", True)
    model = export_policy(make_actor(spec := spec_of(actions=actions), {}))
    for node in (node for node in model.graph.node[-9:] if node.op_type in ("Clip", "Cast")):
        node.op_type = "Identity"
    assert "are one value" in contract_problems(model, spec)[0]


def test_a_model_for_package_2_undoes_its_layout_and_we_still_play_it():
    spec = spec_of(VECTOR, ENTITIES).in_package(barracuda=True)
    actor, steps = make_actor(spec, {}), random_steps(spec, range(9), np.random.default_rng(0))
    played, expected = run_both(actor, steps, np.zeros((9, 0), np.float32), deterministic=True)
    np.testing.assert_allclose(played[keys.CONTINUOUS], expected[keys.CONTINUOUS], atol=1e-4)
    swap, reshape = onnx.load("model.onnx").graph.node[:2]
    assert (swap.input, swap.attribute[0].ints, reshape.op_type) == (
        ["obs_1"],
        [0, 2, 1],
        "Reshape",
    )
