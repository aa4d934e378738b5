"""Which runs did best, and whether the difference is significant."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from envs_api.steps import Array
from trainers.experiments.intervals import differ_significantly, with_interval

_FINAL_SHARE, _FEWEST_POINTS = 0.1, 3


def standings(curves: Mapping[str, Sequence[Array]]) -> Iterator[list[str]]:
    """A row for each title's curves: its seeds, steps, final and best scores, and comparison."""
    finals = {title: _final(seeds) for title, seeds in curves.items()}
    ranked = sorted(finals, key=lambda title: -finals[title].mean())
    for title in ranked:
        leader, best = ranked[0], [curve[:, 2].max() for curve in curves[title]]
        if title == leader:
            comparison = "The highest" if ranked[1:] else ""
        elif not differ_significantly(finals[leader], finals[title]):
            comparison = f"Cannot be told apart from {leader}"
        elif min(len(curves[title]), len(curves[leader])) > 1:
            comparison = f"Lower than {leader}"
        else:
            comparison = f"Lower than {leader} this time, but one seed may be luck: use --seeds"
        steps = f"{min(curve[-1, 0] for curve in curves[title]):,.0f}"
        scores = with_interval(finals[title]), with_interval(best)
        yield [title, str(len(best)), steps, *scores, comparison]


def _final(seeds: Sequence[Array]) -> Array:
    """Each seed's mean over its last summaries, or with one seed those summaries themselves."""
    ends = []
    for curve in seeds:
        count = min(max(round(_FINAL_SHARE * len(curve)), _FEWEST_POINTS), (len(curve) + 1) // 2)
        ends.append(curve[-count:, 2])
    return ends[0] if len(seeds) == 1 else np.array([end.mean() for end in ends])
