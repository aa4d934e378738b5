"""The presets of `auto`, which are the YAML files in this folder.

Each has ordinary `settings`, and more `when` the game has a trait. It `extends` another.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from trainers.settings.source import merge

FOLDER, COMMON = Path(__file__).parent, "common"
PRESETS = sorted({path.stem for path in FOLDER.glob("*.yaml")} - {COMMON})


def read_preset(name: str, traits: Collection[str] = ()) -> dict[str, Any]:
    preset = yaml.safe_load((FOLDER / f"{name}.yaml").read_bytes())
    settings = read_preset(preset["extends"], traits) if "extends" in preset else {}
    settings = merge(settings, preset["settings"])
    for trait, more in preset.get("when", {}).items():
        settings = merge(settings, more) if trait in traits else settings
    return settings


def trainer_of(name: str) -> str:
    return str(read_preset(name)["trainer_type"])
