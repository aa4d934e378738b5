"""Where a run's time goes, and what would help most."""

import time
from collections import Counter, defaultdict
from typing import Any

GAME, TRANSPORT, ACTING, COLLECTING = "game", "transport", "acting", "collecting"
LEARNING, SAVING, START_UP = "learning", "saving", "start-up"
EVALUATING = "evaluating"

_REMEDIES = {
    GAME: "more copies of the game (--num-envs), or --no-graphics and a higher --time-scale",
    TRANSPORT: "smaller observations, or more agents in each copy of the game",
    ACTING: "more agents in each copy of the game, so that one policy call serves more of them",
    COLLECTING: "more agents in each copy of the game, or a longer time_horizon",
    LEARNING: "fewer gradient steps, through a larger batch_size (with replay, steps_per_update)",
    SAVING: "a longer checkpoint_interval",
    EVALUATING: "a longer evaluation.interval, or fewer episodes",
}
_IN_PYTHON = {
    GAME: "a faster step(), or more copies (--num-envs) with a process each (--workers each)",
    TRANSPORT: "smaller observations, or fewer of them (observation_keys)",
    ACTING: "more copies of the game (--num-envs), so that one policy call serves more agents",
    COLLECTING: "more copies of the game (--num-envs), or a longer time_horizon",
}
_OVERLAP = "`threaded: true`, so that the game plays on during updates"


class Stopwatch:
    """Charges all the time since the last lap to a name, so that the parts sum to the whole."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._laps: Counter[str] = Counter()
        self._last = time.perf_counter()

    def lap(self, name: str, transport: float = 0) -> None:
        """`transport` seconds of this lap went on encoding and decoding instead."""
        now = time.perf_counter()
        self.seconds[name] += now - self._last - transport
        self._laps[name] += 1
        self._last = now
        if transport:
            self.seconds[TRANSPORT] += transport
            self._laps[TRANSPORT] += 1

    def shares(self) -> dict[str, float]:
        """Of the time since start-up."""
        names = [name for name in _REMEDIES if name != EVALUATING or name in self.seconds]
        parts = {name: self.seconds.get(name, 0.0) for name in names}
        return {name: seconds / (sum(parts.values()) or 1) for name, seconds in parts.items()}

    def report(self, *, could_overlap: bool, in_unity: bool = True) -> str:
        shares = self.shares()
        largest = max(shares, key=shares.__getitem__)
        both_wait = could_overlap and min(shares[GAME], shares[LEARNING]) > 0.3
        parts = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
        remedy = _OVERLAP if both_wait else (_REMEDIES | ({} if in_unity else _IN_PYTHON))[largest]
        return f"The time went on: {parts}. For speed alone, try {remedy}."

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
