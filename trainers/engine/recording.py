"""What may be recorded. A recording holds only torch's operators, and would freeze all else."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

Phase = Literal["eager", "recording", "fetching"]  # fetching an input is no part of a recording

PHASE = ContextVar[Phase]("phase", default="eager")


class NotRecordableError(Exception):
    """Abandons a recording, after which the function runs eagerly."""


@contextmanager
def phase(name: Phase) -> Iterator[None]:
    token = PHASE.set(name)
    try:
        yield
    finally:
        PHASE.reset(token)


def require_recordable(*parts: object) -> None:
    """Call before running objects or functions that may be a user's."""
    for part in parts if PHASE.get() == "recording" else ():
        known = str(getattr(part, "__module__", "")).startswith(("trainers.", "torch.nn."))
        if not getattr(part, "recordable", known):
            raise NotRecordableError(f"{part!r} does not declare `recordable = True`")


class TooLargeError(NotRecordableError):
    """Its time goes on arithmetic, which a recording would not save."""
