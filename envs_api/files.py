"""Writing a file so that it is either whole or not there."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from envs_api.errors import TiltyardError

PARTIAL_SUFFIX = ".partial"


def refuse_to_overwrite(path: Path) -> None:
    if path.exists():
        raise TiltyardError(f"{path} exists already, and is not overwritten. Choose another name.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is complete and on the disk."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    partial.unlink(missing_ok=True)
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(path, partial)
    except OSError as error:
        error.filename = error.filename or (str(path) if error.errno else None)  # as on a full disk
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def _replace(path: Path, partial: Path) -> None:
    """Windows refuses while any program, such as a virus scanner, has the old file open."""
    for _ in range(20 if os.name == "nt" else 0):
        try:
            partial.replace(path)
            return
        except PermissionError:
            time.sleep(0.1)
    partial.replace(path)
