""".demo files as trajectories."""

import logging
from collections.abc import Iterator

import numpy as np
from rich.console import Console
from rich.progress import Progress

from envs_api.demos.reader import DemoFile
from envs_api.demos.recording import are_mixed
from envs_api.errors import TiltyardError
from envs_api.specs import ActionSpec
from envs_api.steps import Actions, Array, Steps, as_values
from trainers.experience import keys, previous
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.keys import Key
from trainers.experience.trajectory import Trajectories

log = logging.getLogger(__name__)

_PROGRESS_FROM_BYTES = 2**25
_ILLEGAL_SHARE, _FEW_STEPS = 0.05, 5
_WELL_OUTSIDE, _STRAY_SHARE = 1.25, 0.01


def load_demonstrations(files: list[DemoFile], *, clip: bool = False) -> Trajectories:
    """A row for each record, decoded a chunk at a time straight into its final place."""
    rows, start = AgentBuffer(length=sum(file.records for file in files)), 0
    small = sum(file.path.stat().st_size for file in files) < _PROGRESS_FROM_BYTES
    with Progress(console=Console(stderr=True), disable=small) as progress:
        task = progress.add_task("Loading demonstrations", total=len(rows))
        for file in files:
            first = start
            for steps, actions in file.chunks():
                steps.require_finite(str(file.path))
                rows.put(
                    slice(start, start := start + len(steps)), dict(_columns(rows, steps, actions))
                )
                progress.advance(task, len(steps))
            _separate_agents(records := rows.take(slice(first, start)))
            _link_records(records, file, clip=clip)
    trajectories = Trajectories(rows)
    if not trajectories.steps:
        raise TiltyardError(f"{files[0].path} holds no complete step. Record for longer.")
    log.info(
        "Loaded %s steps of demonstrations from %d files.", f"{trajectories.steps:,}", len(files)
    )
    return trajectories


def _columns(rows: AgentBuffer, steps: Steps, actions: Actions) -> Iterator[tuple[Key, Array]]:
    for index, values in enumerate(steps.observations):
        key = keys.observation(index)
        values = _as_bytes_if_exact(values) if values.ndim == 4 else values
        if key in rows and rows[key].dtype != values.dtype:
            rows[key], values = as_values(rows[key]), as_values(values)
        yield key, values
    yield from ((keys.CONTINUOUS, actions.continuous), (keys.DISCRETE, actions.discrete))
    yield from ((keys.ACTION_MASK, steps.action_mask), (keys.REWARD, steps.reward))
    yield from ((keys.TERMINATED, steps.terminated), (keys.TRUNCATED, steps.truncated))
    yield keys.GROUP_REWARD, steps.group_reward
    yield keys.AGENT, steps.agent_id
    yield from ((key, np.zeros(len(steps), bool)) for key in (keys.CLOSING, keys.FIRST))


def _as_bytes_if_exact(images: Array) -> Array:
    """An uncompressed camera's floats are all multiples of 1/255, and fit in a quarter the room."""
    if images.dtype == np.uint8 or images.min() < 0 or images.max() > 1:
        return images
    pixels = np.rint(images * 255).astype(np.uint8)
    return pixels if np.abs(as_values(pixels) - images).max() < 1e-6 else images


def _separate_agents(rows: AgentBuffer) -> None:
    """Put each agent's records together, in place, and close its last. Afterwards all are one."""
    agents = rows[keys.AGENT]
    if are_mixed(rows[keys.TERMINATED] | rows[keys.TRUNCATED], agents):
        order = np.argsort(agents, kind="stable")
        for column in rows.columns.values():
            column[:] = column[order]
        rows[keys.CLOSING][:-1] = agents[:-1] != agents[1:]
    agents[:] = 0


def _link_records(rows: AgentBuffer, file: DemoFile, *, clip: bool) -> None:
    """Turn one file's records into steps, in place. None crosses an episode's or the file's end."""
    closing = rows[keys.CLOSING]
    closing |= rows[keys.TERMINATED] | rows[keys.TRUNCATED]
    closing[-1] = True
    rows[keys.FIRST][:] = np.roll(closing, 1)
    spec, choices, continuous = file.spec.actions, rows[keys.DISCRETE], rows[keys.CONTINUOUS]
    legal = ((choices >= 0) & (choices < spec.branches)).all(axis=1)
    legal &= np.isfinite(continuous).all(axis=1)
    dropped = np.count_nonzero(~legal & ~closing)
    if dropped > max(_ILLEGAL_SHARE * np.count_nonzero(~closing), _FEW_STEPS):
        raise TiltyardError(
            f"{file.path}: {dropped} of its steps have an action that is not finite, or is outside "
            f"the branches {list(spec.branches)}. Choices count from 0: if the game's do not, "
            "convert the table again with --env, or record it again."
        )
    if dropped:
        log.warning(
            "%s: dropped %d steps whose action is outside its branch, or is not finite.",
            file.path,
            dropped,
        )
    closing |= ~legal
    choices[closing], continuous[closing] = 0, 0
    sizes = abs(continuous[~closing])
    largest, outside = sizes.max(initial=0), (sizes > _WELL_OUTSIDE).any(axis=1).sum()
    if outside > _STRAY_SHARE * len(sizes) and not clip:
        raise TiltyardError(
            f"{file.path}: {outside / len(sizes):.0%} of its steps have continuous actions well "
            f"outside ±1, up to {largest:.3g}, which a policy cannot take. If they are in the "
            "game's own units, convert the table again with --env, or record them divided by their "
            "range. If the game clamps them anyway, set `demo_clip_actions: true` beside demo_path."
        )
    if largest > 1 + 1e-4:
        log.warning(
            "%s has continuous actions up to %.3g, which are clipped to ±1.", file.path, largest
        )
    continuous.clip(-1, 1, out=continuous)
    # A step's outcome is in the next record.
    for key in (keys.REWARD, keys.GROUP_REWARD, keys.TERMINATED, keys.TRUNCATED):
        rows[key][:] = np.roll(rows[key], -1) * ~closing
    # A person at the keyboard is not bound by masks, and what they did was evidently possible.
    firsts = np.array([part.start for part in spec.branch_slices], np.int64)
    np.put_along_axis(rows[keys.ACTION_MASK], firsts + choices, True, axis=1)


def add_previous(demonstrations: Trajectories, spec: ActionSpec) -> None:
    """Add the previous action and reward column, which is zero at the start of an episode."""
    rows = demonstrations.rows
    for_next_row = previous.after(spec, rows) * demonstrations.is_step[:, None]
    rows[keys.PREVIOUS] = np.roll(for_next_row, 1, axis=0)
