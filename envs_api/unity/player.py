"""The game's half of the protocol: any `Environment` as a player that connects to a trainer."""

import time
from collections.abc import Callable
from contextlib import suppress

from envs_api.environment import Environment
from envs_api.errors import ProtocolError, TiltyardError
from envs_api.steps import Actions, Steps
from envs_api.unity import codec, protocol, side_channels
from envs_api.unity.conversation import GOODBYE
from envs_api.unity.observations import package_layout
from envs_api.unity.protocol import Message, packed
from envs_api.unity.quiet_grpc import grpc

PACKAGE_VERSION = "4.0.1"  # the first whose images need no reordering


class _DisconnectedError(Exception):
    pass


class Player:
    """Connects to a trainer on this machine and plays until it is told to stop."""

    def __init__(
        self,
        port: int,
        package_version: str = PACKAGE_VERSION,
        delay: float = 0,
        pace: float | None = None,
    ) -> None:
        """To stand in for a slow game, `delay` is slept before each request, and each step is
        stretched so that there are at most `pace` a second.
        """
        self._step_seconds = 1 / pace if pace else 0.0
        self._port, self._package_version, self._delay = port, package_version, delay
        options = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
            ("grpc.http2.bdp_probe", 0),
            ("grpc.max_reconnect_backoff_ms", 250),
        ]
        self._channel = grpc.insecure_channel(f"127.0.0.1:{port}", options)
        self._call: Callable[..., bytes] = self._channel.unary_unary(
            f"/{protocol.SERVICE}/{protocol.METHOD}"
        )
        self._encoders: dict[str, codec.StepsEncoder] = {}

    def play(self, make_environment: Callable[[int], Environment], timeout: float = 60) -> None:
        """Play an environment made from the trainer's seed, waiting `timeout` s for a trainer."""
        with self._channel, suppress(_DisconnectedError):
            environment = make_environment(self._handshake(timeout))
            try:
                self._run(environment)
            except BaseException:
                with suppress(grpc.RpcError):
                    self._call(GOODBYE, timeout=1)
                raise
            finally:
                environment.close()

    def _handshake(self, timeout: float) -> int:
        try:
            grpc.channel_ready_future(self._channel).result(timeout)
        except grpc.FutureTimeoutError as error:
            raise TiltyardError(
                f"No trainer is listening on port {self._port}. Start `learn` without --env."
            ) from error
        handshake = {
            "name": "AcademySingleton",
            "communication_version": protocol.COMMUNICATION_VERSION,
            "package_version": self._package_version,
            "capabilities": protocol.all_capabilities(),
        }
        request = packed.UnityMessageProto(unity_output={"rl_initialization_output": handshake})
        return int(self._exchange(request).rl_initialization_input.seed)

    def _run(self, environment: Environment) -> None:
        command = self._exchange(packed.UnityMessageProto()).rl_input
        report: dict[str, Steps] | None = None
        while command.command != protocol.QUIT:
            due = time.perf_counter() + self._step_seconds
            frames = side_channels.split_frames(command.side_channel)
            payloads = (data for channel, data in frames if channel == side_channels.PARAMETERS)
            environment.parameters.update(dict(map(side_channels.decode_parameter, payloads)))
            if report is None or command.command == protocol.RESET:
                report = environment.reset()
            else:
                report = environment.step({n: _actions(command, n, s) for n, s in report.items()})
            request = self._request(report)
            if wait := self._delay + max(due - time.perf_counter(), 0):
                time.sleep(wait)
            command = self._exchange(request).rl_input

    def _request(self, report: dict[str, Steps]) -> Message:
        request = packed.UnityMessageProto()
        output = request.unity_output
        for name, steps in report.items():
            if name not in self._encoders:
                layout = package_layout(self._package_version)
                self._encoders[name] = codec.StepsEncoder(steps.spec, layout)
                brain = codec.encode_action_spec(name, steps.spec.actions, training=True)
                output.rl_initialization_output.brain_parameters.append(brain)
            self._encoders[name].encode(steps, output.rl_output.agentInfos[name].value)
        return request

    def _exchange(self, request: Message) -> Message:
        request.header.status = protocol.OK
        try:
            data = self._call(request.SerializeToString())
        except grpc.RpcError as error:
            raise _DisconnectedError from error
        reply = protocol.parse(packed.UnityMessageProto, data)
        if reply.header.status != protocol.OK:
            raise _DisconnectedError
        return reply.unity_input


def _actions(command: Message, name: str, steps: Steps) -> Actions:
    due = len(steps) - steps.endings
    messages = command.agent_actions[name].value[:due]
    if not messages:
        return Actions.zeros(steps.spec.actions, due)
    if len(messages) < due:
        raise ProtocolError(f"The trainer sent {len(messages)} actions for {due} '{name}' agents.")
    return codec.decode_actions(messages, steps.spec.actions)
