"""When a behavior's run is diagnosed, and what has been said of it."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from trainers.engine.context import Context
from trainers.experience.scores import Score
from trainers.monitoring.diagnoses import SO_FAR, Evidence, diagnose
from trainers.monitoring.run_statistics import RunStatistics
from trainers.networks.actor import Actor
from trainers.settings.advice import Advice
from trainers.storage.checkpoints import Checkpoint

log = logging.getLogger(__name__)

_SHORTEST_GAP, _LONGEST_GAP = 1000, 25_000  # steps. Between those, a tenth of the run so far


class Diagnosis(NamedTuple):
    kind: str
    step: int
    text: str


class Diagnostics:
    """Warns of each thing once."""

    def __init__(
        self, behavior: str, context: Context, actor: Actor, resumed: Checkpoint | None
    ) -> None:
        self._behavior, self._context, self._actor = behavior, context, actor
        self.statistics = RunStatistics(context.spec, context.progress.state.updates)
        self.diagnoses: dict[str, Diagnosis] = {}
        # From before resuming, and perhaps mended since.
        self._earlier = (
            [Diagnosis(*d) for d in resumed.state.get("diagnoses", [])] if resumed else []
        )
        self._due_at = _SHORTEST_GAP
        self._summary: dict[str, float] = {}

    @property
    def is_due(self) -> bool:
        return self.statistics.steps >= self._due_at

    @property
    def history(self) -> list[Diagnosis]:
        earlier = (each for each in self._earlier if each.kind not in self.diagnoses)
        return [*earlier, *self.diagnoses.values()]

    def remember(self, summary: dict[str, float]) -> None:
        """Its statistics stand until there are newer ones."""
        self._summary = dict(summary)
        self.statistics.add_summary(summary)

    def examine(self, collapse: tuple[Score, Score] | None, *, is_last: bool = False) -> None:
        context, seen = self._context, self.statistics
        self._due_at = seen.steps + min(max(seen.steps // 10, _SHORTEST_GAP), _LONGEST_GAP)
        latest, was_large = (
            self._summary | context.metrics.means(),
            "large updates" in self.diagnoses,
        )
        evidence = Evidence(context, self._actor, seen, latest, collapse, is_last, was_large)
        found = dict(diagnose(evidence))
        for kind in [k for k in self.diagnoses if k.startswith(SO_FAR)]:
            if kind in found:  # with today's figures, so that the closing lines agree
                self.diagnoses[kind] = self.diagnoses[kind]._replace(text=found[kind])
            else:
                del self.diagnoses[kind]
        self.say(map(Advice._make, found.items()))

    def say(self, advice: Iterable[Advice]) -> None:
        for kind, text in advice:
            if kind not in self.diagnoses:
                self.diagnoses[kind] = Diagnosis(kind, self._context.progress.state.step, text)
                log.warning("%s: %s", self._behavior, text)
