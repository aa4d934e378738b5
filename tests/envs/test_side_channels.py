import struct
from contextlib import suppress
from uuid import uuid4

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envs_api.parameters import Distribution, Parameters, Sampler
from envs_api.pool import Aggregation, Statistic
from envs_api.unity import side_channels as channels
from envs_api.unity.protocol import plain
from tests.envs.unity_messages import as_received, conversation, request
from tiltyard import TiltyardError


def test_frames_match_the_published_bytes():
    assert bytes.fromhex("2c3451e97e4fea11b238784f4387d1f7 08000000 02000000 0000a041") in (
        channels.EngineConfiguration().frames()
    )
    kinds = [
        payload[0] for _, payload in channels.split_frames(channels.EngineConfiguration().frames())
    ]
    assert kinds == [0, 1, 2, 3, 4]
    payload = channels.encode_parameter("g", Sampler(Distribution.UNIFORM, (1, 2), seed=7))
    assert channels.frame(channels.PARAMETERS, payload) == bytes.fromhex(
        "1e894c530f81ea11a9d0822485860400 19000000 01000000 67 "
        "01000000 07000000 00000000 0000803f 00000040"
    )


@pytest.mark.parametrize(
    ("sampler", "mean"),
    [
        (Sampler(Distribution.CONSTANT, (1.5,)), 1.5),
        (Sampler(Distribution.UNIFORM, (1, 2), 3), 1.5),
        (Sampler(Distribution.GAUSSIAN, (4, 0.5), 3), 4),
        (Sampler(Distribution.MULTI_RANGE, (0, 1, 2, 5), 3), 0.25 * 0.5 + 0.75 * 3.5),
    ],
)
def test_samplers_cross_the_wire_and_draw(sampler, mean):
    parameters = Parameters()
    parameters.update(dict([channels.decode_parameter(channels.encode_parameter("x", sampler))]))
    assert np.mean([parameters.draw("x") for _ in range(2000)]) == pytest.approx(mean, abs=0.1)


def test_statistics_custom_channels_and_strangers(caplog):
    raw, properties = channels.SideChannel(uuid4()), channels.FloatProperties()
    talk = conversation(channels=[raw, properties])
    frames = [
        channels.frame(
            channels.STATISTICS, channels.pack_string("Food") + struct.pack("<fi", 2.5, 2)
        ),
        channels.frame(raw.channel_id, b"hello"),
        channels.frame(
            channels.FLOAT_PROPERTIES, channels.pack_string("speed") + struct.pack("<f", 3)
        ),
        *[channels.frame(uuid4(), b"?")] * 2,
    ]
    exchange = talk.read(as_received(request({}, side_channel=b"".join(frames))))
    assert exchange.statistics == [Statistic("Food", 2.5, Aggregation.SUM)]
    assert (raw.received, properties.values) == ([b"hello"], {"speed": 3})
    assert caplog.text.count("unknown side channel") == 1
    raw.send(b"back")
    properties.set("g", 1)
    sent = plain.UnityMessageProto.FromString(talk.reply({})).unity_input.rl_input.side_channel
    assert [payload for _, payload in channels.split_frames(sent)] == [
        b"back",
        b"\1\0\0\0g\0\0\x80\x3f",
    ]


def test_reading_past_a_payload_gives_defaults():
    assert channels.decode_statistic(channels.pack_string("Short")) == Statistic(
        "Short",
        0,
        Aggregation.AVERAGE,
    )


@pytest.mark.parametrize("tail", [b"\1", b"\xff\xff\xff\xff", b"\x09\0\0\0abc"])
def test_a_broken_frame_is_refused(tail):
    with pytest.raises(TiltyardError, match="side-channel frame"):
        list(channels.split_frames(channels.STATISTICS.bytes_le + tail))


@given(st.binary(max_size=40), st.binary(max_size=30))
def test_arbitrary_bytes_never_crash(payload, tail):
    with suppress(TiltyardError):
        assert isinstance(channels.decode_parameter(payload)[1], Sampler)
    with suppress(TiltyardError):
        data = channels.frame(channels.STATISTICS, payload) + tail
        assert len(conversation().read(as_received(request({}, side_channel=data))).statistics) == 1
