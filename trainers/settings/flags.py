"""Which command-line flag sets which setting."""

from trainers.settings.fields import settings_of
from trainers.settings.run import CheckpointSettings, EngineSettings, EnvSettings, TorchSettings

FLAG_SECTIONS = {
    "checkpoint_settings": CheckpointSettings,
    "env_settings": EnvSettings,
    "engine_settings": EngineSettings,
    "torch_settings": TorchSettings,
}
_IRREGULAR = {
    "env_path": "--env",
    "load_model": "--load",
    "train_model": "--train",
    "device": "--torch-device",
    "threads": "--torch-threads",
}

#: The flag of each (section, key). Flags can only switch things on, so `fast_path` has none.
FLAGS = {
    (section, key): _IRREGULAR.get(key, "--" + key.replace("_", "-"))
    for section, cls in FLAG_SECTIONS.items()
    for key, field in settings_of(cls).items()
    if field.default is not True
}
