"""Running a model beside the policy that it was made from, before it is written."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from envs_api.steps import Array, as_values
from trainers.engine.step import Tensors
from trainers.experience import keys, previous
from trainers.experience.agent_buffer import AgentBuffer
from trainers.export.contract import PREVIOUS_INPUT
from trainers.export.graph import Graph
from trainers.export.layers import NotExportableError, emit
from trainers.networks.actor import NEXT_MEMORY, Actor

_DRAWN_ROWS = 8
_ACTION_TOLERANCE, _LAYER_TOLERANCE = 0.01, 1e-4  # the second is a share of the largest output
_TIED_ROWS = 0.25  # the share that may differ, since rounding can tip a choice between equals


def open_session(model: onnx.ModelProto) -> Any:
    import onnxruntime  # slow to import

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def as_barracuda_feeds(entities: Array) -> Array:
    rows, count, features = entities.shape
    return entities.reshape(rows, features, count).transpose(0, 2, 1).copy()


def trial_observations(actor: Actor, real: Sequence[Array] = ()) -> list[Array]:
    """The `real` ones, or else some drawn from about the range that its normalisers have seen."""
    if real:
        return [as_values(rows) for rows in real]
    random, drawn = np.random.default_rng(0), []
    for sensor, normalizer in zip(actor.spec.observations, actor.senses.normalizers, strict=True):
        values = random.uniform(0 if sensor.is_image else -1, 1, (_DRAWN_ROWS, *sensor.shape))
        state = {name: tensor.cpu().numpy() for name, tensor in normalizer.state_dict().items()}
        drawn.append((state.get("shift", 0) + values / state.get("scale", 1)).astype(np.float32))
    return drawn


@torch.no_grad()
def check_encoders(actor: Actor, observations: Sequence[Array]) -> None:
    """Each layer of a user's own, since its class need not say all that it does."""
    device, encoder = next(actor.parameters()).device, actor.body.encoder
    values = actor.senses([torch.tensor(rows, device=device) for rows in observations])
    for index in encoder.custom:
        _check_layer(encoder.encoders[index], values[index])


def _check_layer(layer: nn.Module, given: Tensor) -> Tensor:
    if isinstance(layer, nn.Sequential) and type(layer).forward is nn.Sequential.forward:
        value = given
        for inner in layer:
            value = _check_layer(inner, value)
    wanted: Tensor = layer(given.clone())  # first, since a hook may set its weights
    graph = Graph()
    graph.output("y", emit(layer, graph, graph.input("x", given.shape[1:])), wanted.shape[1:])
    expected, name = wanted.cpu().numpy(), type(layer).__name__
    try:
        (got,) = open_session(graph.model()).run(None, {"x": given.cpu().numpy()})
    except Exception as error:  # onnxruntime's errors share no other class
        raise NotExportableError(
            f"Its {name} cannot be exported for inputs of shape {list(given.shape[1:])}. Use "
            "`tiltyard export --self-contained`, or for Unity flatten them first."
        ) from error
    tolerance = _LAYER_TOLERANCE * max(abs(expected).max(initial=0), 1)
    if got.shape != expected.shape or not np.allclose(got, expected, 0, tolerance):
        raise NotExportableError(
            f"Its {name} would compute something else once exported, as a hook or a changed "
            "`forward` can make it. Use a plain layer, or `tiltyard export --self-contained`."
        )
    return wanted


def check_policy(model: onnx.ModelProto, actor: Actor, observations: Sequence[Array]) -> None:
    """Of a model for Unity."""
    spec, rows, random = actor.spec, len(observations[0]), np.random.default_rng(0)
    masks = np.ones((rows, spec.actions.choices), bool)
    memory = random.uniform(-0.5, 0.5, (rows, actor.memory_size)).astype(np.float32)
    last = np.zeros((rows, previous.width(spec.actions)), np.float32)
    columns = {keys.observation(i): values for i, values in enumerate(observations)}
    columns |= {keys.ACTION_MASK: masks, keys.MEMORY: memory, keys.PREVIOUS: last}
    batch = Tensors(AgentBuffer(columns), next(actor.parameters()).device)
    acted = actor.act(batch, deterministic=True)
    feed = {
        f"obs_{i}": as_barracuda_feeds(values) if sensor.for_barracuda else values
        for i, (sensor, values) in enumerate(zip(spec.observations, observations, strict=True))
    }
    feed |= {
        "action_masks": masks.astype(np.float32),
        "recurrent_in": memory[:, None],
        PREVIOUS_INPUT: last,
    }
    outputs = {
        "deterministic_continuous_actions": keys.CONTINUOUS,
        "deterministic_discrete_actions": keys.DISCRETE,
        "recurrent_out": NEXT_MEMORY,
    }
    wanted = {name: acted[key].cpu().numpy() for name, key in outputs.items() if key in acted}
    session = open_session(model)
    got = session.run(list(wanted), {each.name: feed[each.name] for each in session.get_inputs()})
    require_agreement(dict(zip(wanted, got, strict=True)), wanted)


def require_agreement(got: Mapping[str, Array], wanted: Mapping[str, Array]) -> None:
    for name, values in wanted.items():
        gaps = abs(got[name].reshape(values.shape) - values).max(axis=1, initial=0)
        if np.mean(~(gaps <= _ACTION_TOLERANCE)) > _TIED_ROWS:
            raise NotExportableError(
                f"The model's {name} would differ from the policy's by up to {gaps.max():.2g}. If "
                "the actor is a plug-in's, it must act as Tiltyard's own do."
            )
