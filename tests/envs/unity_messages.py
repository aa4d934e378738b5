"""Unity's side of the wire, written message by message with the plain classes."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from envs_api.unity import protocol
from envs_api.unity.conversation import Conversation, GameOptions
from envs_api.unity.protocol import plain
from envs_api.unity.quiet_grpc import grpc

NAME = "A?team=0"


def vector(*values):
    return {"shape": [len(values)], "float_data": {"data": values}}


def png_file(pixels):
    output = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(output, "PNG")
    return output.getvalue()


def entry(agent, *observations, **fields):
    return {"id": agent, "observations": observations or [vector(agent)], **fields}


def message(**output):
    return plain.UnityMessageProto(header={"status": 200}, unity_output=output or None)


def greeting(version="1.5.0", package="3.0.0"):
    return message(
        rl_initialization_output={"communication_version": version, "package_version": package}
    )


def brain(name=NAME, continuous=1, branches=()):
    sizes = {"num_discrete_actions": len(branches), "discrete_branch_sizes": branches}
    return {"brain_name": name, "action_spec": {"num_continuous_actions": continuous, **sizes}}


def request(entries, brains=(), side_channel=b""):
    entries = entries if isinstance(entries, dict) else {NAME: entries}
    output = {
        "agentInfos": {k: {"value": v} for k, v in entries.items()},
        "side_channel": side_channel,
    }
    described = {"rl_initialization_output": {"brain_parameters": brains}} if brains else {}
    return message(rl_output=output, **described)


def as_received(sent):
    return protocol.parse(protocol.packed.UnityMessageProto, sent.SerializeToString())


def conversation(version="1.5.0", package="3.0.0", channels=(), **options):
    """One that is past its handshake."""
    talk = Conversation(0, GameOptions(**options), channels)
    talk.shake_hands(as_received(greeting(version, package)))
    talk.shake_hands(as_received(message()))
    return talk


class Game:
    """A real gRPC client. Calls return futures, since the trainer may be in this same thread."""

    def __init__(self, port):
        self._channel = grpc.insecure_channel(
            f"127.0.0.1:{port}",
            [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)],
        )
        self._call = self._channel.unary_unary(f"/{protocol.SERVICE}/{protocol.METHOD}")
        self._thread = ThreadPoolExecutor(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._channel.close()
        self._thread.shutdown(cancel_futures=True)

    def send(self, sent):
        data = sent if isinstance(sent, bytes) else sent.SerializeToString()
        return self._thread.submit(
            lambda: plain.UnityMessageProto.FromString(
                self._call(data, timeout=60, wait_for_ready=True)
            )
        )

    def shake_hands(self):
        self.send(greeting())
        return self.send(message())
