"""The statistics of wrappers that normalise observations, which a policy cannot play without."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv

from envs_api.adapters.layers import attributes, innermost, sub_environments, whole_stack
from envs_api.adapters.options import UNSHARED_STATISTICS, Trained
from envs_api.errors import TiltyardError

log = logging.getLogger(__name__)


def normalizers(game: Any) -> list[Any]:
    """Gymnasium's `NormalizeObservation` and Stable-Baselines3's `VecNormalize`."""
    return [layer for layer in whole_stack(game) if attributes(layer).get("obs_rms") is not None]


def is_vec_normalize(normalizer: Any) -> bool:
    return "venv" in attributes(normalizer)


class RunningStatistics:
    """One set for each normaliser in a stack, which all copies of the game share."""

    def __init__(self, games: Sequence[Any]) -> None:
        if isinstance(vector := innermost(games[0]), AsyncVectorEnv):
            with suppress(AttributeError, gymnasium.error.Error):
                if any(vector.call("has_wrapper_attr", "obs_rms")):
                    raise TiltyardError(UNSHARED_STATISTICS)
        self.groups: list[tuple[Any, ...]] = []
        for copies in (games, sub_environments(games[0])):
            self.groups += zip(*map(normalizers, copies), strict=False)
        for first, *others in self.groups:
            for other in others:
                other.obs_rms = first.obs_rms

    def state(self) -> list[dict[str, Any]]:
        return [
            {"mean": each.mean.tolist(), "var": each.var.tolist(), "count": float(each.count)}
            for each in self._moments()
        ]

    def restore(self, trained: Trained) -> None:
        moments, stored = self._moments(), trained.statistics
        if stored is None:
            if moments and trained.is_frozen and not trained.is_folded:
                log.warning(
                    "The run saved no statistics for NormalizeObservation, so they start afresh. "
                    "Resume it for a while, and it will."
                )
            return
        if [each.mean.shape for each in moments] != [np.shape(each["mean"]) for each in stored]:
            if trained.is_frozen:
                raise TiltyardError(
                    f"The policy was trained within {len(stored)} NormalizeObservation, and this "
                    f"game has {len(moments)}, or other observations. Wrap it as in training."
                )
            return
        for each, state in zip(moments, stored, strict=True):
            each.mean, each.var = (np.asarray(state[k], each.mean.dtype) for k in ("mean", "var"))
            each.count = state["count"]
        for layer in (layer for group in self.groups for layer in group if trained.is_frozen):
            setattr(layer, "training" if is_vec_normalize(layer) else "update_running_mean", False)

    def _moments(self) -> list[Any]:
        held = [first.obs_rms for first, *_ in self.groups]
        return [
            part
            for each in held
            for part in ([each[key] for key in sorted(each)] if isinstance(each, dict) else [each])
        ]
