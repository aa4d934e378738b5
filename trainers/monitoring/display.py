"""The live display on a terminal."""

import sys
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.text import Text

_PARTS = 10**6


class Bar(NamedTuple):
    behavior: str
    step: int
    progress: float | None  # from 0 to 1
    reward: float | None


class ProgressDisplay:
    """A bar for each behavior, with log lines scrolling above. Shows nothing on a pipe."""

    def __init__(self) -> None:
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[detail]}  ETA", markup=False),
            TimeRemainingColumn(),
        )
        self._tasks: dict[str, tuple[TaskID, int, float]] = {}  # with their first step and time
        console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stderr=sys.stderr.isatty()
        )
        self._live = live if sys.stdout.isatty() else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, bars: Iterable[Bar], notes: Sequence[str]) -> None:
        if not self._live:
            return
        for name, step, progress, reward in bars:
            done = int(_PARTS * (progress or 0))
            if name not in self._tasks:
                total = None if progress is None else _PARTS
                task = self._bars.add_task(name, total=total, completed=done, detail="")
                self._tasks[name] = task, step, time.monotonic()
            task, first_step, began = self._tasks[name]
            speed = (step - first_step) / max(time.monotonic() - began, 1e-3)
            detail = f"{step:,} steps  {speed:,.0f}/s"
            detail += "" if reward is None else f"  reward {reward:.3f}"
            self._bars.update(task, completed=done, detail=detail)
        if self._tasks:
            self._live.start()
            self._live.update(Group(self._bars, *map(Text, notes)), refresh=True)
