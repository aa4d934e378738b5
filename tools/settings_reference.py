"""Writes the settings reference: `python -m tools.settings_reference docs/settings.md`."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Any

import attrs

from trainers.settings.behavior import (
    BehaviorSettings,
    EvaluationSettings,
    SelfPlaySettings,
    StoppingSettings,
)
from trainers.settings.fields import REQUIRED, About, settings_of
from trainers.settings.flags import FLAG_SECTIONS, FLAGS
from trainers.settings.hyperparameters import HYPERPARAMETERS
from trainers.settings.network import MemorySettings, NetworkSettings
from trainers.settings.parameters import SAMPLER_SETTINGS, CompletionCriteria, Lesson
from trainers.settings.rewards import SIGNAL_SETTINGS, CloningSettings
from trainers.settings.run import RunSettings
from trainers.settings.sweep import Range, SweepSettings

_INTRODUCTION = """# Settings

<!-- Generated from the settings classes: python -m tools.settings_reference docs/settings.md -->

```
learn CONFIG [MORE.yaml ...] --run-id NAME [--set dotted.key=value ...] [--print-config] [flags]
```

Later files override earlier ones, then `--set`, then flags. Sections merge; lists and values are
replaced. `--print-config` shows the result and exits. `--deterministic` sets `deterministic` for
every behavior. A † marks a setting that ML-Agents does not have; nor does it have the
trainer types beyond ppo, sac and poca, or the discriminator signal.
"""


def _sections() -> Iterator[tuple[str, type]]:
    yield "The top level", RunSettings
    yield "A behavior", BehaviorSettings
    yield "`network_settings`", NetworkSettings
    yield "`network_settings.memory`", MemorySettings
    yield "`early_stopping`", StoppingSettings
    yield "`evaluation`", EvaluationSettings
    yield "`behavioral_cloning`", CloningSettings
    yield "`self_play`", SelfPlaySettings
    yield from ((f"`sampler_parameters` of {name}", cls) for name, cls in SAMPLER_SETTINGS.items())
    yield "A lesson of a `curriculum`", Lesson
    yield "`completion_criteria`", CompletionCriteria
    yield from ((f"`{name}`", cls) for name, cls in FLAG_SECTIONS.items())
    yield "`sweep`", SweepSettings
    yield "A range of `sweep.parameters`", Range


def _default(value: Any) -> str:
    if value is REQUIRED:
        return "required"
    if isinstance(value, attrs.Factory):  # type: ignore[arg-type]
        return ""
    text = "null" if value is None else str(value).lower()
    return f"`{text.replace('(', '[').replace(',)', ']').replace(')', ']')}`"


def _table(title: str, kinds: Mapping[str, type]) -> Iterator[str]:
    """One section, which may have several kinds. A setting stands once, with all its defaults."""
    yield from (f"## {title}\n", "| Setting | Default | Meaning |", "|---|---|---|")
    for key in dict.fromkeys(key for cls in kinds.values() for key in settings_of(cls)):
        fields = {name: f for name, cls in kinds.items() if (f := settings_of(cls).get(key))}
        by_default = defaultdict(list)
        for kind, field in fields.items():
            by_default[_default(field.default)].append(kind)
        defaults = "; ".join(
            default if len(names) == len(kinds) else f"{default} for {', '.join(names)}"
            for default, names in by_default.items()
        )
        field = next(iter(fields.values()))
        about: About = field.metadata[About]
        flag = FLAGS.get((title.strip("`"), key))
        name = f"`{key}`{' †' * about.ours}" + (f", `{flag}`" if flag else "")
        meaning = about.help
        if isinstance(field.type, type) and issubclass(field.type, StrEnum):
            meaning += f" One of: {', '.join(field.type)}."
        yield f"| {name} | {defaults} | {meaning} |"
    yield ""


def render() -> str:
    tables = [_table(title, {"": cls}) for title, cls in _sections()]
    tables[2:2] = [
        _table("`hyperparameters`", HYPERPARAMETERS.built_in),
        _table("A signal of `reward_signals`", SIGNAL_SETTINGS.built_in),
    ]
    return "\n".join(chain([_INTRODUCTION], *tables))


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(render(), encoding="utf-8", newline="\n")
