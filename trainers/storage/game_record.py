"""What a policy was trained on. It travels in checkpoints, and in the metadata of models."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import attrs
import onnx

from envs_api.adapters.options import Interface, Trained
from envs_api.errors import TiltyardError
from envs_api.opening import is_unity
from envs_api.specs import BehaviorSpec
from trainers.export.contract import GAME_KEY, implied_spec
from trainers.settings.python_games import read_wrappers
from trainers.settings.run import EnvSettings
from trainers.settings.structure import Structurer, unstructure
from trainers.storage.checkpoints import Checkpoint

VERSION = 1
#: The `env_settings` that say which game it is.
GAME_SETTINGS = (
    *("env_path", "env_args", "wrappers", "observation_keys"),
    *("action_bounds", "teams", "image_layout"),
)


@dataclass(frozen=True)
class GameRecord:
    behavior: str
    spec: BehaviorSpec
    #: None for a policy from before there were records. Its run's configuration stands in.
    settings: EnvSettings | None = None
    #: From `Pool.describe`: sensors, actions, mask, statistics, inner_wrappers and teams.
    found: Mapping[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """A player's path and arguments are left out, since its model goes to other people."""
        assert self.settings
        data = {} if is_unity(self.settings.env_path) else unstructure(self.settings)
        return {
            "version": VERSION,
            "behavior": self.behavior,
            "spec": self.spec.to_json(),
            "env_settings": {key: data[key] for key in GAME_SETTINGS if data.get(key)},
            **self.found,
        }

    @classmethod
    def from_json(cls, data: Any, source: object) -> "GameRecord":
        try:
            found = dict(json.loads(data) if isinstance(data, str) else data)
            if (version := found.pop("version")) > VERSION:
                raise TiltyardError(
                    f"{source} has a game record of version {version}, and this Tiltyard reads up "
                    f"to {VERSION}. Upgrade Tiltyard."
                )
            behavior, spec = str(found.pop("behavior")), BehaviorSpec.from_json(found.pop("spec"))
            stated = {k: v for k, v in found.pop("env_settings").items() if k in GAME_SETTINGS}
            wrappers = stated.pop("wrappers", ())  # whose texts must not be read as numbers again
            settings = Structurer().structure(stated, EnvSettings)
            listed: Any = read_wrappers(wrappers, from_python=True)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise TiltyardError(
                f"The game record in {source} is damaged. Export it again."
            ) from error
        return cls(behavior, spec, attrs.evolve(settings, wrappers=listed), found)

    @classmethod
    def of_checkpoint(cls, checkpoint: Checkpoint) -> "GameRecord | None":
        """None for one of ML-Agents'."""
        state = checkpoint.state
        if "game_record" in state:
            return cls.from_json(state["game_record"], checkpoint.path)
        return (
            cls(state["behavior"], BehaviorSpec.from_json(state["spec"]))
            if "spec" in state
            else None
        )

    @classmethod
    def of_model(cls, model: onnx.ModelProto, source: object) -> "GameRecord":
        stated = next((fact.value for fact in model.metadata_props if fact.key == GAME_KEY), None)
        return cls.from_json(stated, source) if stated else cls("", implied_spec(model))


def trained_on(records: Iterable[GameRecord], *, is_frozen: bool) -> Trained:
    """What a game must keep for all of these."""
    interfaces, found, is_old = {}, dict[str, Any](), False
    for record in records:
        actions = record.found.get("actions", ())
        interfaces[record.behavior] = Interface(record.spec.observations, actions)
        found, is_old = {**record.found, **found}, is_old or not record.settings
    return Trained(
        interfaces,
        found.get("statistics"),
        found.get("inner_wrappers"),
        is_frozen=is_frozen and bool(interfaces),
        is_folded="folded" in found,
        hides_clipped_bounds=is_old,
    )
