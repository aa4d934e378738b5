"""The game that stored policies were trained on. A stranger's must not choose what code runs."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import attrs

from envs_api.adapters.options import parse_keywords
from envs_api.errors import TiltyardError
from envs_api.importing import allowed_packages, import_named, module_name, only_named
from envs_api.opening import is_python, is_unity
from trainers.settings.run import EnvSettings
from trainers.storage.configuration import stored_section
from trainers.storage.game_record import GAME_SETTINGS, GameRecord, trained_on

log = logging.getLogger(__name__)

_WELL_KNOWN = re.compile(
    r"scene:\w+|gym:[\w/-]+-v\d+|pettingzoo:(\w+/\w+-v\d+|(mpe2|pettingzoo\.\w+)\.\w+_v\d+)"
)
_WRAPPER_MODULES = "minigrid.wrappers", "supersuit"


def recorded_settings(records: Sequence[GameRecord], run: Path | None) -> EnvSettings:
    """`run` is the folder that they are in, for those that have none of their own."""
    if own := next((record.settings for record in records if record.settings), None):
        return own
    return stored_section(run, "env_settings").env_settings if run else EnvSettings()


def as_recorded(
    stated: EnvSettings,
    records: Sequence[GameRecord],
    run: Path | None,
    imports: Collection[Any] = (),
    *,
    is_frozen: bool,
) -> EnvSettings:
    """The recorded game, but for what the user has `stated`. Every command opens this."""
    recorded = recorded_settings(records, run)
    path = stated.env_path or recorded.env_path
    if not (stated.env_path or is_unity(path) or _WELL_KNOWN.fullmatch(path or "")):
        raise TiltyardError(
            f"The run played {path}, whose code is loaded only if you name it. Give the game as "
            "--env, or from Python as `env`."
        )
    if is_unity(path):
        return stated
    is_same = _plain(path) == _plain(recorded.env_path)
    if not is_python(path):
        arguments = recorded.env_args if is_same and not is_frozen else None  # a scene's size
        return attrs.evolve(stated, env_path=path, env_args=stated.env_args or arguments)
    trained = trained_on(records, is_frozen=is_frozen)
    if not is_python(recorded.env_path):
        return attrs.evolve(stated, trained=trained)
    if is_same and records:  # or the search for them could end otherwise
        trained = replace(trained, teams=records[0].found.get("teams", ()))
    kept = {key: getattr(recorded, key) for key in GAME_SETTINGS if key not in stated.stated}
    kept |= {"env_path": path, "env_args": _arguments(stated, recorded, is_same=is_same)}
    if "wrappers" in kept:
        kept["wrappers"] = _wrappers(stated, recorded, imports)
    settings = attrs.evolve(stated, **kept)
    if {"wrappers", "action_bounds"} & stated.stated & differences(recorded, settings).keys():
        trained = replace(trained.without_ranges(), hides_clipped_bounds=False)
    return attrs.evolve(settings, trained=trained)


def _arguments(stated: EnvSettings, recorded: EnvSettings, *, is_same: bool) -> Any:
    if stated.is_instance or not recorded.env_args:
        return stated.env_args
    if not is_same:
        log.warning("The run's env_args are not used, since they are for %s.", recorded.env_path)
        return stated.env_args
    given = parse_keywords(own := stated.env_args or ())
    return *(word for word in recorded.env_args if word.partition("=")[0] not in given), *own


def _wrappers(stated: EnvSettings, recorded: EnvSettings, imports: Collection[Any]) -> Any:
    with only_named(named := named_modules(stated.env_path, imports)):
        wrappers = harmless_wrappers(recorded.wrappers, named)
    if not stated.is_instance:
        return wrappers

    from envs_api.adapters.wrapper_replay import missing_wrappers  # slow to import

    return missing_wrappers(stated.env_object, wrappers)


def differences(before: EnvSettings, now: EnvSettings) -> dict[str, tuple[Any, Any]]:
    def meaning(settings: EnvSettings, key: str) -> Any:
        value = getattr(settings, key)
        if key == "env_args" and is_python(settings.env_path):
            return parse_keywords(value or ())
        return _plain(value) if key == "env_path" else value or None

    changed = (key for key in GAME_SETTINGS if meaning(before, key) != meaning(now, key))
    return {key: (getattr(before, key), getattr(now, key)) for key in changed}


def named_modules(path: str | None, imports: Collection[Any]) -> list[Any]:
    """Whoever names a game has named its module."""
    return [*(path or "").split(":")[1:2], *imports]


def harmless_wrappers(wrappers: Sequence[dict[str, Any]], named: Collection[Any]) -> Any:
    """Those of a run that may be applied: from modules that are allowed, and writing no files."""
    from gymnasium.wrappers import RecordVideo  # slow to import

    kept = []
    for wrapper in wrappers:
        module, _, name = (whole := next(iter(wrapper))).rpartition(":")
        is_known = module in _WRAPPER_MODULES and name.isidentifier()
        if module and module not in named and not is_known:
            raise TiltyardError(
                f"The run has a wrapper from {module}, whose code is loaded only if you name it. "
                f"Add --import {module}, or from Python imports=['{module}']. To train on, state "
                "env_settings.wrappers again."
            )
        found = import_named(whole) if module else None
        if name == "RecordVideo" or (isinstance(found, type) and issubclass(found, RecordVideo)):
            log.info("The run's wrapper %s writes files, and is left out.", name)
        elif module and (home := _foreign_home(found, [module, *named])):
            raise TiltyardError(
                f"The run's wrapper {whole} is code from {home}, which is run only if you "
                f"name it. Add --import {home}, if you trust the run with it."
            )
        else:
            kept.append(wrapper)
    return tuple(kept)


def _foreign_home(found: Any, named: Sequence[Any]) -> str | None:
    """Or else a run could call whatever an allowed module has imported from a library."""
    home = getattr(getattr(found, "func", found), "__module__", None) or "builtins"
    packages = {module_name(name).partition(".")[0] for name in named if isinstance(name, str)}
    is_allowed = home.partition(".")[0] in packages | allowed_packages
    return None if is_allowed or home.startswith("gymnasium.wrappers.") else home


def _plain(path: str | None) -> str:
    return re.sub(r"[/\\]", ".", (path or "").replace(".py:", ":"))
