"""What releases promise to keep. `surface.txt` may gain names, and must never lose one.

`python -m tests.test_surface` prints it anew.
"""

import argparse
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from enum import StrEnum
from pathlib import Path
from typing import get_args

import attrs

import envs_api
import tiltyard
import trainers
from envs_api.scenes import SCENES
from envs_api.wrappers.game import Options
from tests.helpers import ROOT
from trainers.cli.main import COMMANDS
from trainers.settings.fields import settings_of
from trainers.settings.hyperparameters import HYPERPARAMETERS
from trainers.settings.network import ENCODERS
from trainers.settings.parameters import SAMPLER_SETTINGS
from trainers.settings.rewards import SIGNAL_SETTINGS
from trainers.settings.run import RunSettings


def exported():
    for package in (envs_api, tiltyard, trainers):
        found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        for name in (package.__name__, *(m.name for m in found if "__main__" not in m.name)):
            module = importlib.import_module(name)
            yield from (
                (name, item, getattr(module, item)) for item in getattr(module, "__all__", ())
            )


def parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        positional = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        yield f"{name}({parameter.name}{f' at {place}' * positional})"


def python_names():
    for module, name, value in exported():
        yield f"{module}.{name}"
        if inspect.isfunction(value):
            yield from parameters(f"{module}.{name}", value)
    yield from (f"a wrapper({option})" for option in Options.__annotations__)
    for method in ("act", "reset", "for_env"):
        yield from parameters(f"Policy.{method}", getattr(trainers.Policy, method))


def flags(command, parser):
    yield command
    for action in parser._actions:
        yield from (f"{command} {flag}" for flag in action.option_strings if flag != "-h")
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from flags(f"{command} {name}", subparser)


def keys_of(kind, seen):
    for part in (kind, *get_args(kind)):
        if get_args(part) and part is not kind:
            yield from keys_of(part, seen)
        elif isinstance(part, type) and issubclass(part, StrEnum):
            yield from (f"choice {value}" for value in part)
        elif isinstance(part, type) and attrs.has(part) and part not in seen:
            seen.add(part)
            for key, field in settings_of(part).items():
                yield f"setting {part.__name__}.{key}"
                yield from keys_of(field.type, seen)


def surface():
    lines, seen = set(python_names()), set()
    for command in COMMANDS:
        importlib.import_module(f"trainers.cli.{command}").add_arguments(
            parser := argparse.ArgumentParser()
        )
        lines |= set(flags(f"tiltyard {command}", parser))
    lines |= set(keys_of(RunSettings, seen))
    for kinds in (HYPERPARAMETERS.built_in, SIGNAL_SETTINGS.built_in, SAMPLER_SETTINGS):
        lines |= {f"choice {name}" for name in kinds}
        lines |= {line for kind in kinds.values() for line in keys_of(kind, seen)}
    lines |= {f"choice {name}" for name in ENCODERS.built_in} | {f"scene {name}" for name in SCENES}
    grouped = {}
    for line in sorted(lines):
        head, member = re.fullmatch(
            r"(.*?)((?: -|\(|(?<=choice) |(?<=scene) |\.(?!.*[.(])).*|)", line
        ).groups()
        grouped.setdefault(head, []).append(member.strip(" .()"))
    return "".join(
        f"{head}: {', '.join(filter(None, members))}\n" for head, members in grouped.items()
    )


def test_the_public_surface_is_the_one_on_record():
    assert surface() == Path(__file__).with_name("surface.txt").read_text()


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    names = [name for _, name, _ in exported()]
    assert (
        len(names) > 25 and [name for name in names if not re.search(rf"\b{name}\b", manual)] == []
    )


def test_environments_and_settings_load_without_torch():
    modules = "tiltyard.demos, tiltyard.wrappers, envs_api.opening, trainers.cli.learn"
    check = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


if __name__ == "__main__":
    print(surface(), end="")
