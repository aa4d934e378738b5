"""From an actor's features to the actions that a model outputs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from onnx import TensorProto
from torch import nn

from trainers.export.graph import Graph, Value
from trainers.export.layers import emit
from trainers.maths.distributions import FORBIDDEN_LOGIT
from trainers.networks.actor import LOG_STD_LIMITS, RAW_RANGE, TANH_LIMIT, Actor
from trainers.networks.rssm import DreamerActor

Pick = Callable[[Graph, Value], Value]  # from logits to a choice


class Outputs(NamedTuple):
    """Unity reads one or the other. For a greedy actor, or at a temperature, they are the same."""

    sampled: Value
    deterministic: Value


def continuous_actions(actor: Actor, graph: Graph, features: Value) -> Outputs:
    def in_game_units(raw: Value) -> Value:
        if actor.squashed or isinstance(actor, DreamerActor):
            return graph.op("Tanh", raw)
        return graph.op("Div", graph.op("Clip", raw, min=-RAW_RANGE, max=RAW_RANGE), RAW_RANGE)

    assert actor.log_std is not None
    if actor.temperature:
        deterministic = None
        mean = _mean(actor, graph, features, _sample if actor.draws_modes else _argmax)
    else:
        deterministic = in_game_units(mean := _mean(actor, graph, features, _argmax))
        if actor.greedy:
            return Outputs(deterministic, deterministic)
        if actor.modes and actor.draws_modes:
            mean = _mean(actor, graph, features, _sample)
    if isinstance(actor.log_std, nn.Linear):
        low, high = LOG_STD_LIMITS
        log_std = graph.op("Clip", emit(actor.log_std, graph, features), min=low, max=high)
        std = graph.op("Exp", log_std)
    else:
        std = graph.constant(actor.log_std.exp())
    std = graph.op("Mul", std, actor.temperature) if actor.temperature else std
    noise = graph.op("Mul", graph.op("RandomNormalLike", mean, dtype=TensorProto.FLOAT), std)
    sampled = in_game_units(graph.op("Add", mean, noise))
    return Outputs(sampled, deterministic or sampled)


def _mean(actor: Actor, graph: Graph, features: Value, pick: Pick) -> Value:
    assert actor.mean is not None
    mean = emit(actor.mean, graph, features)
    if modes := actor.modes:
        mode = pick(graph, emit(modes.gate, graph, features))
        chosen = graph.one_hot(mode, np.arange(modes.count).repeat(modes.actions)[None])
        kept = graph.op("Mul", emit(modes.offsets, graph, features), chosen)
        # Summed by a dense layer, since Unity's runtimes differ in how they lay out three axes.
        adding = torch.eye(modes.actions).repeat(1, modes.count), torch.zeros(modes.actions)
        mean = graph.op("Add", mean, graph.op("Gemm", kept, *adding, alpha=1.0, beta=1.0, transB=1))
    if actor.converts_mean and actor.squashed:
        action = graph.op("Div", mean, RAW_RANGE)
        clipped = graph.op("Clip", action, min=-TANH_LIMIT, max=TANH_LIMIT)
        odds = graph.op("Div", graph.op("Add", clipped, 1.0), graph.one_minus(clipped))
        atanh = graph.op("Mul", graph.op("Log", odds), 0.5)
        return graph.op("Add", atanh, graph.op("Sub", action, clipped))
    return graph.op("Mul", graph.op("Tanh", mean), RAW_RANGE) if actor.converts_mean else mean


def _argmax(graph: Graph, logits: Value) -> Value:
    return graph.op("ArgMax", logits, axis=1, keepdims=1)


def _sample(graph: Graph, logits: Value) -> Value:
    log_probs = graph.op("Log", graph.op("Softmax", logits, axis=1))
    return graph.op("Multinomial", log_probs, dtype=TensorProto.INT64, sample_size=1)


def discrete_actions(actor: Actor, graph: Graph, features: Value, masks: Value) -> list[Outputs]:
    """The outputs of each discrete branch."""
    if temperature := actor.temperature:

        def hotter(graph: Graph, logits: Value) -> Value:
            return _sample(graph, graph.op("Div", logits, temperature))

        picks: list[Pick] = [hotter]
    else:
        picks = [_argmax] if actor.greedy else [_sample, _argmax]
    if actor.logits is None:
        choices = [_chain(actor, graph, features, masks, pick) for pick in picks]
    else:
        logits = graph.masked(emit(actor.logits, graph, features), masks, FORBIDDEN_LOGIT)
        branches = [graph.slice(logits, p.start, p.stop) for p in actor.spec.actions.branch_slices]
        choices = [[pick(graph, branch) for branch in branches] for pick in picks]
    return list(map(Outputs, choices[0], choices[-1]))


def _chain(actor: Actor, graph: Graph, features: Value, masks: Value, pick: Pick) -> list[Value]:
    chain, choices = actor.chain, []
    assert chain is not None
    for number, part in enumerate(actor.spec.actions.branch_slices):
        logits = emit(chain.heads[number], graph, features)
        mask = graph.slice(masks, part.start, part.stop)
        choices.append(pick(graph, graph.masked(logits, mask, FORBIDDEN_LOGIT)))
        if number < len(chain.mixers):
            chosen = graph.one_hot(choices[-1], np.arange(part.stop - part.start)[None])
            inputs = graph.concat([features, emit(chain.embeddings[number], graph, chosen)])
            change = emit(chain.mixers[number], graph, inputs)
            features = graph.op("Relu", graph.op("Add", features, change))
    return choices
