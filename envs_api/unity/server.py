"""The gRPC server that a game dials."""

import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from threading import Lock

import grpc

from envs_api.errors import TiltyardError
from envs_api.unity import protocol
from envs_api.unity.conversation import GOODBYE


class PortInUseError(TiltyardError):
    pass


class Call:
    """One request, whose sender waits until it is answered."""

    def __init__(self, request: bytes) -> None:
        self.request = request
        self._reply: SimpleQueue[bytes] = SimpleQueue()

    def answer(self, reply: bytes) -> None:
        self._reply.put(reply)

    def wait(self) -> bytes:
        return self._reply.get()


def port_is_free(port: int) -> bool:
    with socket.socket() as probe:
        if sys.platform != "win32":  # lingering connections do not count; Windows knows that
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except (OSError, OverflowError):
            return False
    return True


class Server:
    """Listens on one loopback port, and hands each call to `deliver` from a thread of its own."""

    def __init__(self, port: int, deliver: Callable[[Call], None]) -> None:
        self.port = port
        self._deliver = deliver
        self._lock = Lock()
        self._latest: Call | None = None
        self._leaving = False
        self._threads = ThreadPoolExecutor(max_workers=2)
        handler = grpc.method_handlers_generic_handler(
            protocol.SERVICE, {protocol.METHOD: grpc.unary_unary_rpc_method_handler(self._serve)}
        )
        options = [
            ("grpc.so_reuseport", 0),  # or two trainers would silently share one port
            ("grpc.max_receive_message_length", protocol.MAX_MESSAGE_BYTES),
            ("grpc.http2.bdp_probe", 0),  # its pings cost time and tune nothing on loopback
            ("grpc.http2.lookahead_bytes", 2**24),
        ]
        self._server = grpc.server(self._threads, [handler], options=options)
        if not port_is_free(port) or not self._listen(f"127.0.0.1:{port}"):
            raise PortInUseError(f"Port {port} is in use, probably by another trainer.")
        self._listen(f"[::1]:{port}")  # some systems resolve localhost to this; others lack it
        self._server.start()

    def _listen(self, address: str) -> bool:
        with suppress(RuntimeError):
            return bool(self._server.add_insecure_port(address))
        return False

    def _serve(self, request: bytes, _: object) -> bytes:
        call = Call(request)
        with self._lock:
            if self._leaving:
                return GOODBYE
            # A game makes one call at a time, so an earlier one still open is a dead game's.
            if self._latest:
                self._latest.answer(GOODBYE)
            self._latest = call
        self._deliver(call)
        return call.wait()

    def say_goodbye(self) -> None:
        """Tell the game to quit, in answer to its open call or its next one."""
        with self._lock:
            self._leaving = True
            if self._latest:
                self._latest.answer(GOODBYE)

    def close(self) -> None:
        self.say_goodbye()
        self._server.stop(grace=1).wait()
        self._threads.shutdown()
