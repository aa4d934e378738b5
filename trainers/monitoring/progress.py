"""The live display on a terminal."""

import sys
from collections.abc import Iterable, Sequence
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.text import Text

from trainers.runtime.learner import Learner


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

    def show(self, learners: Iterable[Learner], notes: Sequence[str]) -> None:
        if not self._live:
            return
        for learner in learners:
            if learner.name not in self._tasks:
                total = learner.settings.max_steps if learner.algorithm else None
                self._tasks[learner.name] = self._bars.add_task(
                    learner.name, total=total, completed=learner.step, detail=""
                )
            task, reward = self._tasks[learner.name], learner.recent_reward
            detail = f"{self._bars.tasks[task].speed or 0:,.0f}/s"
            detail += "" if reward is None else f"  reward {reward:.3f}"
            self._bars.update(task, completed=learner.step, detail=detail)
        if self._tasks:
            self._live.start()
            self._live.update(Group(self._bars, *map(Text, notes)), refresh=True)
