"""Keeping the model that earned the highest score."""

import copy
import logging
import math
from bisect import bisect_right
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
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

log = logging.getLogger(__name__)

_SCORE_KEY, _EVALUATION_KEY, _STEP_KEY = "tiltyard.score", "tiltyard.evaluation", "tiltyard.step"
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
        self._key = _EVALUATION_KEY if settings.evaluation else _SCORE_KEY
        self._writer = ThreadPoolExecutor(1, "best model")  # so that the game does not wait
        self._spare: Actor | None = None
        self._spacing, self._next_copy = settings.summary_freq // _CANDIDATES, 0
        self._enough_episodes = (settings.early_stopping or StoppingSettings()).min_episodes
        self._candidates: dict[int, dict[str, Tensor]] = {}  # by policy version
        self.episodes: list[tuple[int, float]] = []  # the version that played each, and its return
        if not resuming:
            path.unlink(missing_ok=True)
        with suppress(OSError, DecodeError, KeyError, ValueError):
            model = onnx.load_model_from_string(path.read_bytes())
            self.score = float({p.key: p.value for p in model.metadata_props}[self._key])

    def watch(self, version: int, step: int) -> None:
        if step >= self._next_copy and version not in self._candidates:
            if len(self._candidates) > 2 * _CANDIDATES:  # episodes outlast summaries
                self._candidates = dict(list(self._candidates.items())[::2])
            self._candidates[version] = self._weights()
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
        if self._key == _SCORE_KEY:
            self._keep(weights, score.value, score.step)

    def offer_evaluated(self, earned: float, step: int) -> None:
        self._keep(self._weights(), earned, step)

    def wait(self) -> None:
        """Until the file is up to date."""
        self._writer.submit(bool).result()

    def close(self) -> None:
        self._writer.shutdown()

    def _weights(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self._actor.state_dict().items()}

    def _keep(self, weights: dict[str, Tensor], score: float, step: int) -> None:
        if score >= self.score and self.is_exportable:
            self.score, self._spare = score, self._spare or copy.deepcopy(self._actor)
            self._writer.submit(self._write, self._spare, weights, score, step)

    def _write(self, actor: Actor, weights: dict[str, Tensor], score: float, step: int) -> None:
        try:
            actor.load_state_dict(weights)
            model, facts = export_policy(actor), {self._key: repr(score), _STEP_KEY: str(step)}
            onnx.helper.set_model_props(
                model, facts | {p.key: p.value for p in model.metadata_props}
            )
            write_atomically(self._path, model.SerializeToString())
        except Exception as error:  # nobody waits for this thread's result
            log.warning("Could not save the best model, %s: %s", self._path, error)
