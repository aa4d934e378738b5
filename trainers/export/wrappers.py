"""A game's wrappers as operators. Each is found by trying it, and refused if that does not fit."""

from typing import Any

import numpy as np
import onnx
from gymnasium import spaces

from envs_api.adapters.folding import Folded
from envs_api.adapters.running_statistics import is_vec_normalize
from envs_api.errors import TiltyardError
from trainers.export.graph import Graph, Value

_TRIALS, MOST_CHOICES, _HUGE = 64, 4096, 1e30


def emit_normalization(graph: Graph, folded: Folded, value: Value) -> Value:
    """Only a clip may follow the normaliser."""
    *after, normalizer = folded.observations
    moments = normalizer.obs_rms
    value = graph.op("Sub", value, graph.constant(moments.mean))
    value = graph.op("Div", value, graph.constant(np.sqrt(moments.var + normalizer.epsilon)))
    if is_vec_normalize(normalizer):
        value = _clip(graph, value, -normalizer.clip_obs, normalizer.clip_obs)
    if not after:
        return value
    shape, random = moments.mean.shape, np.random.default_rng(0)
    low, high = (folded.after_normalizing(np.full(shape, x, np.float32)) for x in (-_HUGE, _HUGE))
    trials = random.normal(0, 5, (_TRIALS, *shape)).astype(np.float32)
    if np.shape(low) != shape or not all(
        np.allclose(folded.after_normalizing(each), each.clip(low, high)) for each in trials
    ):
        raise cannot_hold(after, "Put NormalizeObservation last, or use `normalize: true`.")
    return _clip(graph, value, low, high)


def emit_sending(graph: Graph, folded: Folded, space: Any, reach: Any, value: Value) -> Value:
    """From a member of `space` as floats, within `reach`, to what the game itself receives."""
    if isinstance(space, spaces.Discrete):
        choices = space.start + np.arange(space.n)
        table = np.array([folded.send(choice) for choice in choices])
        again = np.random.default_rng(0).integers(space.n, size=_TRIALS)
        if all(np.array_equal(folded.send(choices[i]), table[i]) for i in again):
            place = graph.cast(graph.op("Sub", value, float(space.start)), onnx.TensorProto.INT64)
            return graph.op("Gather", graph.constant(table), place)
    elif folded.action_space().shape == space.shape:
        middle, half = (np.reshape(each, space.shape) for each in reach)

        def sent(share: Any) -> Any:
            return np.float64(folded.send((middle + share * half).astype(space.dtype)))

        ends, centre, slope = (
            np.array([sent(-1), sent(1)]),
            sent(0),
            4 * (sent(1 / 8) - sent(-1 / 8)),
        )
        low, high = ends.min(axis=0), ends.max(axis=0)
        shares = np.random.default_rng(0).uniform(-1, 1, (_TRIALS, *space.shape))
        if all(
            (abs(sent(s) - (centre + slope * s).clip(low, high)) <= 1e-4 * (high - low)).all()
            for s in shares
        ):
            factor = slope / np.where(half > 0, half, 1)
            value = graph.op(
                "Mul", graph.op("Sub", value, graph.constant(middle)), graph.constant(factor)
            )
            return _clip(graph, graph.op("Add", value, graph.constant(centre)), low, high)
    raise cannot_hold(folded.actions)


def _clip(graph: Graph, value: Value, low: Any, high: Any) -> Value:
    return graph.op("Min", graph.op("Max", value, graph.constant(low)), graph.constant(high))


def cannot_hold(
    layers: list[Any], remedy: str = "Use `for_env`, or move it into the game."
) -> TiltyardError:
    names = " and ".join(type(layer).__name__ for layer in layers)
    return TiltyardError(f"A self-contained model cannot hold the wrapper {names}. {remedy}")
