"""Finding and running a built player."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from threading import Thread

from envs_api.errors import TiltyardError
from envs_api.processes import OWN_GROUP, end_with_this_process, kill_family

_SUFFIXES = (".app", ".exe", ".x86_64", ".x86")
_LOG_TAIL_BYTES, _LOG_TAIL_LINES = 4096, 10


def find_executable(path: str, platform: str = sys.platform) -> Path:
    """The program that `--env path` means, by ML-Agents' rules and then on the PATH."""
    given = Path(path.strip()).expanduser().absolute()
    stem = given.with_suffix("") if given.suffix in _SUFFIXES else given
    for candidate in (*_candidates(stem, platform), given):
        if candidate.is_file():
            if platform != "win32" and not os.access(candidate, os.X_OK):
                raise TiltyardError(f"{candidate} is not executable. Run: chmod +x '{candidate}'")
            return candidate
    if on_path := shutil.which(path):
        return Path(on_path)
    raise TiltyardError(
        f"There is no player at '{path}'. Give --env a build's executable, scene:NAME, gym:ID or "
        "pettingzoo:MODULE, or leave it out to train in the Unity Editor."
    )


def _candidates(stem: Path, platform: str) -> Iterator[Path]:
    if platform == "darwin":
        folder = Path(f"{stem}.app", "Contents", "MacOS")
        yield from (folder / stem.name, *sorted(folder.glob("[!.]*")))
    elif platform == "win32":
        yield Path(f"{stem}.exe")
        yield from (p for p in sorted(stem.glob("*.exe")) if "UnityCrashHandler" not in p.name)
    else:
        yield from (Path(f"{stem}.x86_64"), Path(f"{stem}.x86"), stem)


def player_arguments(
    port: int, *, headless: bool, log_file: Path | None, extra: Sequence[str]
) -> list[str]:
    arguments = ["-nographics", "-batchmode"] if headless else []
    arguments += ["--mlagents-port", str(port)]
    if log_file and "-logfile" not in (argument.lower() for argument in extra):
        arguments += ["-logFile", str(log_file.absolute())]
    return [*arguments, *extra]


class PlayerProcess:
    """A running player. `on_exit` is called from another thread when it ends."""

    def __init__(
        self, command: Sequence[str], on_exit: Callable[["PlayerProcess"], None], *, show: bool
    ) -> None:
        output = None if show else subprocess.DEVNULL
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | _exempt_localhost_from_proxies(),
                **OWN_GROUP,
            )
        except OSError as error:
            raise TiltyardError(
                f"Could not start {command[0]}: {error.strerror}. Is it built for this system?"
            ) from error
        end_with_this_process(self._process.pid)
        self._watcher = Thread(target=self._watch, args=(on_exit,), daemon=True)
        self._watcher.start()

    def _watch(self, on_exit: Callable[["PlayerProcess"], None]) -> None:
        self._process.wait()
        on_exit(self)

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    def stop(self, patience: float) -> None:
        """Allow `patience` seconds for a clean exit, then kill the player and its children."""
        self._watcher.join(patience)
        if self._watcher.is_alive():
            kill_family(self._process.pid)
            self._watcher.join()


def _exempt_localhost_from_proxies() -> dict[str, str]:
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    hosts = ",".join(filter(None, [exempt, "localhost", "127.0.0.1"]))
    return {"NO_PROXY": hosts} if os.name == "nt" else {"no_proxy": hosts, "NO_PROXY": hosts}


def log_tail(log_file: Path | None) -> str:
    """The last lines of a player's log, worded to end a message. Empty if there are none."""
    if log_file is None or not log_file.is_file():
        return ""
    with log_file.open("rb") as file:
        file.seek(max(0, log_file.stat().st_size - _LOG_TAIL_BYTES))
        lines = [line for line in file.read().decode(errors="replace").splitlines() if line.strip()]
    tail = "".join(f"\n    {line}" for line in lines[-_LOG_TAIL_LINES:])
    return f"\n  {log_file} ends:{tail}" if tail else ""
