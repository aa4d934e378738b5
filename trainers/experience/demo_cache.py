"""The demonstrations and examples that settings name."""

from pathlib import Path

import numpy as np

from envs_api.demos.reader import DemoFile, demo_paths, open_demos
from envs_api.errors import TiltyardError
from envs_api.specs import ActionSpec, BehaviorSpec, split_name
from envs_api.steps import Array
from trainers.experience import keys
from trainers.experience.demonstrations import load_demonstrations
from trainers.experience.example_images import image_paths, load_images
from trainers.experience.trajectory import Trajectories
from trainers.settings.bundled import here_or_bundled
from trainers.settings.rewards import DemonstrationSource, DiscriminatorSettings
from trainers.settings.run import RunSettings


class DemonstrationCache:
    """Loads each source once, however many signals and learners name it."""

    def __init__(self) -> None:
        self._files: dict[tuple[str, ...], list[DemoFile]] = {}
        self._loaded: dict[tuple[object, ...], Trajectories] = {}

    def check_paths(self, settings: RunSettings) -> None:
        for behavior in settings.every_behavior():
            for source in (behavior.behavioral_cloning, *behavior.reward_signals.values()):
                if isinstance(source, DemonstrationSource):
                    demo_paths(_path(source))
                elif isinstance(source, DiscriminatorSettings):
                    _example_images(source)

    def describe(self, source: DemonstrationSource) -> tuple[str, BehaviorSpec]:
        """The behavior's name and spec, as the first file has them."""
        first = self._open(source)[0]
        return split_name(first.behavior)[0], first.spec

    def load(self, source: DemonstrationSource, spec: BehaviorSpec) -> Trajectories:
        files = self._open(source, spec.actions)
        for file in files:
            if difference := file.spec.difference_from(spec):
                raise TiltyardError(
                    f"The demonstration {file.path} has {difference} as the agent has. "
                    "Record it again with the agent as it is now."
                )
        if (key := (*_cache_key(source), source.demo_clip_actions)) not in self._loaded:
            self._loaded[key] = load_demonstrations(files, clip=source.demo_clip_actions)
        return self._loaded[key]

    def outcomes(self, source: DiscriminatorSettings, spec: BehaviorSpec) -> dict[int, Array]:
        """Examples of how episodes should end, by the number of the sensor that sees them."""
        if (source.sensor or 0) >= len(spec.observations):
            raise TiltyardError(
                f"The discriminator's sensor is {source.sensor}, but the agent has "
                f"{len(spec.observations)}, counted from 0."
            )
        if images := _example_images(source):
            return load_images(images, spec, source.sensor)
        rows = self.load(DemonstrationSource(demo_path=source.examples_path), spec).rows
        if not len(finals := np.flatnonzero(rows[keys.TERMINATED] | rows[keys.TRUNCATED]) + 1):
            raise TiltyardError(f"No episode ends in {source.examples_path}. Record whole ones.")
        sensors = range(len(spec.observations)) if source.sensor is None else [source.sensor]
        return {index: rows[keys.observation(index)][finals] for index in sensors}

    def _open(self, source: DemonstrationSource, agent: ActionSpec | None = None) -> list[DemoFile]:
        if (key := _cache_key(source)) not in self._files:
            self._files[key] = open_demos(
                _path(source), source.demo_pairing, source.demo_image_layout, agent
            )
        return self._files[key]


def _path(source: DemonstrationSource) -> Path:
    return here_or_bundled(Path(source.demo_path.replace("\\", "/")))  # as Windows spells it


def _example_images(source: DiscriminatorSettings) -> list[Path]:
    """Empty if the examples are demonstrations."""
    path = _path(DemonstrationSource(demo_path=source.examples_path))
    images = image_paths(path)
    if not (images or path.is_file() or any(path.glob("*.[dD][eE][mM][oO]"))):
        raise TiltyardError(
            f"There are no images or demonstrations in {path}. Check examples_path."
        )
    return images


def _cache_key(source: DemonstrationSource) -> tuple[str, ...]:
    return source.demo_path, source.demo_pairing, source.demo_image_layout
