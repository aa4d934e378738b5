"""Sending recorded actions back into a game, to see whether it plays out the same."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from envs_api.demos.reader import DemoFile
from envs_api.errors import TiltyardError
from envs_api.pool import Pool
from envs_api.specs import split_name
from envs_api.steps import Actions, Steps, as_values

log = logging.getLogger(__name__)

#: Given the number of a file, an entry of the agent that replays it, and the action sent.
Watch = Callable[[int, Steps, Actions], None]

_MAX_IDLE_EXCHANGES = 1000  # to wait for an agent that may never come


@dataclass
class Comparison:
    """How a replay differed from its recording."""

    file: str
    recorded_return: float = 0.0
    replayed_return: float = 0.0
    records: int = 0
    records_replayed: int = 0
    first_divergence: int | None = None  # the record at which observations or endings first differ
    largest_difference: float = 0.0


class _Playback:
    """One recording, being fed to one agent."""

    def __init__(self, file: DemoFile, watch: Callable[[Steps, Actions], None]) -> None:
        self.file, self.recording, self._watch = file, file.read(), watch
        returns = sum(episode.episode_return() for episode in self.recording.episodes())
        self.result = Comparison(str(file.path), returns, records=len(self.recording))
        self._position, self._in_episode = 0, False

    @property
    def finished(self) -> bool:
        return self._position >= len(self.recording)

    def follow(self, live: Steps) -> Actions:
        """Compare an entry with the next record, and give the action that was recorded for it."""
        record, result = self.recording[self._position : self._position + 1], self.result
        pairs = zip(live.observations, record.records.observations, strict=True)
        difference = max(
            float(np.abs(as_values(a) - as_values(b)).max(initial=0)) for a, b in pairs
        )
        result.largest_difference = max(result.largest_difference, difference)
        if result.first_divergence is None and (
            difference or live.endings != record.records.endings
        ):
            result.first_divergence = self._position
        result.replayed_return += float(live.reward[0]) * self._in_episode
        result.records_replayed += 1
        self._in_episode = not live.endings
        if live.endings:  # if that was early, the rest of the recorded episode is skipped
            ends = np.flatnonzero(self.recording.ends[self._position :])
            self._position += int(ends[0]) if len(ends) else len(self.recording)
        self._position += 1
        self._watch(live, record.actions)
        return record.actions


def replay(
    pool: Pool, files: Sequence[DemoFile], watch: Watch = lambda *_: None
) -> list[Comparison]:
    """Agents without a recording take the idle action."""
    playbacks = [_Playback(file, partial(watch, number)) for number, file in enumerate(files)]
    dispatcher = _Dispatcher(playbacks)
    while not all(playback.finished for playback in playbacks):
        for exchange in pool.receive():
            dispatcher.idle_exchanges += 1
            pool.send(
                exchange.worker, {n: dispatcher.answer(n, s) for n, s in exchange.steps.items()}
            )
        if dispatcher.idle_exchanges > 10 * _MAX_IDLE_EXCHANGES:
            log.warning("No agent is left for some recordings, so they were not replayed in full.")
            break
    return [playback.result for playback in playbacks]


class _Dispatcher:
    """Gives each recording to an agent as it begins an episode."""

    def __init__(self, playbacks: Sequence[_Playback]) -> None:
        self.idle_exchanges = 0  # since a recording last advanced
        self._waiting = list(playbacks)
        self._playing: dict[tuple[str, int], _Playback] = {}
        self._mid_episode: set[tuple[str, int]] = set()

    def answer(self, name: str, steps: Steps) -> Actions:
        actions = Actions.idle(steps)
        for row, agent_id in enumerate(steps.agent_id.tolist()):
            agent, live = (name, agent_id), steps[row : row + 1]
            if live.endings:
                self._mid_episode.discard(agent)
            elif agent not in self._mid_episode:
                self._mid_episode.add(agent)
                self._assign(agent, live)
            if (playback := self._playing.get(agent)) and not playback.finished:
                actions[row], self.idle_exchanges = playback.follow(live), 0
        return actions[steps.endings :]

    def _assign(self, agent: tuple[str, int], live: Steps) -> None:
        """Our recordings go to the agent of the same id, who has the same random stream."""
        if agent in self._playing and not self._playing[agent].finished:
            return
        by_id = [
            t for t in self._waiting if (t.file.behavior, t.recording.records.agent_id[0]) == agent
        ]
        timed_out = self.idle_exchanges > _MAX_IDLE_EXCHANGES
        others = [t for t in self._waiting if not t.file.is_ours or timed_out]
        for playback in (*by_id, *others):
            if difference := playback.file.spec.difference_from(live.spec):
                same_behavior = split_name(playback.file.behavior)[0] == split_name(agent[0])[0]
                if same_behavior or timed_out:
                    raise TiltyardError(
                        f"{playback.file.path} has {difference} as '{agent[0]}' has."
                    )
                continue
            self._waiting.remove(playback)
            self._playing[agent] = playback
            return
