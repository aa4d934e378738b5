"""Where a run's time goes."""

import time
from collections import Counter, defaultdict
from typing import Any


class Stopwatch:
    """Charges all the time since the last lap to a name, so that the parts sum to the whole."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._laps: Counter[str] = Counter()
        self._last = time.perf_counter()

    def lap(self, name: str) -> None:
        now = time.perf_counter()
        self.seconds[name] += now - self._last
        self._laps[name] += 1
        self._last = now

    def tree(self) -> dict[str, Any]:
        """In the form of ML-Agents' `timers.json`."""
        children = {
            name: {"total": seconds, "count": self._laps[name], "self": seconds}
            for name, seconds in self.seconds.items()
        }
        root = {"name": "root", "gauges": {}, "metadata": {"timer_format_version": "0.1.0"}}
        return root | {
            "total": sum(self.seconds.values()),
            "count": 1,
            "self": 0.0,
            "children": children,
        }
