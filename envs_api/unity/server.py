"""The gRPC server for games: any number of loopback ports, served from the calling thread."""

import errno
import selectors
import socket
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from envs_api.errors import ProtocolError, TiltyardError
from envs_api.unity import http2

_RECEIVE_BYTES = 2**20
_POLL_SECONDS = 0.5


class PortInUseError(TiltyardError):
    def __init__(self, port: int) -> None:
        super().__init__(f"Port {port} is in use, probably by another trainer.")


class Call(NamedTuple):
    """One request. Its game waits until `answer` is called."""

    request: bytes
    answer: Callable[[bytes], None]
    caller: object  # the same for all calls over one connection


#: A port, and a call or whatever else was posted for it.
Event = tuple[int, object]


class Server(ABC):
    @abstractmethod
    def listen(self, port: int) -> None:
        """Accept games on this loopback port, or raise `PortInUseError`."""

    @abstractmethod
    def wait(self, seconds: float) -> list[Event]:
        """Sleep until something happens, and return all that has."""

    @abstractmethod
    def post(self, port: int, event: object) -> None:
        """Have `wait` return this too. Safe from any thread."""

    @abstractmethod
    def close(self) -> None: ...


def bind_loopback(port: int) -> list[socket.socket]:
    """Listening sockets on IPv4 and IPv6 loopback, or on IPv4 alone if there is no IPv6."""
    try:
        if sys.platform != "linux":
            _require_no_wildcard_listener(port)
        listeners = [socket.create_server(("127.0.0.1", port))]
    except (OSError, OverflowError) as error:
        raise PortInUseError(port) from error
    try:
        listeners.append(socket.create_server(("::1", port), family=socket.AF_INET6))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:  # a game would reach that program instead of us
            listeners[0].close()
            raise PortInUseError(port) from error
    return listeners


def _require_no_wildcard_listener(port: int) -> None:
    """macOS and Windows would let us bind loopback beside a program that has every interface."""
    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            with socket.socket(family) as probe:  # bound for a moment, and never listened on
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform != "win32")
                probe.bind(("", port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise


class SocketServer(Server):
    """Reads and writes sockets directly, so that a call crosses no thread."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._events: deque[Event] = deque()
        self._buffer = memoryview(bytearray(_RECEIVE_BYTES))
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._watch(self._wakeup_reader, partial(self._wakeup_reader.recv_into, self._buffer))
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._poller = threading.Thread(target=self._poll_in_background, daemon=True)
        self._poller.start()

    def listen(self, port: int) -> None:
        with self._lock:
            for listener in bind_loopback(port):
                self._watch(listener, partial(self._accept, listener, port))

    def wait(self, seconds: float) -> list[Event]:
        with self._lock:
            deadline = time.monotonic() + seconds
            self._serve(0 if self._events else seconds)
            while not self._events and (left := deadline - time.monotonic()) > 0:
                self._serve(left)
            return [self._events.popleft() for _ in range(len(self._events))]

    def post(self, port: int, event: object) -> None:
        self._events.append((port, event))
        with suppress(OSError):
            self._wakeup_writer.send(b"!")

    def close(self) -> None:
        self._closed.set()
        self._poller.join()
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()  # type: ignore[union-attr]
        self._selector.close()
        self._wakeup_writer.close()

    def _poll_in_background(self) -> None:
        """While the trainer is in a long update, games must still be able to connect and ping."""
        while not self._closed.wait(_POLL_SECONDS):
            if self._lock.acquire(blocking=False):
                try:
                    self._serve(0)
                finally:
                    self._lock.release()

    def _serve(self, seconds: float) -> None:
        for key, _ in self._selector.select(seconds):
            if key.fd in self._selector.get_map():  # macOS can report a socket twice
                key.data()

    def _watch(self, endpoint: socket.socket, when_ready: Callable[[], object]) -> None:
        endpoint.setblocking(False)
        self._selector.register(endpoint, selectors.EVENT_READ, when_ready)

    def _accept(self, listener: socket.socket, port: int) -> None:
        with suppress(BlockingIOError, ConnectionError):
            peer, _ = listener.accept()
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = http2.Connection()
            self._watch(peer, partial(self._read, peer, connection, port))
            self._write(peer, connection)

    def _read(self, peer: socket.socket, connection: http2.Connection, port: int) -> None:
        try:
            with suppress(BlockingIOError):  # it was ready for writing only
                if not (size := peer.recv_into(self._buffer)):
                    raise ConnectionResetError
                for stream, request in connection.receive(self._buffer[:size]):
                    answer = partial(self._answer, peer, connection, stream)
                    self._events.append((port, Call(request, answer, connection)))
        except (OSError, http2.NotHTTP2Error, ProtocolError) as error:
            if isinstance(error, ProtocolError):
                self._events.append((port, error))
            self._selector.unregister(peer)
            peer.close()
        else:
            self._write(peer, connection)

    def _answer(
        self, peer: socket.socket, connection: http2.Connection, stream: int, reply: bytes
    ) -> None:
        with self._lock:
            if peer.fileno() >= 0:  # or the game has gone
                connection.answer(stream, reply)
                self._write(peer, connection)

    def _write(self, peer: socket.socket, connection: http2.Connection) -> None:
        """Write what fits now. A game that has stopped reading must not stop the trainer."""
        if not (outgoing := connection.outgoing):
            return
        try:
            del outgoing[: peer.send(outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            outgoing.clear()  # the next read finds the connection closed
        key = self._selector.get_key(peer)
        wanted = selectors.EVENT_READ | (selectors.EVENT_WRITE if outgoing else 0)
        if key.events != wanted:
            self._selector.modify(peer, wanted, key.data)
