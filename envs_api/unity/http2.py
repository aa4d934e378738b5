"""The server's side of one HTTP/2 connection that carries unary gRPC calls: bytes in, bytes out.

grpcio hands each call across three threads, which costs more than everything else the trainer does
for a small game. The protocol needs very little of HTTP/2 (RFC 9113), since the service has one
method: request headers are skipped undecoded, and reply headers never vary.
"""

import struct
from dataclasses import dataclass

from envs_api.errors import ProtocolError
from envs_api.unity.protocol import MAX_MESSAGE_BYTES

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
END_STREAM, ACK, END_HEADERS, PADDED = 0x1, 0x1, 0x4, 0x8
INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE = 4, 5

_FRAME_HEADER = struct.Struct(">IBI")  # length and type together, flags, stream
_MESSAGE_HEADER = struct.Struct(">BI")  # compressed, length
_SETTING = struct.Struct(">HI")
_DEFAULT_WINDOW, _DEFAULT_FRAME_SIZE, _LARGEST = 65_535, 2**14, 2**31 - 1
_OUR_FRAME_SIZE = 2**20
_MOST_STREAMS = 16  # a game has one open at a time

# In HPACK (RFC 7541): an indexed ":status: 200", and literals that leave the header table alone.
_REPLY_HEADERS = b"\x88\x00\x0ccontent-type\x10application/grpc"
_REPLY_TRAILERS = b"\x00\x0bgrpc-status\x010"
_NO_HEADER_TABLE = b"\x20"


class NotHTTP2Error(Exception):
    """The peer is not a gRPC client at all."""


def frame(kind: int, flags: int, stream: int, payload: bytes | memoryview = b"") -> bytes:
    return _FRAME_HEADER.pack(len(payload) << 8 | kind, flags, stream) + payload


@dataclass(slots=True)
class _Stream:
    window: int  # bytes that the client will still accept on it
    request: bytearray
    reply: memoryview | None = None  # what is left to send


