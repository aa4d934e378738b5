"""Curves as inline SVG. No text of a user's goes in, so none can be taken for markup."""

import io
from collections.abc import Mapping, Sequence

import numpy as np

from envs_api.errors import import_extra
from envs_api.steps import Array
from trainers.experiments.intervals import half_width

STEPS, SECONDS = 0, 1
COLOURS = (
    *("#1b6ca8", "#d1702a", "#2a8c55", "#c13b4a", "#7d57b0"),
    *("#8a6442", "#cf5fa6", "#5f6b76", "#8f9417", "#1d9fb0"),
)
_MOST_POINTS = 200


def pooled(curves: Sequence[Array], axis: int) -> tuple[Array, Array, Array | None]:
    """Points on the x axis, the mean there, and half the 95% interval if there are several seeds.

    It covers only the stretch that every seed has reached, so the mean never changes membership.
    """
    start, stop = max(c[0, axis] for c in curves), min(c[-1, axis] for c in curves)
    count = min(max(map(len, curves)), _MOST_POINTS)
    xs = np.linspace(min(start, stop), stop, count)
    if len(curves) == 1 and len(curves[0]) == count:
        xs = curves[0][:, axis]
    values = np.array([np.interp(xs, curve[:, axis], curve[:, 2]) for curve in curves])
    return xs, values.mean(axis=0), half_width(values) if len(curves) > 1 else None


def chart(groups: Mapping[int, Sequence[Array]], axis: int) -> str:
    """Each group's shapes have the class `group-N`."""
    matplotlib = import_extra("matplotlib", "plot")
    ticker = import_extra("matplotlib.ticker", "plot")
    figure = import_extra("matplotlib.figure", "plot").Figure((5.6, 3.1))
    figure.subplots_adjust(left=0.12, right=0.97, bottom=0.15, top=0.96)
    axes = figure.subplots()
    for number, curves in groups.items():
        style = {"color": COLOURS[number % len(COLOURS)], "gid": f"group-{number}"}
        xs, mean, margin = pooled(curves, axis)
        axes.plot(xs, mean, linewidth=1.6, marker="." if len(xs) < 3 else "", **style)
        if margin is not None:
            for curve in curves:
                axes.plot(curve[:, axis], curve[:, 2], linewidth=0.5, alpha=0.45, **style)
            axes.fill_between(xs, mean - margin, mean + margin, alpha=0.15, linewidth=0, **style)
    values = np.concatenate([curve[:, 2] for curves in groups.values() for curve in curves])
    padding = 0.1 * np.ptp(values) or 0.1 * abs(values[0]) or 1  # from the curves, not the bands
    axes.set(xlabel="steps" if axis == STEPS else "seconds", xlim=0)
    axes.set_ylim(values.min() - padding, values.max() + padding)
    if axis == STEPS:
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text := io.StringIO(), format="svg", metadata=no_metadata)
    return "<svg" + text.getvalue().partition("<svg")[2].replace('id="group-', 'class="group-')
