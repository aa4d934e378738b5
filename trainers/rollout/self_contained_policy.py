"""Playing a self-contained model."""

from collections.abc import Mapping

import numpy as np
import onnx

from envs_api.adapters.action_parts import ActionParts
from envs_api.adapters.layers import MASK
from envs_api.adapters.sensors import Sensor
from envs_api.adapters.space_records import leaf_from
from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec, ImageLayout, split_name
from envs_api.steps import Array, Steps
from trainers.experience import keys
from trainers.export.contract import PREVIOUS_INPUT
from trainers.export.self_contained import input_name, output_name
from trainers.networks.actor import NEXT_MEMORY
from trainers.rollout.model_session import ModelSession
from trainers.storage.game_record import GameRecord


class SelfContainedPolicy:
    """Plays in the game without the wrappers that the model has taken the place of."""

    def __init__(
        self, model: onnx.ModelProto, source: object, *, deterministic: bool, seed: int = 0
    ) -> None:
        record, self._source = GameRecord.of_model(model, source), source
        if not record.settings:
            raise TiltyardError(
                f"{source} is self-contained, and does not record its game. Name its run, or "
                "export it again."
            )
        found, self.spec = record.found, record.spec
        self._sensors = [
            Sensor(
                tuple(each["path"]),
                leaf_from(each["space"]),
                ImageLayout.HWC if each["channels_last"] else ImageLayout.CHW,
                sensor,
            )
            for each, sensor in zip(found["sensors"], self.spec.observations, strict=True)
        ]
        leaves = [(tuple(each["path"]), leaf_from(each["space"])) for each in found["actions"]]
        self.actions = ActionParts(leaves, found["actions"])
        self._session = ModelSession(model, source, seed)
        inputs = self._session.inputs
        self.memory_size = inputs.get("recurrent_in", [0])[-1]
        self.reads_previous = PREVIOUS_INPUT in inputs
        kind = "action" if deterministic else "sampled_action"
        self._outputs = [output_name(kind, path) for path, _ in leaves]

    def reseed(self, seed: int) -> None:
        self._session.reseed(seed)

    def fitted_to(self, behavior: str, spec: BehaviorSpec) -> "SelfContainedPolicy":
        if difference := self.spec.difference_from(spec):
            raise TiltyardError(
                f"{self._source} has {difference} as '{split_name(behavior)[0]}' has."
            )
        return self

    def __call__(
        self, steps: Steps, memory: Array, previous: Array | None = None
    ) -> Mapping[str, Array]:
        known = {
            MASK: steps.action_mask.astype(np.int8),
            "recurrent_in": memory[:, None],
            PREVIOUS_INPUT: previous,
        }
        for sensor, column in zip(self._sensors, steps.observations, strict=True):
            if sensor.spec.dtype == "uint8" and column.dtype != np.uint8:
                column = np.rint(255 * column)
            known[input_name(sensor)] = np.array(sensor.members(column), sensor.space.dtype)
        if MASK not in self._session.inputs and not steps.action_mask.all():
            raise TiltyardError(
                f"The game masks actions, but {self._source} takes no {MASK}. Export it again."
            )
        outputs = [*self._outputs, *["recurrent_out"] * bool(self.memory_size)]
        results = self._session.run(outputs, known)
        columns = {NEXT_MEMORY: results.pop()[:, 0]} if self.memory_size else {}
        actions = self.actions.normalized(self.actions.joined(results))
        return columns | {keys.CONTINUOUS: actions.continuous, keys.DISCRETE: actions.discrete}
