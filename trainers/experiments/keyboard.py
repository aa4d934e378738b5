"""Playing by hand, in the terminal."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from PIL import Image
from rich.color import Color
from rich.console import Console, Group
from rich.live import Live
from rich.style import Style
from rich.text import Text

from envs_api.demos.pictures import as_picture
from envs_api.demos.rendering import as_rgb
from envs_api.environment import Environment
from envs_api.errors import TiltyardError
from envs_api.pool import Pool
from envs_api.specs import ActionSpec
from envs_api.steps import Actions, Array, Steps
from trainers.experience.keys import CONTINUOUS, DISCRETE
from trainers.experiments.corrections import interventions
from trainers.rollout.playing import Record, play
from trainers.rollout.policy import FunctionPolicy, Policy, PolicyMaker

_PLAYER = 0  # the id of the agent that is steered
#: The keys that lower and raise each continuous action, in order.
_AXES = (("left", "right"), ("down", "up"), ("a", "d"), ("s", "w"), ("j", "l"), ("k", "i"))
#: The keys of each branch's choices, in order.
_BRANCH_KEYS = ("0123456789", "zxcvbnm", "ertyuop")
_NAMES = {" ": "space", "\x1b[A": "up", "\x1b[B": "down", "\x1b[C": "right", "\x1b[D": "left"}
_NAMES |= {"\n": "enter", "\r": "enter"}
_WINDOWS_ARROWS = {"H": "\x1b[A", "P": "\x1b[B", "M": "\x1b[C", "K": "\x1b[D"}

if sys.platform == "win32":
    import msvcrt

    @contextmanager
    def _unbuffered_keys() -> Iterator[None]:
        yield

    def _read_key(timeout: float | None) -> str:
        deadline = time.monotonic() + (timeout or 0)
        while timeout is not None and not msvcrt.kbhit():
            if time.monotonic() >= deadline:
                return ""
            time.sleep(0.005)  # the console cannot be waited on with a time limit
        key = msvcrt.getwch()
        return _WINDOWS_ARROWS.get(msvcrt.getwch(), "?") if key in "\x00\xe0" else key

else:
    import select
    import termios
    import tty

    @contextmanager
    def _unbuffered_keys() -> Iterator[None]:
        before = termios.tcgetattr(sys.stdin)
        tty.setcbreak(sys.stdin)
        try:
            yield
        finally:
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)

    def _read_key(timeout: float | None) -> str:
        if not select.select([sys.stdin], [], [], timeout)[0]:
            return ""
        key = os.read(sys.stdin.fileno(), 1) or b"q"  # the terminal has closed
        if key == b"\x1b" and select.select([sys.stdin], [], [], 0.01)[0]:
            key += os.read(sys.stdin.fileno(), 2).replace(b"O", b"[")
        return key.decode(errors="replace")


class Keyboard:
    """Steers the first agent. Without a frame rate, a discrete game waits for each key."""

    def __init__(
        self, environment: Environment, display: Live, frames_per_second: float | None
    ) -> None:
        self._environment, self._display, self._rate = environment, display, frames_per_second
        self._is_steering, self._can_hand_back = True, False

    def records(self, pool: Pool) -> Iterator[Record]:
        def choose(steps: Steps) -> Actions:
            return self.steer(steps, Actions.idle(steps))

        return _own(play(pool, lambda behavior, spec: FunctionPolicy(choose)))

    def corrections(self, pool: Pool, make_clone: PolicyMaker) -> Iterator[Record]:
        """The clone plays until a key takes over, and again after Enter."""
        self._is_steering, self._can_hand_back = False, True
        played = play(pool, lambda behavior, spec: _HumanOverride(make_clone(behavior, spec), self))
        return interventions(_own(played), lambda: self._is_steering)

    def steer(self, steps: Steps, actions: Actions) -> Actions:
        """These actions, with the first agent's replaced while a person steers it."""
        spec = steps.spec.actions
        for row in np.flatnonzero(steps.agent_id == _PLAYER).tolist():
            choices, typed = self._choice_keys(spec), Actions.idle(steps[row : row + 1])
            axes = {
                key: (axis, sign)
                for axis, pair in enumerate(_AXES[: spec.continuous])
                for key, sign in zip(pair, (-1, 1), strict=True)
            }
            self._draw(steps[row : row + 1], [*axes, *choices])
            waits = self._is_steering and not spec.continuous
            for key in self._keys(self._rate or (None if waits else 10)):
                if key in axes:
                    typed.continuous[0, axes[key][0]], self._is_steering = axes[key][1], True
                elif key in choices:
                    typed.discrete[0, choices[key][0]], self._is_steering = choices[key][1], True
                elif key == "enter" and self._can_hand_back:
                    self._is_steering = not self._is_steering
                    break
                if key in choices and not (self._rate or spec.continuous):
                    break
            if self._is_steering:
                actions[row] = typed
        return actions

    def _choice_keys(self, spec: ActionSpec) -> dict[str, tuple[int, int]]:
        """Each key's branch and choice."""
        bound = {key: (0, choice) for key, choice in self._environment.keys.items()}
        if not (bound or spec.continuous) and spec.branches[0] in (2, 3):
            bound = {"left": (0, 0), "right": (0, spec.branches[0] - 1)}
        for branch, (size, keys) in enumerate(zip(spec.branches, _BRANCH_KEYS, strict=False)):
            bound |= {key: (branch, choice) for choice, key in enumerate(keys[:size])}
        return bound

    def _keys(self, rate: float | None) -> Iterator[str]:
        """The keys pressed in one frame, or with no rate for as long as the caller asks."""
        deadline = time.monotonic() + 1 / rate if rate else None
        while key := _read_key(None if deadline is None else max(deadline - time.monotonic(), 0)):
            if key in ("q", "\x03"):
                raise KeyboardInterrupt
            yield _NAMES.get(key, key)

    def _draw(self, own: Steps, keys: list[str]) -> None:
        picture = self._environment.picture()
        if picture is None:
            cameras = [sensor[0] for sensor in own.observations if sensor.ndim == 4]
            numbers = (
                np.array2string(sensor[0], precision=2, threshold=60) for sensor in own.observations
            )
            picture = as_rgb(cameras[0]) if cameras else "\n".join(numbers)
        console = self._display.console
        view = (
            Text.from_ansi(picture)
            if isinstance(picture, str)
            else _blocks(as_picture(picture), console)
        )
        status = Text(f"reward {own.reward[0]:+.2f}   keys: {' '.join(keys)}   q saves and quits")
        if self._can_hand_back:
            status.append("   Enter hands back" if self._is_steering else "   a key takes over")
        self._display.update(Group(view, status), refresh=True)


