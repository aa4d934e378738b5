"""The figures of some episodes, together and as a table."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from envs_api.files import write_atomically
from trainers.experiments.evaluation import Episode
from trainers.experiments.intervals import half_width
from trainers.monitoring.loggers import as_plain_cell
from trainers.monitoring.statistics import SUCCESS


def by_game(episodes: Sequence[Episode], values: Iterable[float]) -> list[float]:
    """The mean of each game's values. These are independent, as its agents' are not."""
    games = defaultdict(list)
    for episode, value in zip(episodes, values, strict=True):
        games[episode.game].append(value)
    return [fmean(own) for own in games.values()]


def summarise(episodes: Sequence[Episode], *, contest: bool = False) -> dict[str, Any]:
    """Each `ci95` is half the width of its interval, or None for a single game."""

    def margin(samples: list[float]) -> float | None:
        return float(half_width(samples)) if len(samples) > 1 else None

    games = by_game(episodes, rewards := [episode.reward for episode in episodes])
    summary: dict[str, Any] = {"mean": fmean(rewards), "ci95": margin(games)}
    summary |= {"episodes": len(episodes), "games": len(games)}
    summary["length"] = fmean(episode.length for episode in episodes)
    for ending in ("timed_out", "cut_off"):
        summary[ending] = fmean(episode.ending == ending for episode in episodes)
    summary |= _means([episode.unsteadiness for episode in episodes])
    matches = list(dict.fromkeys(episode.match for episode in episodes))
    if any(shared := [match.group_reward for match in matches]):
        summary |= {"group_mean": fmean(shared), "group_ci95": margin(shared)}
    if contest:
        wins, losses = (sum(sign * match.outcome > 0 for match in matches) for sign in (1, -1))
        summary |= {"wins": wins, "draws": len(matches) - wins - losses, "losses": losses}
        summary |= {"win_rate": wins / len(matches), "loss_rate": losses / len(matches)}
    if info := _means(_infos(episodes)):
        summary["info"] = info
    return summary


def rows_of(episodes: Sequence[Episode], seed: int) -> Iterator[dict[str, Any]]:
    """`seed` is the whole evaluation's. `--seed` and `--episodes`, set to a row's `seed` and
    `episode`, play that episode last.
    """
    ordered, firsts = sorted(episodes, key=lambda episode: episode.number), dict[object, int]()
    for episode, info in zip(ordered, _infos(ordered), strict=True):
        first = firsts.setdefault(episode.seed, episode.number)
        row = {
            "seed": seed if episode.seed is None else episode.seed,
            "episode": 1 + episode.number - first,
            "reward": episode.reward,
            "group_reward": episode.group_reward,
            "length": episode.length,
            "ending": episode.ending,
            **episode.unsteadiness,
        }
        yield row | {f"info/{name}" if name in row else name: v for name, v in info.items()}


def write_table(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    def as_text(cell: Any) -> Any:
        return as_plain_cell(cell) if isinstance(cell, str) else cell

    columns, text = list(dict.fromkeys(key for row in rows for key in row)), io.StringIO()
    cells = [columns, *([row.get(key, "") for key in columns] for row in rows)]
    csv.writer(text).writerows(map(as_text, row) for row in cells)
    write_atomically(path, text.getvalue().encode())


def _infos(episodes: Sequence[Episode]) -> list[dict[str, float]]:
    """An episode that reports no success, or nothing of a sum, had none."""
    infos = [episode.info for episode in episodes]
    counted = {name for episode in episodes for name in episode.summed_names}
    counted |= {name for info in infos for name in info if SUCCESS.search(name)}
    return [dict.fromkeys(sorted(counted), 0.0) | info for info in infos]


def _means(each: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for values in each for name in values)
    return {name: fmean(values[name] for values in each if name in values) for name in names}
