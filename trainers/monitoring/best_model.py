"""Keeping the model that earned the highest score."""

import copy
import math
from bisect import bisect_right
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import onnx
from google.protobuf.message import DecodeError
from torch import Tensor

from envs_api.files import write_atomically
from trainers.export.policy import export_policy
from trainers.monitoring.scores import Score
from trainers.networks.actor import Actor
from trainers.settings.behavior import BehaviorSettings, StoppingSettings

_SCORE_KEY = "tiltyard.score"
_CANDIDATES = 8  # in a summary period


class BestModel:
    """A score spans many updates, and the latest may have ruined the policy. So copies of the
    weights are kept on the way, and the one whose own episodes went best stands for the score.

    The file holds its own score, so that a kill between checkpoints cannot part the two.
    """

    def __init__(
        self, path: Path, actor: Actor, settings: BehaviorSettings, resuming: bool
    ) -> None:
        self._path, self._actor, self.score = path, actor, -math.inf
        self.is_exportable = True
        self._spacing, self._next_copy = settings.summary_freq // _CANDIDATES, 0
        self._enough_episodes = (settings.early_stopping or StoppingSettings()).min_episodes
        self._candidates: dict[int, dict[str, Tensor]] = {}  # by policy version
        self.episodes: list[tuple[int, float]] = []  # the version that played each, and its return
        if not resuming:
            path.unlink(missing_ok=True)
        with suppress(OSError, DecodeError, KeyError, ValueError):
            model = onnx.load_model_from_string(path.read_bytes())
            self.score = float({p.key: p.value for p in model.metadata_props}[_SCORE_KEY])

    def watch(self, version: int, step: int) -> None:
        if step >= self._next_copy and version not in self._candidates:
            if len(self._candidates) > 2 * _CANDIDATES:  # episodes outlast summaries
                self._candidates = dict(list(self._candidates.items())[::2])
            self._candidates[version] = {k: t.clone() for k, t in self._actor.state_dict().items()}
            self._next_copy = step + self._spacing

    def offer(self, score: Score) -> None:
        """A tie goes to the later model, which has had more practice."""
        versions, returns = list(self._candidates), defaultdict(list)
        for version, episode_return in self.episodes:
            returns[versions[max(bisect_right(versions, version) - 1, 0)]].append(episode_return)
        enough = self._enough_episodes
        best = max(returns, key=lambda v: (min(len(returns[v]), enough), fmean(returns[v]), v))
        weights, self.episodes = self._candidates[best], []
        self._candidates = {v: w for v, w in self._candidates.items() if v >= max(returns)}
        if score.value >= self.score and self.is_exportable:
            (actor := copy.deepcopy(self._actor)).load_state_dict(weights)
            facts = {_SCORE_KEY: repr(score.value), "tiltyard.step": str(score.step)}
            model = export_policy(actor)
            onnx.helper.set_model_props(
                model, facts | {p.key: p.value for p in model.metadata_props}
            )
            write_atomically(self._path, model.SerializeToString())
            self.score = score.value
