"""What is taken from a run's configuration.yaml when the user has not given it."""

import logging
from pathlib import Path

from envs_api.errors import TiltyardError
from trainers.settings.fields import settings_of
from trainers.settings.loading import load_settings, read_layer
from trainers.settings.run import EnvSettings, RunSettings
from trainers.storage.layout import CONFIGURATION, seed_runs

log = logging.getLogger(__name__)


def stored_section(run: Path, name: str) -> RunSettings:
    """Just one section, since the others may be a fork's, or cut short."""
    try:
        section = read_layer(run / CONFIGURATION).get(name)
        if name == "env_settings" and isinstance(section, dict):
            section = {key: section[key] for key in settings_of(EnvSettings) if key in section}
        return load_settings([{name: section}])
    except TiltyardError as error:
        log.warning("The run's %s are not used. %s", name, error)
        return RunSettings()


def continues_stored_run(settings: RunSettings) -> bool:
    """With no file given, such a run keeps its stored settings but for what is stated."""
    start = settings.checkpoint_settings
    folders = [start.folder, *seed_runs(start.folder)]
    return (start.resume or start.inference) and any((f / CONFIGURATION).is_file() for f in folders)
