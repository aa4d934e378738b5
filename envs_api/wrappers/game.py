"""One copy of a game, stepped by its caller."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath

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

_PATIENCE = 1000  # exchanges to wait for a behavior that may never come


class Game:
    def __init__(
        self,
        path: str | PathLike[str] | None = None,
        *,
        args: Sequence[str] = (),
        behavior: str | None = None,
        seed: int = 0,
        side_channels: Sequence[SideChannel] = (),
        parameters: Mapping[str, float] | None = None,
        no_graphics: bool = False,
        time_scale: float = 20.0,
        port: int | None = None,
        timeout: float = 60.0,
    ) -> None:
        """With a `behavior`, agents of the others stay idle and are not reported."""
        self._launch = LaunchOptions(
            None if path is None else fspath(path),
            args,
            base_port=port,
            editor_port=port or EDITOR_PORT,
            timeout=timeout,
            no_graphics=no_graphics,
            max_restarts=0,
        )
        self._engine, self._channels = EngineConfiguration(time_scale=time_scale), side_channels
        self._behavior, self._parameters = behavior, dict(parameters or {})
        self._pool: Pool | None = None
        self._seed, self._untouched = seed, True
        self._open(seed)

    def reset(self, seed: int | None, parameters: Mapping[str, float] | None) -> dict[str, Steps]:
        """Unity takes a seed only as it connects, so a player is launched again to get one."""
        self._parameters |= parameters or {}
        as_launched = self._untouched and seed in (None, self._seed) and not parameters
        if seed is not None and self._launch.path and not as_launched:
            self._open(seed)
        elif not as_launched:
            pool = self._require_pool()
            pool.set_parameters(_constants(parameters or {}))
            pool.reset()
            pool.send(0, {})
            self._receive(may_be_fresh=True)
        self._untouched = False
        return self.report

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Steps]:
        """Teams left out of `actions` stay idle."""
        self._untouched = False
        self._send(actions)
        self._receive(may_be_fresh=False)
        return self.report

    def close(self) -> None:
        if pool := self._pool:
            self._pool = None
            pool.close()

    def _open(self, seed: int) -> None:
        self.close()
        self._seed, self._untouched = seed, True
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
        idle = {n: Actions.idle(s.deciding) for n, s in self._everyone.items() if n not in actions}
        self._require_pool().send(0, {**idle, **actions})

    def _receive(self, *, may_be_fresh: bool) -> None:
        """Wait for an exchange that has something to report."""
        passed_over: list[str] = []
        while True:
            for exchange in self._require_pool().receive():
                if exchange.fresh and not may_be_fresh:
                    self.close()
                    raise TiltyardError("The game stopped in mid-episode. Make a new environment.")
                self._everyone = exchange.steps
                self.report = {
                    name: steps
                    for name, steps in exchange.steps.items()
                    if self._behavior in (None, name, split_name(name)[0])
                }
                if self.report:
                    return
                self._send({})
                passed_over += exchange.steps if may_be_fresh else ()
                if len(passed_over) > _PATIENCE:
                    advice = did_you_mean(str(self._behavior), dict.fromkeys(passed_over))
                    raise TiltyardError(f"No '{self._behavior}' has appeared. {advice}")


def _constants(parameters: Mapping[str, float]) -> dict[str, Sampler]:
    return {name: Sampler(Distribution.CONSTANT, (value,)) for name, value in parameters.items()}
