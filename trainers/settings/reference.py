"""Writes the settings reference: `python -m trainers.settings.reference docs/settings.md`."""

import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any

import attrs

from trainers.settings.behavior import BehaviorSettings, SelfPlaySettings
from trainers.settings.fields import REQUIRED, About, settings_of
from trainers.settings.flags import FLAG_SECTIONS, FLAGS
from trainers.settings.hyperparameters import HYPERPARAMETERS
from trainers.settings.network import MemorySettings, NetworkSettings
from trainers.settings.parameters import SAMPLER_SETTINGS, CompletionCriteria, Lesson
from trainers.settings.rewards import SIGNAL_SETTINGS, CloningSettings
from trainers.settings.run import RunSettings

_INTRODUCTION = """# Settings

<!-- Generated from the settings classes: python -m trainers.settings.reference docs/settings.md -->

```
learn CONFIG [MORE.yaml ...] --run-id NAME [--set dotted.key=value ...] [--print-config] [flags]
```

Later files override earlier ones, then `--set`, then flags. Sections merge; lists and values are
replaced. `--print-config` shows the result and exits. `--deterministic` sets `deterministic` for
every behavior. A † marks a setting that ML-Agents does not have.
"""


def _sections() -> Iterator[tuple[str, type]]:
    yield "The top level", RunSettings
    yield "A behavior", BehaviorSettings
    yield from ((f"`hyperparameters` of {name}", cls) for name, cls in HYPERPARAMETERS.items())
    yield "`network_settings`", NetworkSettings
    yield "`network_settings.memory`", MemorySettings
    yield from ((f"`reward_signals.{name}`", cls) for name, cls in SIGNAL_SETTINGS.items())
    yield "`behavioral_cloning`", CloningSettings
    yield "`self_play`", SelfPlaySettings
    yield from ((f"`sampler_parameters` of {name}", cls) for name, cls in SAMPLER_SETTINGS.items())
    yield "A lesson of a `curriculum`", Lesson
    yield "`completion_criteria`", CompletionCriteria
    yield from ((f"`{name}`", cls) for name, cls in FLAG_SECTIONS.items())


def _default(value: Any) -> str:
    if value is REQUIRED:
        return "required"
    if isinstance(value, attrs.Factory):  # type: ignore[arg-type]
        return ""
    text = "null" if value is None else str(value).lower()
    return f"`{text.replace('(', '[').replace(',)', ']').replace(')', ']')}`"


def render() -> str:
    lines = [_INTRODUCTION]
    for title, cls in _sections():
        lines += [f"## {title}\n", "| Setting | Default | Meaning |", "|---|---|---|"]
        for key, field in settings_of(cls).items():
            about: About = field.metadata[About]
            flag = FLAGS.get((title.strip("`"), key))
            name = f"`{key}`{' †' * about.ours}" + (f", `{flag}`" if flag else "")
            meaning = about.help
            if isinstance(field.type, type) and issubclass(field.type, StrEnum):
                meaning += f" One of: {', '.join(field.type)}."
            lines.append(f"| {name} | {_default(field.default)} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(render(), encoding="utf-8", newline="\n")
