"""Train agents from a YAML file. Takes every flag of mlagents-learn."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from trainers.cli.playing import positive
from trainers.settings.fields import About, settings_of
from trainers.settings.flags import FLAG_SECTIONS, FLAGS
from trainers.settings.loading import load_settings, to_yaml
from trainers.settings.presets import PRESETS
from trainers.settings.run import RunSettings
from trainers.settings.source import Section, merge, nest
from trainers.storage.configuration import continues_stored_run

log = logging.getLogger(__name__)


def add_settings_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("configs", nargs="*", type=Path, metavar="CONFIG", help="later files override earlier")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="override one setting")
    add("--auto", action="store_true", help="choose every setting that is not stated")
    add("--preset", choices=PRESETS, help="--auto, from this preset")
    add("--minutes", type=float, metavar="N", help="stop after this long")
    add("--demos", metavar="PATH", help="every behavior's behavioral_cloning.demo_path")
    add("--deterministic", action="store_true", help="always take the most likely action")
    add("--debug", action="store_true", help="show tracebacks and the players' own output")
    add("--torch", "--tensorflow", dest="framework", action="store_true", help=argparse.SUPPRESS)
    groups = {section: parser.add_argument_group(section) for section in FLAG_SECTIONS}
    for (section, key), flag in FLAGS.items():
        field = settings_of(FLAG_SECTIONS[section])[key]
        options = {
            "dest": key,
            "default": None,
            "help": field.metadata[About].help.replace("`", ""),
        }
        if field.type is bool:
            options["action"] = "store_true"
        elif key == "env_args":
            options["nargs"] = argparse.REMAINDER
        elif field.default == ():
            options |= {"nargs": "+", "action": "extend", "metavar": "NAME"}
        elif field.type in (int, float):
            options |= {"type": field.type, "metavar": "N"}
        groups[section].add_argument(flag, **options)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings_arguments(parser)
    parser.add_argument(
        "--seeds", type=positive(int), metavar="N", help="train N runs, a seed each"
    )
    parser.add_argument("--print-config", action="store_true", help="print the settings and exit")


def resolve_settings(arguments: argparse.Namespace, overrides: Sequence[str] = ()) -> RunSettings:
    if arguments.framework and not overrides:
        log.warning("--torch and --tensorflow are obsolete, and are ignored.")
    flags = Section({"debug": True} if arguments.debug else None)
    for (section, key), flag in FLAGS.items():
        if (value := getattr(arguments, key)) is not None:
            flags = merge(flags, nest([section, key], value, flag))
    settings = load_settings(
        arguments.configs,
        [*arguments.set, *overrides],
        flags,
        deterministic=arguments.deterministic,
        auto=arguments.auto,
        preset=arguments.preset,
        minutes=arguments.minutes,
        demos=arguments.demos,
    )
    arguments.debug = settings.debug
    return settings


def run(arguments: argparse.Namespace) -> None:
    settings = resolve_settings(arguments)
    if not (arguments.configs or arguments.auto) and continues_stored_run(settings):
        arguments.auto = True
        settings = resolve_settings(arguments)
    if arguments.print_config:
        print(to_yaml(settings), end="")
        return
    if not (arguments.configs or any(behavior.auto for behavior in settings.every_behavior())):
        log.warning(
            "With no configuration, behaviors get the defaults. --auto chooses better ones."
        )

    from trainers.experiments.seeds import train_seeds
    from trainers.runtime.hardware import keep_freed_memory
    from trainers.runtime.session import run_session

    keep_freed_memory()  # this affects the whole process, so it is the command's to choose
    if arguments.seeds:
        train_seeds(settings, arguments.seeds)
    else:
        run_session(settings)
