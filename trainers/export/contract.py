"""The thirteen checks that Unity's Inspector makes of a model."""

import json
from collections.abc import Iterator
from itertools import count, takewhile

import onnx
from onnx import numpy_helper

from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec

MODEL_VERSION = 3
PREVIOUS_INPUT = "previous_action_and_reward"  # Unity cannot feed this input
SELF_CONTAINED_KEY = "tiltyard.self_contained"
GAME_KEY = "tiltyard.game"  # the game record
SPEC_KEY = "tiltyard.spec"  # where there is none, and shapes do not say how to feed sensors

_KINDS = ("continuous", "discrete")
_OTHER_INPUTS = {
    "action_masks",
    "recurrent_in",
    "epsilon",
    "prev_action",
    "sequence_length",
    "batch_size",
}


def constant_outputs(model: onnx.ModelProto) -> dict[str, list[int]]:
    """The outputs whose values are stored in the file, flattened."""
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            stored[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Identity" and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
    return {
        output.name: numpy_helper.to_array(stored[output.name]).astype(int).ravel().tolist()
        for output in graph.output
        if output.name in stored
    }


def contract_problems(
    model: onnx.ModelProto, spec: BehaviorSpec, *, for_unity: bool = True
) -> list[str]:
    """Why Unity would not run this model on an agent with this spec. Empty if it would."""
    outputs, constants = {output.name for output in model.graph.output}, constant_outputs(model)
    if fatal := next(_missing_outputs(outputs, constants), None):
        return [fatal]
    inputs = _inputs(model)
    if not for_unity:
        inputs.pop(PREVIOUS_INPUT, None)
    problems = list(_mismatches(inputs, outputs, constants, spec))
    return problems + list(_duplicate_outputs(model)) if for_unity else problems


def implied_spec(model: onnx.ModelProto) -> BehaviorSpec:
    """The shapes that a model takes and gives. Only our own name their sensors."""
    facts = {fact.key: fact.value for fact in model.metadata_props}
    if GAME_KEY in facts:
        return BehaviorSpec.from_json(json.loads(facts[GAME_KEY])["spec"])
    if SPEC_KEY in facts:
        return BehaviorSpec.from_json(json.loads(facts[SPEC_KEY]))
    inputs, constants = _inputs(model), constant_outputs(model)
    names = takewhile(inputs.__contains__, map("obs_{}".format, count()))
    actions = ActionSpec(
        sum(constants.get("continuous_action_output_shape", [])),
        tuple(constants.get("discrete_action_output_shape", [])),
    )
    return BehaviorSpec(tuple(ObservationSpec(tuple(inputs[name])) for name in names), actions)


def _inputs(model: onnx.ModelProto) -> dict[str, list[int]]:
    stored = {tensor.name for tensor in model.graph.initializer}
    return {
        value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim][1:]
        for value in model.graph.input
        if value.name not in stored
    }


def _duplicate_outputs(model: onnx.ModelProto) -> Iterator[str]:
    """Importers drop Identity and merge equal nodes, and then know each output by its value."""
    numbers: dict[object, int] = {}
    values: dict[str, object] = {}
    for node in model.graph.node:
        inputs = tuple(values.get(name, name) for name in node.input)
        is_random = node.op_type in ("Multinomial", "RandomNormalLike")
        for place, name in enumerate(node.output):
            key = node.op_type, inputs, place, *(a.SerializeToString() for a in node.attribute)
            number = numbers.setdefault(name if is_random or not inputs else key, len(numbers))
            values[name] = inputs[0] if node.op_type == "Identity" else number
    first: dict[object, str] = {}
    for name in (output.name for output in model.graph.output):
        if (original := first.setdefault(values.get(name, name), name)) != name:
            yield f"the outputs {original} and {name} are one value, which Sentis cannot import"


def _has_actions(outputs: set[str], kind: str) -> bool:
    return bool(outputs & {f"{kind}_actions", f"deterministic_{kind}_actions"})


def _missing_outputs(outputs: set[str], constants: dict[str, list[int]]) -> Iterator[str]:
    for rule, name in ((1, "version_number"), (2, "memory_size")):
        if not constants.get(name):
            yield f"check {rule}: there is no {name} constant"
    kinds = [kind for kind in _KINDS if _has_actions(outputs, kind)]
    if not kinds and "action" not in outputs:
        yield "check 3: there is no action output"
    for kind in kinds:
        shape = f"{kind}_action_output_shape"
        if shape not in constants:
            yield f"check 4: there is no {shape} constant"
        elif sum(constants[shape]) <= 0:
            yield f"check 5: {shape} is not positive"
        elif f"{kind}_actions" not in outputs:
            yield f"check 5: there is no {kind}_actions output"


def _mismatches(
    inputs: dict[str, list[int]],
    outputs: set[str],
    constants: dict[str, list[int]],
    spec: BehaviorSpec,
) -> Iterator[str]:
    version, memory = constants["version_number"][0], constants["memory_size"][0]
    if version not in (2, MODEL_VERSION) or (version == 2 and memory):
        yield f"check 6: version {version} is not supported{' with memory' * bool(memory)}"
    sensors = {f"obs_{i}": list(sensor.shape) for i, sensor in enumerate(spec.observations)}
    yield from (f"check 7: there is no input {name}" for name in sensors if name not in inputs)
    if memory and not ("recurrent_in" in inputs and "recurrent_out" in outputs):
        yield "check 8: there is memory, but no recurrent_in and recurrent_out"
    if _has_actions(outputs, "discrete") and "action_masks" not in inputs:
        yield "check 9: there is no input action_masks"
    for name, shape in sensors.items():
        if inputs.get(name, shape) != shape:
            yield f"check 10: {name} has shape {inputs[name]}, but its sensor has {shape}"
    for name in sorted(inputs.keys() - sensors.keys() - _OTHER_INPUTS):
        yield f"check 11: the input {name} is unknown"
    branches = list(spec.actions.branches)
    if inputs.get("prev_action", [len(branches)]) != [len(branches)]:
        yield "check 11: prev_action does not have a value for each branch"
    continuous = sum(constants.get("continuous_action_output_shape", []))
    if continuous != spec.actions.continuous:
        yield f"check 12: it has {continuous} continuous actions, not {spec.actions.continuous}"
    if (sizes := constants.get("discrete_action_output_shape", [])) != branches:
        yield f"check 13: it has the branches {sizes}, not {branches}"
