"""Unity games as a `Pool`: the Editor, or players that are launched, watched and restarted."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from envs_api.errors import ProtocolError, TiltyardError
from envs_api.parameters import Sampler
from envs_api.pool import Exchange, Pool
from envs_api.steps import Actions
from envs_api.unity import launcher, protocol
from envs_api.unity.conversation import GOODBYE, Conversation, GameOptions, Stage
from envs_api.unity.launcher import PlayerProcess
from envs_api.unity.server import Call, Event, PortInUseError, Server, SocketServer
from envs_api.unity.side_channels import SideChannel

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25  # seconds; a signal cannot interrupt a wait on Windows
_EXIT_TIMEOUT, _EDITOR_TIMEOUT = 5.0, 1.0
_PAST_HANDSHAKE = (Stage.CONFIGURED, Stage.PLAYING)
_PORTS_TO_TRY = 1000


@dataclass(frozen=True)
class LaunchOptions:
    """Which game to connect to, and how. With no `path` it is the Editor."""

    path: str | None = None
    arguments: Sequence[str] = ()
    count: int = 1
    base_port: int | None = None  # None takes free ports from 5005 upwards
    editor_port: int = protocol.EDITOR_PORT
    timeout: float = 60
    no_graphics: bool = False
    no_graphics_monitor: bool = False
    log_folder: Path | None = None
    show_output: bool = False
    max_restarts: int = 10  # for each player; -1 is no limit, here and below
    restarts_per_period: int = 1
    restart_period: float = 60
    use_grpcio: bool = False

    def restart_limit_reached(self, times: Sequence[float]) -> str | None:
        """The limit that forbids another restart, if any, given one player's restart times."""
        if 0 <= self.max_restarts <= len(times):
            return f"--max-lifetime-restarts is {self.max_restarts}"
        recent = sum(time.monotonic() - at < self.restart_period for at in times)
        if 0 <= self.restarts_per_period <= recent:
            return (
                f"--restarts-rate-limit-n allows {self.restarts_per_period} "
                f"in {self.restart_period:g} s"
            )
        return None


@dataclass
class _Worker:
    index: int
    port: int
    conversation: Conversation = field(init=False)
    process: PlayerProcess | None = None
    open_call: Call | None = None
    caller: object = None  # the connection of the latest handshake
    old_callers: list[object] = field(default_factory=list)  # and those of the games before it
    deadline: float = math.inf  # for the game's next request
    restart_times: list[float] = field(default_factory=list)


