"""The settings and demonstrations that come with Tiltyard."""

import logging
from functools import cache
from pathlib import Path

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parent.parent
#: A wheel has them inside the package, and a checkout beside it.
ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def here_or_bundled(path: Path) -> Path:
    """`path` if it exists, or else the bundled file, so that examples run in any folder."""
    top = path.parts[0] if path.parts else ""
    if top not in ("config", "demos") or path.exists() or not (ROOT / path).exists():
        return path
    _announce(path)
    return ROOT / path


@cache
def _announce(path: Path) -> None:
    log.warning("There is no %s here, so the one that comes with Tiltyard is used.", path)