def _own(records: Iterator[Record]) -> Iterator[Record]:
    return (record for record in records if record.agent.id == _PLAYER)


class _HumanOverride:
    """A policy that the keyboard can override. Its recurrent state advances either way."""

    def __init__(self, clone: Policy, person: Keyboard) -> None:
        self._clone, self._keyboard = clone, person
        self.memory_size, self.reads_previous = clone.memory_size, clone.reads_previous

    def reseed(self, seed: int) -> None:
        self._clone.reseed(seed)

    def __call__(
        self, steps: Steps, memory: Array, previous: Array | None = None
    ) -> Mapping[str, Array]:
        columns, idle = dict(self._clone(steps, memory, previous)), Actions.idle(steps)
        proposed = Actions(
            columns.get(CONTINUOUS, idle.continuous), columns.get(DISCRETE, idle.discrete)
        )
        actions = self._keyboard.steer(steps, proposed)
        return columns | {CONTINUOUS: actions.continuous, DISCRETE: actions.discrete}


def _blocks(pixels: Array, console: Console) -> Text:
    """An RGB picture in half-block characters, two pixels to each."""
    image = Image.fromarray(pixels)
    image.thumbnail((min(console.width, 100), 2 * max(console.height - 3, 4)))
    rows, text = np.asarray(image).tolist(), Text()
    for upper, lower in zip(rows[::2], rows[1::2], strict=False):
        for top, bottom in zip(upper, lower, strict=True):
            text.append("▀", Style(color=Color.from_rgb(*top), bgcolor=Color.from_rgb(*bottom)))
        text.append("\n")
    return text


@contextmanager
def keyboard(environment: Environment, frames_per_second: float | None) -> Iterator[Keyboard]:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise TiltyardError(
            "Playing by keyboard needs a terminal, with no input or output redirected."
        )
    with _unbuffered_keys(), Live(auto_refresh=False, transient=True) as display:
        yield Keyboard(environment, display, frames_per_second)
