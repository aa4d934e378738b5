"""Our gRPC server and grpcio's, each against grpcio's client, whose C core Unity uses too."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envs_api.unity import http2, protocol
from envs_api.unity.grpcio_server import GrpcioServer
from envs_api.unity.http2 import DATA, HEADERS, PING, SETTINGS, WINDOW_UPDATE, frame
from envs_api.unity.quiet_grpc import grpc
from envs_api.unity.server import PortInUseError, SocketServer
from tests.helpers import eventually, free_port
from tiltyard import TiltyardError


@pytest.fixture(params=[SocketServer, GrpcioServer])
def served(request):
    with closing(request.param()) as server:
        server.listen(port := free_port())
        yield server, port


def echo(server, port, messages, options=()):
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1), *options]
    with (
        grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel,
        ThreadPoolExecutor(1) as thread,
    ):
        call = channel.unary_unary(f"/{protocol.SERVICE}/{protocol.METHOD}")
        replies = thread.submit(lambda: [call(message, timeout=60) for message in messages])
        while not replies.done():
            for _, received in server.wait(0.02):
                received.answer(received.request[::-1])
        return replies.result()


@pytest.mark.parametrize(
    "options", [[], [("grpc.http2.bdp_probe", 0), ("grpc.http2.hpack_table_size.decoder", 0)]]
)
def test_messages_of_any_size_go_both_ways(served, options):
    sizes = [0, 1, 2**14 - 5, 2**14, 70_000, 40 * 2**20, *[1000] * 300]
    messages = [bytes(range(251)) * (size // 251) + b"x" * (size % 251) for size in sizes]
    assert echo(*served, messages, options) == [message[::-1] for message in messages]


def test_only_loopback_is_listened_on(served):
    sockets = [s for s in psutil.Process().net_connections() if s.laddr.port == served[1]]
    assert sockets
    assert {s.laddr.ip for s in sockets} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_a_busy_port_is_refused_and_a_freed_one_is_usable_at_once(served):
    server, port = served
    echo(server, port, [b"x"])
    with closing(type(server)()) as rival, pytest.raises(PortInUseError):
        rival.listen(port)
    other = free_port()
    for _ in range(2):
        with closing(type(server)()) as successor:
            successor.listen(other)
            assert echo(successor, other, [b"ab"]) == [b"ba"]


def test_a_game_can_connect_while_the_trainer_is_busy(served):
    with grpc.insecure_channel(
        f"127.0.0.1:{served[1]}", [("grpc.enable_http_proxy", 0)]
    ) as channel:
        assert grpc.channel_ready_future(channel).result(timeout=15) is None


def test_a_stray_client_is_dropped_without_harm(served):
    server, port = served
    with socket.create_connection(("127.0.0.1", port)) as stray:
        stray.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert server.wait(0.1) == []
    assert echo(server, port, [b"ab"]) == [b"ba"]
    server.post(port, "posted")
    assert eventually(lambda: server.wait(1)) == [(port, "posted")]


def frames_in(connection):
    data, frames = bytes(connection.outgoing), []
    connection.outgoing.clear()
    while data:
        end = 9 + int.from_bytes(data[:3])
        frames.append((data[3], data[4], data[9:end]))
        data = data[end:]
    return frames


OPENING = http2.PREFACE + frame(HEADERS, 4, 1, b"\x83")
CALL = (
    OPENING
    + frame(DATA, 8, 1, b"\2\0\0\0\0\3a..")
    + frame(PING, 0, 0, b"12345678")
    + frame(DATA, 1, 1, b"bc")
)


@given(st.lists(st.integers(0, len(CALL)), max_size=6))
def test_padded_frames_may_arrive_in_any_pieces(cuts):
    connection, bounds = http2.Connection(), [0, *sorted(cuts), len(CALL)]
    requests = [
        r
        for i in range(len(bounds) - 1)
        for r in connection.receive(CALL[bounds[i] : bounds[i + 1]])
    ]
    assert requests == [(1, b"abc")]
    assert (PING, 1, b"12345678") in frames_in(connection)


def test_a_reply_waits_for_the_clients_window():
    connection = http2.Connection()
    connection.receive(CALL + frame(SETTINGS, 0, 0, b"\0\4\0\0\0\7"))
    frames_in(connection)
    connection.answer(1, b"hello")
    assert [f for f in frames_in(connection) if f[0] == DATA] == [(DATA, 0, b"\0\0\0\0\5he")]
    connection.receive(frame(WINDOW_UPDATE, 0, 1, b"\0\0\0\x09"))
    rest, trailers = frames_in(connection)
    assert (rest, trailers[:2]) == ((DATA, 0, b"llo"), (HEADERS, 5))


def test_the_connections_window_is_refilled_before_it_runs_out():
    connection = http2.Connection()
    connection.receive(http2.PREFACE)
    frames_in(connection)
    for _ in range(600):
        connection.receive(frame(DATA, 0, 99, bytes(2**20)))
    assert frames_in(connection) == [(WINDOW_UPDATE, 0, (2**29).to_bytes(4))]


def test_an_oversized_message_is_refused_from_its_first_bytes():
    with pytest.raises(TiltyardError, match="over the limit"):
        http2.Connection().receive(OPENING + frame(DATA, 0, 1, b"\0\x7f\xff\xff\xff"))


@given(
    st.lists(
        st.tuples(st.integers(0, 10), st.integers(0, 15), st.integers(0, 3), st.binary(max_size=12))
    )
)
def test_arbitrary_frames_never_crash(frames):
    connection = http2.Connection()
    with suppress(TiltyardError):
        for stream, _ in connection.receive(CALL + b"".join(frame(*f) for f in frames)):
            connection.answer(stream, b"reply")
        assert frames_in(connection)[0][0] == SETTINGS
