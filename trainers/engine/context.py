"""What the runtime hands to an algorithm and its reward signals."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import attrs
import cattrs
import numpy as np
import torch

from envs_api.specs import BehaviorSpec
from envs_api.steps import Array
from trainers.engine.adam import Adam
from trainers.engine.metrics import Metrics
from trainers.engine.progress import Progress, ProgressState
from trainers.engine.step import Compute
from trainers.experience.demo_cache import DemonstrationCache
from trainers.experience.demonstrations import add_previous
from trainers.experience.device import upload
from trainers.experience.scores import ScoreHistory
from trainers.experience.trajectory import Trajectories
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.rewards import DemonstrationSource

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    spec: BehaviorSpec
    settings: BehaviorSettings
    compute: Compute
    random: np.random.Generator
    demo_cache: DemonstrationCache = field(default_factory=DemonstrationCache)
    metrics: Metrics = field(default_factory=Metrics)
    scores: ScoreHistory = field(default_factory=ScoreHistory)
    #: What the parts must remember beside their tensors: attrs objects, saved with checkpoints.
    states: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.states.update({"progress": ProgressState(), "scores": self.scores})

    @cached_property
    def progress(self) -> Progress:
        return Progress(self.settings, self.states["progress"])

    def saved(self, name: str, state: T) -> T:
        """Have a part's state saved with checkpoints, and restored in place on resuming."""
        self.states[name] = state
        return state

    def state_dict(self) -> dict[str, Any]:
        def plain(_: object, __: object, value: Any) -> Any:
            return value.tolist() if isinstance(value, np.ndarray | torch.Tensor) else value

        return {
            name: attrs.asdict(state, recurse=False, value_serializer=plain)
            for name, state in self.states.items()
        }

    def load_state_dict(self, stored: Mapping[str, Any]) -> None:
        for name, state in self.states.items():
            loaded = cattrs.structure(stored.get(name, {}), type(state))
            for key, value in attrs.asdict(loaded, recurse=False).items():
                setattr(state, key, value)

    def demonstrations(self, source: DemonstrationSource) -> Trajectories:
        demonstrations = self.demo_cache.load(source, self.spec)
        if self.settings.network_settings.reads_previous:
            add_previous(demonstrations, self.spec.actions)
        return demonstrations

    def optimizer(self, *networks: object) -> Adam:
        """Its moments are stored in this order. What is not a network is passed over."""
        tuning = self.settings.hyperparameters
        trained = [p for n in networks if isinstance(n, torch.nn.Module) for p in n.parameters()]
        return Adam(trained, tuning.learning_rate, tuning.max_grad_norm)

    def mask(self, flags: Array) -> torch.Tensor:
        return upload(flags, self.device).float()

    @property
    def sequence_length(self) -> int:
        return self.settings.network_settings.sequence_length

    @property
    def device(self) -> torch.device:
        return self.compute.device

    @property
    def evaluation_rows(self) -> int:
        """How many rows to pass through a network at once when no gradient is needed."""
        return 128 if any(sensor.is_image for sensor in self.spec.observations) else 2048