class Connection:
    """Feed it what arrives with `receive`, and write out whatever gathers in `outgoing`."""

    def __init__(self) -> None:
        settings = _SETTING.pack(INITIAL_WINDOW_SIZE, _LARGEST) + _SETTING.pack(
            MAX_FRAME_SIZE, _OUR_FRAME_SIZE
        )
        self.outgoing = bytearray(frame(SETTINGS, 0, 0, settings))
        self._grant(_LARGEST - _DEFAULT_WINDOW)
        self._incoming = bytearray()
        self._awaits_preface = True
        self._streams: dict[int, _Stream] = {}
        self._window = self._stream_window = _DEFAULT_WINDOW
        self._frame_size = _DEFAULT_FRAME_SIZE
        self._consumed = 0
        self._table_update = _NO_HEADER_TABLE  # said once, this suits any table size a client sets

    def receive(self, data: bytes | memoryview) -> list[tuple[int, bytes]]:
        """Each request that these bytes complete, with the stream to answer it on."""
        incoming, requests, start = self._incoming, [], 0
        incoming += data
        if self._awaits_preface:
            if not PREFACE.startswith(incoming[: len(PREFACE)]):
                raise NotHTTP2Error
            if len(incoming) < len(PREFACE):
                return []
            start, self._awaits_preface = len(PREFACE), False
        while len(incoming) - start >= _FRAME_HEADER.size:
            length_and_kind, flags, stream = _FRAME_HEADER.unpack_from(incoming, start)
            length, kind, stream = length_and_kind >> 8, length_and_kind & 0xFF, stream & _LARGEST
            if length > _OUR_FRAME_SIZE:
                raise ProtocolError(f"an HTTP/2 frame of {length} bytes is larger than was agreed")
            body = start + _FRAME_HEADER.size
            if body + length > len(incoming):
                break
            start = body + length
            if kind == DATA:
                requests += self._on_data(flags, stream, incoming[body:start])
            else:
                self._on_control(kind, flags, stream, incoming[body:start])
        del incoming[:start]
        return requests

    def answer(self, stream: int, reply: bytes) -> None:
        """Queue a reply, unless the client has cancelled the call."""
        if (state := self._streams.get(stream)) and state.reply is None:
            self.outgoing += frame(
                HEADERS, END_HEADERS, stream, self._table_update + _REPLY_HEADERS
            )
            self._table_update = b""
            state.reply = memoryview(_MESSAGE_HEADER.pack(0, len(reply)) + reply)
            self._send_replies()

    def _on_data(self, flags: int, stream: int, payload: bytearray) -> list[tuple[int, bytes]]:
        self._consumed += len(payload)
        if self._consumed > _LARGEST // 4:
            self._grant(self._consumed)
            self._consumed = 0
        if (state := self._streams.get(stream)) is None:
            return []
        request = state.request
        request += payload[1 : len(payload) - payload[0]] if flags & PADDED and payload else payload
        compressed, length = _MESSAGE_HEADER.unpack_from(request) if len(request) >= 5 else (0, 0)
        if length > MAX_MESSAGE_BYTES:
            raise ProtocolError(
                f"it has {length:,} bytes, over the limit of {MAX_MESSAGE_BYTES:,}; "
                "use fewer agents in each player, or PNG compression"
            )
        surplus = len(request) - _MESSAGE_HEADER.size - length
        if compressed or surplus > 0 or (flags & END_STREAM and surplus):
            raise ProtocolError("it is not one whole, uncompressed gRPC message")
        if not flags & END_STREAM:
            return []
        state.request = bytearray()
        return [(stream, bytes(memoryview(request)[_MESSAGE_HEADER.size :]))]

    def _on_control(self, kind: int, flags: int, stream: int, payload: bytearray) -> None:
        if kind == HEADERS:
            if len(self._streams) >= _MOST_STREAMS:
                raise ProtocolError("it has many calls open at once")
            self._streams.setdefault(stream, _Stream(self._stream_window, bytearray()))
        elif kind == WINDOW_UPDATE:
            granted = int.from_bytes(payload[:4]) & _LARGEST
            if not stream:
                self._window += granted
            elif stream in self._streams:
                self._streams[stream].window += granted
            self._send_replies()
        elif kind == RST_STREAM:
            self._streams.pop(stream, None)
        elif kind == PING and not flags & ACK:
            self.outgoing += frame(PING, ACK, 0, bytes(payload))
        elif kind == SETTINGS and not flags & ACK:
            self._apply_settings(payload)

    def _apply_settings(self, payload: bytearray) -> None:
        if len(payload) % _SETTING.size:
            raise ProtocolError("an HTTP/2 SETTINGS frame is cut short")
        for name, value in _SETTING.iter_unpack(payload):
            if name == MAX_FRAME_SIZE:
                self._frame_size = min(max(value, _DEFAULT_FRAME_SIZE), _OUR_FRAME_SIZE)
            elif name == INITIAL_WINDOW_SIZE:
                for state in self._streams.values():
                    state.window += value - self._stream_window
                self._stream_window = value
        self.outgoing += frame(SETTINGS, ACK, 0)
        self._send_replies()

    def _send_replies(self) -> None:
        """Send as much of each reply as the client's flow control allows."""
        for stream, state in list(self._streams.items()):
            while state.reply and (room := min(self._window, state.window, self._frame_size)) > 0:
                part, state.reply = state.reply[:room], state.reply[room:]
                self.outgoing += frame(DATA, 0, stream, part)
                self._window -= len(part)
                state.window -= len(part)
            if state.reply is not None and not state.reply:
                self.outgoing += frame(HEADERS, END_HEADERS | END_STREAM, stream, _REPLY_TRAILERS)
                del self._streams[stream]

    def _grant(self, size: int) -> None:
        self.outgoing += frame(WINDOW_UPDATE, 0, 0, size.to_bytes(4))
