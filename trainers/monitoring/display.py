"""The live display on a terminal."""

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.text import Text


class Bar(NamedTuple):
    behavior: str
    step: int
    last_step: int | None
    reward: float | None


class ProgressDisplay:
    """A bar for each behavior, with log lines scrolling above. Shows nothing on a pipe."""

    def __init__(self) -> None:
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.completed:,.0f} steps  {task.fields[detail]}  ETA", markup=False),
            TimeRemainingColumn(),
        )
        self._tasks: dict[str, TaskID] = {}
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
        for name, step, total, reward in bars:
            if name not in self._tasks:
                self._tasks[name] = self._bars.add_task(
                    name, total=total, completed=step, detail=""
                )
            task = self._tasks[name]
            detail = f"{self._bars.tasks[task].speed or 0:,.0f}/s"
            detail += "" if reward is None else f"  reward {reward:.3f}"
            self._bars.update(task, completed=step, detail=detail)
        if self._tasks:
            self._live.start()
            self._live.update(Group(self._bars, *map(Text, notes)), refresh=True)
