"""The `tiltyard` and `learn` commands: dispatch, logging and exit status."""

import argparse
import importlib
import io
import logging
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import NoReturn

from envs_api.errors import TiltyardError, blame_user_code

# Each is a module here with `add_arguments(parser)` and `run(arguments)`.
COMMANDS = {
    "learn": "train agents from a YAML file",
    "demo": "record, inspect, replay and edit demonstrations",
    "eval": "playtest a model, or play two against each other",
    "ladder": "rate several models against each other",
    "export": "write the .onnx model of a checkpoint, at any skill",
    "info": "say where a model came from",
    "sweep": "search for better settings",
    "report": "compare runs on one web page",
    "doctor": "check the install, and a configuration or player",
    "scene": "run a built-in scene as a Unity player",
}
_UNITY_SWITCHES = ("-nographics", "-batchmode")
_UNITY_OPTIONS = ("--mlagents-port", "-logFile")


def tiltyard(argv: Sequence[str] | None = None) -> int:
    words = _command_first(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="tiltyard", description="Train game agents.")
    _add_version(parser)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose, add_help=False)
    command = parser.parse_args(words[:1]).command
    return _run(command, words[1:], f"tiltyard {command}")


def learn(argv: Sequence[str] | None = None) -> int:
    return _run("learn", sys.argv[1:] if argv is None else argv, "learn")


def _add_version(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--version", action="version", version=f"tiltyard {version('tiltyard')}")


def _unless_reported(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's writer thread dies aloud on a full disk, of which the run warns by itself."""
    if not isinstance(failure.exc_value, OSError):
        threading.__excepthook__(failure)


def _exit_after(command: Callable[[], int]) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows would redirect it in a local code page
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    threading.excepthook = _unless_reported
    status = command()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # one more Ctrl+C must not spoil a clean exit
    sys.exit(status)


def tiltyard_script() -> NoReturn:
    _exit_after(tiltyard)


def learn_script() -> NoReturn:
    _exit_after(learn)


def _command_first(argv: Sequence[str]) -> list[str]:
    """A trainer that launches us as a player puts Unity's arguments before the user's."""
    start = 0
    while start < len(argv) and argv[start] in _UNITY_SWITCHES + _UNITY_OPTIONS:
        start += 1 if argv[start] in _UNITY_SWITCHES else 2
    return [*argv[start:], *argv[:start]]


def _run(command: str, argv: Sequence[str], program: str) -> int:
    module = importlib.import_module(f"trainers.cli.{command}")
    parser = argparse.ArgumentParser(prog=program, description=module.__doc__)
    module.add_arguments(parser)
    if program == "learn":
        _add_version(parser)
    arguments = parser.parse_args(argv)
    _configure_logging(keep_stdout_clean=getattr(arguments, "json", False))
    try:
        return int(module.run(arguments) or 0)
    except KeyboardInterrupt:
        if command in ("learn", "scene"):  # for these, stopping is a normal way to end
            return 0
        print("[ERROR] Stopped before it was done.", file=sys.stderr)
        return 1
    except Exception as error:
        message = blame_user_code(error)
        if not message and isinstance(error, TiltyardError | OSError):
            message = str(error)
        if getattr(arguments, "debug", False) or not message:
            raise
        print(f"[ERROR] {message}", file=sys.stderr)
        return 1


class _Console(logging.Handler):
    """Progress to stdout and warnings to stderr, whichever streams those are at the moment."""

    stderr_from = logging.WARNING

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if record.levelno >= self.stderr_from else sys.stdout
        with suppress(OSError):  # a closed pipe or a full log must not cost the run its last save
            print(f"[{record.levelname}] {record.getMessage()}", file=stream, flush=True)


_CONSOLE = _Console()


def _configure_logging(*, keep_stdout_clean: bool) -> None:
    _CONSOLE.stderr_from = logging.INFO if keep_stdout_clean else logging.WARNING
    for package in ("envs_api", "trainers"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.addHandler(_CONSOLE)
