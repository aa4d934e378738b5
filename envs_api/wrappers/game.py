"""One copy of a game, stepped by its caller."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import TypedDict

from envs_api.errors import TiltyardError, did_you_mean
from envs_api.opening import open_pool
from envs_api.parameters import Distribution, Sampler
from envs_api.pool import Pool
from envs_api.specs import split_name
from envs_api.steps import Actions, Steps
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions
from envs_api.unity.protocol import EDITOR_PORT
from envs_api.unity.side_channels import EngineConfiguration, SideChannel

_MAX_SKIPPED_EXCHANGES = 1000  # to wait for a behavior that may never come


class Options(TypedDict, total=False):
    env_args: Sequence[str]
    behavior: str  # agents of the others stay idle, and are not reported
    seed: int
    side_channels: Sequence[SideChannel]
    parameters: Mapping[str, float]
    no_graphics: bool
    time_scale: float
    port: int
    timeout_wait: float


class Game:
    def __init__(self, path: str | PathLike[str] | None, options: Options) -> None:
        for name in options.keys() - Options.__optional_keys__:
            raise TypeError(
                f"There is no option '{name}'. {did_you_mean(name, Options.__annotations__)}"
            )
        self._launch = LaunchOptions(
            None if path is None else fspath(path),
            options.get("env_args", ()),
            base_port=options.get("port"),
            editor_port=options.get("port", EDITOR_PORT),
            timeout=options.get("timeout_wait", LaunchOptions.timeout),
            no_graphics=options.get("no_graphics", False),
            max_restarts=0,
        )
        self._engine = EngineConfiguration(
            time_scale=options.get("time_scale", EngineConfiguration.time_scale)
        )
        self._channels, self._behavior = options.get("side_channels", ()), options.get("behavior")
        self._parameters, seed = dict(options.get("parameters", {})), options.get("seed", 0)
        self._pool: Pool | None = None
        self._seed, self._just_launched = seed, True
        self._open(seed)

    def reset(self, seed: int | None, parameters: Mapping[str, float] | None) -> dict[str, Steps]:
        """Unity takes a seed only as it connects, so a player is launched again to get one."""
        self._parameters |= parameters or {}
        as_launched = self._just_launched and seed in (None, self._seed) and not parameters
        as_launched &= not self.has_pending_messages
        if seed is not None and self._launch.path and not as_launched:
            self._open(seed)
        elif not as_launched:
            pool = self._require_pool()
            pool.set_parameters(_constants(parameters or {}))
            pool.reset()
            pool.send(0, {})
            self._receive(may_be_fresh=True)
        self._just_launched = False
        return self.report

    @property
    def has_pending_messages(self) -> bool:
        """Whether a side channel has a message that the next episode should begin with."""
        return any(channel.has_pending for channel in self._channels)

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Steps]:
        """Teams left out of `actions` stay idle."""
        self._just_launched = False
        self._send(actions)
        self._receive(may_be_fresh=False)
        return self.report

    def close(self) -> None:
        if pool := self._pool:
            self._pool = None
            pool.close()

    def _open(self, seed: int) -> None:
        self.close()
        self._seed, self._just_launched = seed, True
        options = GameOptions(seed % 2**31, engine=self._engine)
        self._pool = open_pool(self._launch, options, self._channels)
        try:
            self._pool.set_parameters(_constants(self._parameters))
            self._receive(may_be_fresh=True)
        except BaseException:
            self.close()
            raise

    def _require_pool(self) -> Pool:
        if not self._pool:
            raise TiltyardError("The game has been closed. Make a new environment.")
        return self._pool

    def _send(self, actions: Mapping[str, Actions]) -> None:
        idle = {n: Actions.idle(s.deciding) for n, s in self._all_steps.items() if n not in actions}
        self._require_pool().send(0, {**idle, **actions})

    def _receive(self, *, may_be_fresh: bool) -> None:
        """Wait for an exchange that has something to report. At a start, that is a decision."""
        skipped: list[str] = []
        while True:
            for exchange in self._require_pool().receive():
                if exchange.fresh and not may_be_fresh:
                    self.close()
                    raise TiltyardError("The game stopped in mid-episode. Make a new environment.")
                self._all_steps = exchange.steps
                self.report = {
                    name: steps
                    for name, steps in exchange.steps.items()
                    if self._behavior in (None, name, split_name(name)[0])
                }
                if any(len(s.deciding) or not may_be_fresh for s in self.report.values()):
                    return
                self._send({})
                skipped += exchange.steps if may_be_fresh else ()
                if len(skipped) > _MAX_SKIPPED_EXCHANGES:
                    advice = did_you_mean(str(self._behavior), dict.fromkeys(skipped))
                    raise TiltyardError(f"No '{self._behavior}' has appeared. {advice}")


def _constants(parameters: Mapping[str, float]) -> dict[str, Sampler]:
    return {name: Sampler(Distribution.CONSTANT, (value,)) for name, value in parameters.items()}
