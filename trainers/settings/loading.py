"""Layering: files in order, then `--set`, then flags."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import yaml

from trainers.settings import legacy
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.bundled import here_or_bundled
from trainers.settings.fields import settings_of
from trainers.settings.hyperparameters import HYPERPARAMETERS
from trainers.settings.run import EnvSettings, RunSettings
from trainers.settings.source import Section, SettingsError, merge, read_assignment, read_file
from trainers.settings.structure import AUTO, Structurer, unstructure

log = logging.getLogger(__name__)


def load_settings(
    sources: Sequence[Path | Mapping[str, Any]],
    assignments: Sequence[str] = (),
    flags: Mapping[str, Any] | None = None,
    *,
    deterministic: bool = False,
    auto: bool = False,
    preset: str | None = None,
    minutes: float | None = None,
    demos: str | None = None,
) -> RunSettings:
    """Resolve a configuration. With no source at all, every behavior gets the built-in defaults."""
    tree = Section(None if sources else {"default_settings": {}})
    complete: set[str] = set()
    for source in sources:
        layer = read_layer(source) if isinstance(source, Path) else source
        complete.update(n for n, b in _listed(layer).items() if type(b) is legacy.CompleteBehavior)
        tree = merge(tree, layer)
    overrides = Section()
    for text in assignments:
        assignment = read_assignment(text, _listed(tree))
        for name in _listed(assignment).keys() - _listed(tree).keys():
            if _listed(tree) and tree.get("default_settings") is None:
                raise SettingsError(
                    f"{assignment.place}: there is no behavior '{name}' to change. "
                    f"The configuration lists: {', '.join(_listed(tree))}."
                )
        overrides = merge(overrides, assignment)
    overrides = merge(overrides, flags or {})
    tree = merge(tree, overrides)

    everywhere: dict[str, Any] = {"auto": True} if auto or preset else {}
    everywhere |= {"preset": preset} if preset else {}
    everywhere |= {"network_settings": {"deterministic": True}} if deterministic else {}
    if minutes is not None:
        everywhere["early_stopping"] = Section({"max_minutes": minutes}, "--minutes")
    if demos is not None:
        everywhere["behavioral_cloning"] = Section({"demo_path": demos}, "--demos")
    _override_every_behavior(tree, everywhere)

    structurer = Structurer()
    _apply_default_settings(tree, structurer, skip=complete)
    settings = _resolve_resume(structurer.structure(tree, RunSettings), overrides)
    environment = settings.env_settings
    chosen = environment.base_port != EnvSettings().base_port
    chosen |= "base_port" in (overrides.get("env_settings") or ())
    given = {key for key, value in (tree.get("env_settings") or {}).items() if value is not None}
    environment = attrs.evolve(environment, base_port_was_chosen=chosen, stated=frozenset(given))
    return attrs.evolve(settings, env_settings=environment)


def read_layer(path: Path) -> Mapping[str, Any]:
    return legacy.upgrade(read_file(here_or_bundled(path)))


def to_yaml(settings: Any) -> str:
    data = unstructure(settings)
    if isinstance(settings, RunSettings) and (defaults := settings.default_settings):
        # Read back, each behavior is laid over the defaults, and must still mean the same.
        settled = [name for name, behavior in settings.behaviors.items() if not behavior.auto]
        for name, own in data["behaviors"].items():
            if "reward_signals" in own:
                removed = defaults.reward_signals.keys() - settings.behaviors[name].reward_signals
                own["reward_signals"] |= dict.fromkeys(sorted(removed), False)
        if defaults.auto:
            for name in settled:
                data["behaviors"][name] |= {"auto": False} | (
                    {"preset": None} if defaults.preset else {}
                )
        elif len(settled) < len(settings.behaviors):
            built_in = unstructure(BehaviorSettings())
            data["default_settings"] = _changes(data["default_settings"], built_in)
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each value as text, by its dotted key."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, str(value).lower() if isinstance(value, bool) else str(value)


def _changes(data: Any, base: Any) -> Any:
    if not (isinstance(data, dict) and isinstance(base, dict)):
        return data
    return {k: _changes(v, base.get(k)) for k, v in data.items() if v != base.get(k)}


def _listed(tree: Mapping[str, Any]) -> Mapping[str, Any]:
    behaviors = tree.get("behaviors")
    return behaviors if isinstance(behaviors, Mapping) else {}


def _override_every_behavior(tree: Section, layer: Mapping[str, Any]) -> None:
    def amended(own: Any) -> Any:
        return merge(own or {}, layer) if isinstance(own, Mapping | None) else own

    if layer and (listed := _listed(tree)):
        tree["behaviors"] = merge(listed, {name: amended(own) for name, own in listed.items()})
    if tree.get("default_settings") is not None or ("auto" in layer and not _listed(tree)):
        tree["default_settings"] = amended(tree.get("default_settings"))


def _apply_default_settings(tree: Section, structurer: Structurer, skip: set[str]) -> None:
    """As ML-Agents does, complete the defaults first and then lay each behavior over them."""
    stated = tree.get("default_settings")
    if stated is None:
        return
    with structurer.at(tree, "default_settings"):
        tree["default_settings"] = structurer.structure(stated, BehaviorSettings)
    completed = unstructure(tree["default_settings"])
    if not (listed := _listed(tree)):
        return
    tree["behaviors"] = behaviors = Section(listed)
    for name, own in listed.items():
        if name in skip or not isinstance(own, Mapping | None):
            continue
        base = completed
        trainer = str((own or {}).get("trainer_type", completed["trainer_type"])).lower()
        if trainer == AUTO or any(map((own or {}).get, ("auto", "preset"))):
            base = stated  # completed defaults would count as stated
        elif trainer != completed["trainer_type"] and trainer in HYPERPARAMETERS:
            # Another algorithm keeps its own defaults, and inherits only what it understands.
            shared = Section(stated.get("hyperparameters"))
            base = base | {"hyperparameters": shared.pick(settings_of(HYPERPARAMETERS[trainer]))}
            if "threaded" not in stated:
                base.pop("threaded", None)
        behaviors[name] = merge(base, own or {})


def _resolve_resume(settings: RunSettings, overrides: Section) -> RunSettings:
    """Leave at most one of resuming and initialising: the command line's, or else resuming."""
    start, typed = settings.checkpoint_settings, overrides.get("checkpoint_settings") or {}
    if start.train_model:
        log.warning("--train is obsolete: training is the default.")
    if start.load_model:
        log.warning("--load is obsolete, and is taken as --resume.")
        start = attrs.evolve(start, resume=True)
    is_typed = typed.keys() & {"resume", "load_model"}
    if start.force and typed.get("force"):
        inference = start.inference and "inference" in typed
        start = attrs.evolve(start, inference=inference)
        if not is_typed:
            start = attrs.evolve(start, resume=False, load_model=False)
        elif start.resume:
            log.warning("Resuming, so --force is not used.")
    if start.resume and start.initialize_from:
        if "initialize_from" in typed and not is_typed:
            start = attrs.evolve(start, resume=False, load_model=False)
        else:
            log.warning("Resuming, so initialize_from '%s' is not used.", start.initialize_from)
            start = attrs.evolve(start, initialize_from=None)
    return attrs.evolve(settings, checkpoint_settings=start)
