"""When a behavior's run is examined, and what has been said of it."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

from trainers.engine.context import Context
from trainers.monitoring.diagnoses import SO_FAR, Checkup, diagnose
from trainers.monitoring.vitals import Level, Vitals
from trainers.networks.actor import Actor
from trainers.settings.advice import Advice

log = logging.getLogger(__name__)

_SHORTEST_GAP, _LONGEST_GAP = 1000, 25_000  # steps. Between those, a tenth of the run so far
_KEPT_LEVELS = 200


class Diagnosis(NamedTuple):
    kind: str
    step: int
    text: str


class Physician:
    """Says each thing once."""

    def __init__(self, behavior: str, context: Context, actor: Actor) -> None:
        self._behavior, self._context, self._actor = behavior, context, actor
        self.vitals, self.began_untrained = Vitals(context.spec), True
        self.diagnoses: dict[str, Diagnosis] = {}
        self._earlier: list[Diagnosis] = []  # from before resuming, and perhaps mended since
        self._due_at = _SHORTEST_GAP
        self._statistics: dict[str, float] = {}

    @property
    def is_due(self) -> bool:
        return self.vitals.steps >= self._due_at

    @property
    def history(self) -> list[Diagnosis]:
        return [
            *(d for d in self._earlier if d.kind not in self.diagnoses),
            *self.diagnoses.values(),
        ]

    def remember(self, statistics: dict[str, float]) -> None:
        """A summary's, which stand until there are newer ones."""
        self._statistics = dict(statistics)

    def examine(self, step: int, *, is_last: bool = False) -> None:
        context, vitals = self._context, self.vitals
        self._due_at = vitals.steps + min(max(vitals.steps // 10, _SHORTEST_GAP), _LONGEST_GAP)
        vitals.close_level(step)
        checkup = Checkup(
            context.settings,
            self._actor,
            vitals,
            self._statistics | context.metrics.means(),
            step,
            int(context.counters["updates"]),
            is_last,
            self.began_untrained,
            "large updates" in self.diagnoses,
        )
        found = dict(diagnose(checkup))
        for kind in [k for k in self.diagnoses if k.startswith(SO_FAR) and k not in found]:
            del self.diagnoses[kind]
        self.say(map(Advice._make, found.items()), step)

    def say(self, advice: Iterable[Advice], step: int) -> None:
        for kind, text in advice:
            if kind not in self.diagnoses:
                self.diagnoses[kind] = Diagnosis(kind, step, text)
                log.warning("%s: %s", self._behavior, text)

    def begin_lesson(self) -> None:
        self.vitals.forget_levels()
        self.began_untrained = False

    def state(self) -> dict[str, Any]:
        levels = self.vitals.levels
        thinned = levels[:: len(levels) // _KEPT_LEVELS + 1]
        return {
            "began_untrained": self.began_untrained,
            "levels": thinned,
            "diagnoses": self.history,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.began_untrained = state.get("began_untrained", False)
        self._earlier = [Diagnosis(*each) for each in state.get("diagnoses", [])]
        self.vitals.levels = [Level(*level) for level in state.get("levels", [])]
