"""A run plays the game of the policies that it loads, unless the user says otherwise."""

import logging
from itertools import count
from pathlib import Path

import attrs

from envs_api.adapters.options import Workers
from envs_api.errors import TiltyardError, quietly
from envs_api.importing import only_named
from envs_api.opening import is_python, is_unity
from trainers.rollout.games import open_games
from trainers.rollout.recorded_game import as_recorded, differences, recorded_settings
from trainers.rollout.saved_actors import find_run
from trainers.settings.run import RunSettings
from trainers.settings.structure import unstructure
from trainers.storage.configuration import stored_section
from trainers.storage.folder import RunFolder
from trainers.storage.game_record import VERSION, trained_on
from trainers.storage.layout import CONFIGURATION
from trainers.storage.starting import StartingPoints

log = logging.getLogger(__name__)


def continuing(
    settings: RunSettings, starts: StartingPoints, folder: RunFolder | None
) -> RunSettings:
    """`folder` is None in inference."""
    stated, run, records = (
        settings.env_settings,
        settings.checkpoint_settings.folder,
        starts.own_records,
    )
    if not records:
        trained = trained_on(starts.initial_records, is_frozen=not folder)
        trained = trained.without_ranges() if folder else trained
        return settings.with_env(trained=trained) if is_python(stated.env_path) else settings
    stored = run if (run / CONFIGURATION).is_file() else None
    before = recorded_settings(records, stored)
    now = as_recorded(stated, records, stored, is_frozen=not folder)
    changes = {} if is_unity(now.env_path) else differences(before, now)
    if folder and changes:
        name = _unused_name(folder)
        earlier = {key: unstructure(old) for key, (old, _) in changes.items()}
        kept = [record.to_json() for record in records if record.settings]
        folder.write_log(name, {"version": VERSION, "changed": earlier, "records": kept})
        said = [f"{key} from {_words(old)} to {_words(new)}" for key, (old, new) in changes.items()]
        log.warning(
            "The game has changed: %s. %s keeps the earlier one.",
            "; ".join(said),
            folder.logs / name,
        )
    settings = attrs.evolve(settings, env_settings=now)
    if stored and folder and "against" not in stated.stated:
        settings = settings.with_env(against=_earlier_opponents(stored, settings))
    if not stated.env_path and is_python(now.env_path):
        # Whatever this game imports must be installed, since the user has named none of it.
        with only_named(()), quietly():
            open_games(settings.with_env(num_envs=1, workers=Workers.NONE), 0, None).close()
    is_bare = not settings.behaviors and settings.for_behavior("").auto
    if stored and is_bare and not settings.environment_parameters:
        lessons = stored_section(stored, "environment_parameters").environment_parameters
        settings = attrs.evolve(settings, environment_parameters=lessons)
    return settings


def _earlier_opponents(run: Path, settings: RunSettings) -> tuple[str, ...]:
    opponents = stored_section(run, "env_settings").env_settings.against
    results = Path(settings.checkpoint_settings.results_dir)
    for script in (each for each in opponents if ":" in each and not find_run(each, results)):
        raise TiltyardError(
            f"The run played against {script}, whose code is loaded only if you name it. Add "
            f"--against {' '.join(opponents)}."
        )
    return opponents


def _unused_name(folder: RunFolder) -> str:
    names = (f"earlier_game_{number}.json" for number in count(1))
    return next(name for name in names if not (folder.logs / name).exists())


def _words(value: object) -> str:
    return str(unstructure(value) or "none")