class UnityPool(Pool):
    """Requests and process exits all arrive as the server's events, which wake it at once."""

    def __init__(
        self, launch: LaunchOptions, game: GameOptions, channels: Sequence[SideChannel] = ()
    ) -> None:
        self._launch, self._game, self._channels = launch, game, channels
        self._executable = launcher.find_executable(launch.path) if launch.path else None
        self._server = _grpcio_server() if launch.use_grpcio else SocketServer()
        self._by_port: dict[int, _Worker] = {}
        self._parameters: dict[str, Sampler] = {}
        self._workers: list[_Worker] = []
        try:
            for index in range(launch.count):
                port = self._listen(index)
                self._workers.append(worker := _Worker(index, port))
                self._by_port[port] = worker
                self._start(worker)
        except BaseException:
            self.close()
            raise

    def receive(self) -> list[Exchange]:
        events = self._server.wait(_POLL_SECONDS)
        began = time.perf_counter()
        handled = [self._handle(self._by_port[port], event) for port, event in events]
        self._transport_seconds += time.perf_counter() - began
        # Check timeouts only after every pending request has been read.
        now = time.monotonic()
        for worker in self._workers:
            if now > worker.deadline:
                self._fail(worker, f"sent nothing for {self._launch.timeout:g} s")
        return [exchange for exchange in handled if exchange]

    def send(self, worker: int, actions: Mapping[str, Actions]) -> None:
        recipient, began = self._workers[worker], time.perf_counter()
        if recipient.open_call:  # or the game has died since it asked
            self._answer(recipient, recipient.open_call, recipient.conversation.reply(actions))
        self._transport_seconds += time.perf_counter() - began

    def reset(self) -> None:
        for worker in self._workers:
            worker.conversation.wants_reset = True

    def set_parameters(self, samplers: Mapping[str, Sampler]) -> None:
        self._parameters.update(samplers)
        for worker in self._workers:
            self._send_parameters(worker, samplers)

    def close(self) -> None:
        """Answer each game's open or next call with a goodbye, and kill players that linger."""
        deadline = time.monotonic() + min(_EXIT_TIMEOUT, self._launch.timeout)
        # Unity ignores a goodbye during the handshake, so those are not waited for.
        awaited = {w.port for w in self._workers if w.conversation.stage in _PAST_HANDSHAKE}
        events: list[Event] = [(w.port, w.open_call) for w in self._workers if w.open_call]
        if not self._executable:
            deadline = time.monotonic() + _EDITOR_TIMEOUT
        while True:
            for port, event in events:
                if isinstance(event, Call):
                    event.answer(GOODBYE)
                if isinstance(event, PlayerProcess) or not self._executable:
                    awaited.discard(port)
            awaited -= {
                w.port for w in self._workers if w.process and w.process.exit_code is not None
            }
            if not awaited or time.monotonic() > deadline:
                break
            events = self._server.wait(_POLL_SECONDS)
        for worker in self._workers:
            if worker.process:
                worker.process.stop(patience=0)
        self._server.close()

    def _listen(self, index: int) -> int:
        if not self._executable:
            ports, remedy = [self._launch.editor_port], "--editor-port, and the same in Unity"
        elif self._launch.base_port is not None:
            ports, remedy = [self._launch.base_port + index], "--base-port, or leave that flag out"
        else:
            first = self._workers[-1].port + 1 if index else protocol.BASE_PORT
            ports, remedy = list(range(first, first + _PORTS_TO_TRY)), "--base-port"
        for port in ports:
            try:
                self._server.listen(port)
                return port
            except PortInUseError as error:
                problem = str(error)
        raise TiltyardError(f"{problem} Stop that program, or choose another {remedy}.")

    def _start(self, worker: _Worker) -> None:
        """Expect a new game on this worker's port, launching it unless it is the Editor."""
        self._begin_conversation(worker)
        launch, port = self._launch, worker.port
        worker.deadline = time.monotonic() + launch.timeout
        if not self._executable:
            log.info("Listening on port %d. Press Play in the Unity Editor to start.", port)
            return
        arguments = launcher.player_arguments(
            port,
            headless=launch.no_graphics or (launch.no_graphics_monitor and worker.index > 0),
            log_file=self._log_file(worker),
            extra=launch.arguments,
        )
        worker.process = PlayerProcess(
            [str(self._executable), *arguments],
            lambda process: self._server.post(port, process),
            show=launch.show_output,
        )

    def _begin_conversation(self, worker: _Worker) -> None:
        options = replace(self._game, seed=(self._game.seed + self._stream(worker)) % 2**31)
        worker.conversation = Conversation(worker.index, options, self._channels)
        worker.old_callers = [*worker.old_callers[-8:], worker.caller]
        worker.open_call = worker.caller = None
        self._send_parameters(worker, self._parameters)

    def _stream(self, worker: _Worker) -> int:
        """A number for seeding, new with each restart so that a crash is not replayed."""
        return worker.index + self._launch.count * len(worker.restart_times)

    def _send_parameters(self, worker: _Worker, samplers: Mapping[str, Sampler]) -> None:
        stream = self._stream(worker)
        worker.conversation.set_parameters({n: s.for_stream(stream) for n, s in samplers.items()})

    def _log_file(self, worker: _Worker) -> Path | None:
        folder = self._launch.log_folder
        return folder / f"Player-{worker.index}.log" if folder else None

    def _handle(self, worker: _Worker, event: object) -> Exchange | None:
        if isinstance(event, PlayerProcess):
            if event is worker.process:
                self._fail(worker, f"exited with code {event.exit_code}")
            return None
        try:
            if isinstance(event, ProtocolError):
                raise event
            assert isinstance(event, Call)
            if event.caller in worker.old_callers and not _is_handshake(_parse(event)):
                event.answer(GOODBYE)
                return None
            if worker.open_call:  # another game has taken the port
                worker.open_call.answer(GOODBYE)
            worker.open_call = event  # so that it gets a goodbye if it cannot be used
            return self._handle_call(worker, event)
        except ProtocolError as error:
            raise ProtocolError(f"The game sent a message that cannot be used: {error}.") from error

    def _handle_call(self, worker: _Worker, call: Call) -> Exchange | None:
        request = _parse(call)
        if request.header.status != protocol.OK:
            call.answer(GOODBYE)
            return self._on_goodbye(worker)
        is_handshake = _is_handshake(request)
        if is_handshake and worker.conversation.stage is not Stage.UNCONNECTED:
            # The Editor crashed and is playing again, or a second game has come.
            worker.restart_times.append(time.monotonic())
            self._begin_conversation(worker)
        if is_handshake:  # perhaps on its old connection, which a new Academy finds still open
            worker.caller = call.caller
            worker.old_callers = [other for other in worker.old_callers if other != call.caller]
        if worker.conversation.stage in (Stage.UNCONNECTED, Stage.INITIALIZED):
            self._answer(worker, call, worker.conversation.shake_hands(request))
            return None
        worker.open_call, worker.deadline = call, math.inf
        return worker.conversation.read(request)

    def _answer(self, worker: _Worker, call: Call, reply: bytes) -> None:
        call.answer(reply)
        worker.open_call = None
        # Someone may be sitting at a breakpoint in the Editor.
        watched = worker.process or worker.conversation.stage is Stage.CONFIGURED
        worker.deadline = time.monotonic() + self._launch.timeout if watched else math.inf

    def _on_goodbye(self, worker: _Worker) -> Exchange | None:
        if worker.process:
            worker.process.stop(min(_EXIT_TIMEOUT, self._launch.timeout))
            self._fail(worker, f"quit, with code {worker.process.exit_code}")
            return None
        log.info("The Editor left play mode. Press Play to go on, or Ctrl+C here to finish.")
        worker.restart_times.append(time.monotonic())
        self._begin_conversation(worker)
        worker.deadline = math.inf
        return Exchange(worker.index, {}, fresh=True, stopped=True)

    def _fail(self, worker: _Worker, event: str) -> None:
        """Restart a player that was playing, if the limits allow. Anything else ends the run."""
        if not worker.process and worker.conversation.stage is Stage.CONFIGURED:
            log.warning("The Editor %s Still waiting.", _NO_AGENT.format(event))
            worker.deadline = math.inf
            return
        if not worker.process:
            raise TiltyardError(
                f"The Editor never connected to port {worker.port} in "
                f"{self._launch.timeout:g} s. Press Play after starting the trainer, with an agent "
                "whose Behavior Type is Default; --timeout-wait allows longer."
            )
        worker.process.stop(patience=0)
        tail = launcher.log_tail(self._log_file(worker))
        player, stage = f"Player {worker.index}", worker.conversation.stage
        if stage is not Stage.PLAYING and not worker.restart_times:
            raise TiltyardError(f"{player} {_STARTUP_FAILURES[stage].format(event)}{tail}")
        if limit := self._launch.restart_limit_reached(worker.restart_times):
            raise TiltyardError(f"{player} {event}, and may not restart again: {limit}.{tail}")
        log.warning("%s %s. Restarting it.%s", player, event, tail)
        worker.restart_times.append(time.monotonic())
        self._start(worker)


def _parse(call: Call) -> protocol.Message:
    return protocol.parse(protocol.packed.UnityMessageProto, call.request)


def _is_handshake(request: protocol.Message) -> bool:
    return bool(request.unity_output.rl_initialization_output.communication_version)


def _grpcio_server() -> Server:
    from envs_api.unity.grpcio_server import GrpcioServer  # grpcio is slow to import

    return GrpcioServer()


_NO_AGENT = (
    "connected, but no agent asked for a decision: it {}. Check that an agent has a Decision "
    "Requester and the Behavior Type Default."
)
_STARTUP_FAILURES = {
    Stage.UNCONNECTED: (
        "never connected: it {}. Check that the build's first scene has an agent; try "
        "--no-graphics without a display, or --timeout-wait if it loads slowly."
    ),
    Stage.INITIALIZED: _NO_AGENT,
    Stage.CONFIGURED: _NO_AGENT,
}
