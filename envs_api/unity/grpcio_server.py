"""The same server on the grpcio library: slower, and there to compare with and to fall back on."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from envs_api.unity import protocol
from envs_api.unity.quiet_grpc import grpc
from envs_api.unity.server import Call, Event, PortInUseError, Server, bind_loopback


class GrpcioServer(Server):
    def __init__(self) -> None:
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._servers: list[grpc.Server] = []

    def listen(self, port: int) -> None:
        listeners = bind_loopback(port)
        hosts = ["127.0.0.1", "[::1]"][: len(listeners)]
        for listener in listeners:
            listener.close()
        method: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(
            partial(self._serve, port)
        )
        handler = grpc.method_handlers_generic_handler(protocol.SERVICE, {protocol.METHOD: method})
        options = [
            ("grpc.so_reuseport", 0),  # or two trainers would silently share one port
            ("grpc.max_receive_message_length", protocol.MAX_MESSAGE_BYTES),
        ]
        server = grpc.server(ThreadPoolExecutor(max_workers=2), [handler], options=options)
        try:
            for host in hosts:
                server.add_insecure_port(f"{host}:{port}")
        except RuntimeError as error:
            raise PortInUseError(port) from error
        server.start()
        self._servers.append(server)

    def wait(self, seconds: float) -> list[Event]:
        events = []
        with suppress(Empty):
            events.append(self._events.get(timeout=seconds))
            while True:
                events.append(self._events.get_nowait())
        return events

    def post(self, port: int, event: object) -> None:
        self._events.put((port, event))

    def close(self) -> None:
        for stopped in [server.stop(grace=0.5) for server in self._servers]:
            stopped.wait()

    def _serve(self, port: int, request: bytes, context: grpc.ServicerContext) -> bytes:
        reply: SimpleQueue[bytes] = SimpleQueue()
        if not context.add_callback(partial(reply.put, b"")):  # frees this thread if the game goes
            return b""
        self.post(port, Call(request, reply.put, context.peer()))
        return reply.get()
